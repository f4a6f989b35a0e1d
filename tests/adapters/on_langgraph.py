from dataclasses import dataclass

import shop_tools as shop
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI

from taskkeep import run
from taskkeep._graph_saver import RecordingSaver
from taskkeep.langgraph import durable


@dataclass
class Caller:
    name: str


model = ChatOpenAI(
    model="scripted", base_url=shop.SHOP, api_key="none", max_retries=0, stream_usage=True
)
clerk = create_agent(model, [tool(shop.ship, description="Ships")])


@tool
def whoami(about: str, runtime: ToolRuntime[Caller]) -> str:
    """Names the caller."""
    return runtime.context.name


@tool
def delegate(input: str) -> str:
    """Asks the clerk, from a thread."""
    return clerk.invoke({"messages": [input]})["messages"][-1].text


tools = [tool(each, description="A tool") for each in (shop.order, shop.policy, shop.refund)]
agent = create_agent(
    model,
    [*tools, whoami, delegate],
    middleware=[
        dynamic_prompt(lambda request: shop.instructions()),
        HumanInTheLoopMiddleware({"refund": True}),
    ],
    context_schema=Caller,
)

shop.stop_after_each(RecordingSaver, "aput_writes", lambda saver, config, writes, node, *_: node)
run(durable(agent, deps=lambda turn: Caller(turn.context_id)), steering=True)
