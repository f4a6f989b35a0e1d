"""Runs a LangGraph graph, or LangChain's `create_agent`, durably: `run(durable(graph))`.

A graph resumes from its own checkpoints, so its unit is the node, and it takes no steps.
"""

from ._extras import require

require("langgraph", "langgraph", (1, 3), (2, 0))

import base64
import json
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.channels import DeltaChannel
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from ._adapter import Adapter, Answered, Paused, PerTurn, Run
from ._approvals import Question, describe, question, verdicts
from ._chat import Exchange
from ._files import File
from ._graph_output import GraphOutput
from ._graph_saver import RecordingSaver
from ._graph_words import Words
from ._turn import Turn

__all__ = ["durable"]

_THREAD = "taskkeep.langgraph.thread"


def durable(
    graph: Pregel[Any, Any, Any, Any] | StateGraph[Any, Any, Any, Any],
    *,
    deps: PerTurn | None = None,
    input: PerTurn | None = None,
    output: Callable[[Any], Any] | None = None,
    config: RunnableConfig | None = None,
) -> Adapter:
    """An agent for `run`. `deps` makes the graph's `context`, anew for each turn.

    A graph with no `messages` needs `input`, which makes its input from the turn. `output` picks
    the answer from its final state.
    """
    compiled = graph.compile() if isinstance(graph, StateGraph) else graph
    if not isinstance(compiled, Pregel):
        raise TypeError(f"durable() takes a LangGraph graph, but got {type(graph).__name__}.")
    if input is None and "messages" not in compiled.channels:
        raise TypeError("The graph has no `messages`. Pass input=lambda turn: {...} to durable().")
    if compiled.interrupt_before_nodes or compiled.interrupt_after_nodes:
        raise TypeError(
            "A breakpoint has no question for the client. Call interrupt() in the node."
        )
    return _LangGraph(compiled, deps, input, output or _answer, config or {})


class _LangGraph(Adapter):
    memory_key = "taskkeep.langgraph"

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        deps: PerTurn | None,
        input: PerTurn | None,
        output: Callable[[Any], Any],
        config: RunnableConfig,
    ) -> None:
        super().__init__(deps)
        self._graph, self._input, self._output, self._config = graph, input, output, config
        graphs: list[Any] = [graph, *(each for _, each in graph.get_subgraphs(recurse=True))]
        channels = [c for each in graphs for c in getattr(each, "channels", {}).values()]
        self._keep_all = any(isinstance(channel, DeltaChannel) for channel in channels)

    async def start(self, run: Run, prompt: list[str | File]) -> Answered | Paused:
        if "graph" in run.chat.state:  # An earlier attempt has stored the input.
            return await self._run(run, None)
        if self._input:
            return await self._run(run, self._input(run.turn))
        blocks: list[Any] = [_content(each) for each in prompt]
        # Many graphs read the last message's content as a string.
        plain = all(isinstance(each, str) for each in prompt)
        request = HumanMessage("\n".join(map(str, prompt)) if plain else blocks)
        return await self._run(run, {"messages": [*_unanswered(run.chat.earlier), request]})

    async def resume(self, run: Run, state: Any) -> Answered | Paused:
        if not (answers := _answers(run.turn, state)):
            return Paused(_question(state), state)
        # Decisions go to calls by place, and after a deploy the middleware may ask about others.
        # Having it ask again is free, which is not so for a node of the user's.
        if all("reviewed" in each for each in state):
            now = await self._run(run, None)
            if not isinstance(now, Paused) or now.state != state:
                return now
        return await self._run(run, Command(resume=answers))

    async def _run(self, run: Run, given: Any) -> Answered | Paused:
        turn, state, relay = run.turn, run.chat.state, GraphOutput(run)

        async def store(finished_node: str | None) -> None:
            await relay.flush()
            relay.settle(finished_node)
            state["graph"] = saver.records
            await turn.save(state)

        records = state["graph"] if "graph" in state else await turn.memory.get(_THREAD, [])
        saver = RecordingSaver(records, turn.context_id, store, keep_all=self._keep_all)
        graph = self._graph.copy({"checkpointer": saver})
        mine: RunnableConfig = {
            "callbacks": [relay],
            "configurable": {"thread_id": turn.context_id},
        }
        config = merge_configs(self._config, mine)
        async with relay.relaying():
            # Asking for messages is what makes the models stream. The relay gets their text.
            events = graph.astream(
                given, config, context=run.deps, durability="sync", stream_mode="messages"
            )
            async for _ in events:
                pass
        now = await graph.aget_state({"configurable": {"thread_id": turn.context_id}})
        if now.interrupts:
            asked = _to_ask(now.interrupts)
            return Paused(_question(asked), asked)
        turn.memory.set(_THREAD, saver.records)
        values = now.values
        if isinstance(values, dict) and not isinstance(graph.output_channels, str):
            values = {key: values[key] for key in graph.output_channels if key in values}
        return Answered(to_jsonable_python(self._output(values)), [])


