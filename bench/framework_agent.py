"""An agent on the framework that its argument names. To `bare` it runs without the adapter."""

import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from openai import AsyncOpenAI

from taskkeep import Ending, Turn, run

Pair = tuple[Callable[[], Awaitable[Any]], Callable[[Turn], Awaitable[Ending]]]
MODEL = os.environ["MODEL"]


async def look_up(number: int) -> str:
    """Gives a kilobyte."""
    return "x" * 1000


def on_pydantic_ai() -> Pair:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from taskkeep.pydantic_ai import durable

    provider = OpenAIProvider(base_url=MODEL, api_key="none")
    existing = Agent(OpenAIChatModel("instant", provider=provider), tools=[look_up])

    async def read(_context: Any, events: Any) -> None:
        async for _ in events:
            pass

    async def bare() -> Any:
        return (await existing.run("bare", event_stream_handler=read)).output

    return bare, durable(existing)


def on_openai_agents() -> Pair:
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool

    from taskkeep.openai_agents import durable

    def make() -> Agent[Any]:
        model = OpenAIChatCompletionsModel("instant", AsyncOpenAI(base_url=MODEL, api_key="none"))
        return Agent("bench", model=model, tools=[function_tool(look_up)])

    # The adapter wraps an agent's tools in place.
    untouched = make()

    async def bare() -> Any:
        result = Runner.run_streamed(untouched, "bare")
        async for _ in result.stream_events():
            pass
        return result.final_output

    return bare, durable(make())


def on_langgraph() -> Pair:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from taskkeep.langgraph import durable

    model = ChatOpenAI(model="instant", base_url=MODEL, api_key=lambda: "none", streaming=True)
    existing: Any = create_agent(model, [look_up])

    async def bare() -> Any:
        return (await existing.ainvoke({"messages": ["bare"]}))["messages"][-1].text

    return bare, durable(existing)


bare, adapted = globals()[f"on_{sys.argv[1]}"]()


async def agent(turn: Turn) -> Any:
    if turn.text != "bare":
        return await adapted(turn)
    await turn.write(await bare())
    return turn.complete()


run(agent)