def _answer(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    if values.get("structured_response") is not None:
        return values["structured_response"]
    return str(values["messages"][-1].text) if values.get("messages") else values


def _to_ask(interrupts: Any) -> list[dict[str, Any]]:
    """All the approvals at once, or else one open question. The rest come up again afterwards."""
    asked = []
    for each in interrupts:
        value = to_jsonable_python(each.value, fallback=str)
        words = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        one = {"id": each.id, "words": words, "schema": each.response_schema, "calls": []}
        if isinstance(value, dict) and "action_requests" in value:
            one["calls"] = [describe(a["name"], a["args"]) for a in value["action_requests"]]
            one["reviewed"] = True
        elif (each.response_schema or {}).get("type") == "boolean":
            one["calls"] = [f"“{words}”"]
        asked.append(one)
    return [each for each in asked if each["calls"]] or asked[:1]


def _question(asked: list[dict[str, Any]]) -> Question:
    calls = [call for each in asked for call in each["calls"]]
    return question(calls) if calls else (asked[0]["words"], asked[0]["schema"])


def _answers(turn: Turn, asked: list[dict[str, Any]]) -> dict[str, Any]:
    """By interrupt. There are none if the question has to be asked again."""
    if not asked[0]["calls"]:
        # Words might not fit a schema, and the graph would fail on them.
        needs_data = asked[0]["schema"] not in (None, {"type": "string"})
        if turn.reason != "answer" or (turn.data is None and needs_data):
            return {}
        answer = turn.text if turn.data is None else turn.data
        bare = asked[0]["schema"] is None and isinstance(answer, str)
        return {asked[0]["id"]: Words(answer) if bare else answer}
    given = iter(verdicts(turn, sum(len(each["calls"]) for each in asked)))
    answers: dict[str, Any] = {}
    for each in asked:
        own = [next(given) for _ in each["calls"]]
        decisions = [
            {"type": "approve"} if one.approved else {"type": "reject", "message": one.why_not}
            for one in own
        ]
        answers[each["id"]] = {"decisions": decisions} if "reviewed" in each else own[0].approved
    return answers


def _content(piece: str | File) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    block = {
        "base64": base64.b64encode(piece.content or b"").decode(),
        "mime_type": piece.media_type,
    }
    if (kind := piece.media_type.partition("/")[0]) in ("image", "audio", "video"):
        return {"type": kind, **block}
    return {"type": "file", "filename": piece.name or "file", **block}


def _unanswered(earlier: list[Exchange]) -> list[BaseMessage]:
    """The thread is as the last answer left it, and lacks the requests that were cut off since."""
    messages: list[BaseMessage] = []
    for exchange in earlier:
        if exchange.messages is not None:
            messages.clear()
            continue
        messages.append(HumanMessage(exchange.request))
        for call in exchange.tools:
            asked = {"id": call.id, "name": call.name, "args": json.loads(call.arguments)}
            messages.append(AIMessage("", tool_calls=[asked]))
            messages.append(ToolMessage(call.result, tool_call_id=call.id))
    return messages
