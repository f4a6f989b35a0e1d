"""Passes a graph's text and tool calls on to the turn, in step with the graph's checkpoints."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult
from pydantic_core import to_json

from ._adapter import Run
from ._calls import GAP
from ._chat import ToolCall


@dataclass
class _Speech:
    node: str
    text: str = ""
    finished: bool = False


class GraphOutput(BaseCallbackHandler):
    """A plain node calls back from a thread, so the callbacks only queue work for `flush`."""

    run_inline = True

    def __init__(self, run: Run) -> None:
        self._run, self._state = run, run.chat.state
        self._earlier: str = self._state.get("text", "")
        self._queue: deque[Callable[[], Awaitable[None]]] = deque()
        self._flushing, self._has_work = asyncio.Lock(), asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._speeches: dict[UUID, _Speech] = {}
        self._tools: dict[UUID, tuple[str, str]] = {}

    @asynccontextmanager
    async def relaying(self) -> AsyncIterator[None]:
        # A node's text is stored with its neighbour's checkpoint, even if the node will run again.
        if self._state.get("unfinished"):
            await self._run.turn.artifact("output", self._earlier, last=False)
            self._run.spoke = False
        self._run.spoke |= bool(self._earlier)
        self._run.last_said = self._state.get("last_said", "")
        pump = asyncio.create_task(self._pump())
        try:
            yield
            await self.flush()
        except Exception:
            # The tokens of a node that failed are spent all the same.
            await self.flush()
            raise
        finally:
            pump.cancel()

    async def _pump(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            await self.flush()

    def _soon(self, work: Callable[[], Awaitable[None]]) -> None:
        self._queue.append(work)
        self._loop.call_soon_threadsafe(self._has_work.set)

    async def flush(self) -> None:
        async with self._flushing:
            while self._queue:
                await self._queue.popleft()()

    def settle(self, finished_node: str | None) -> None:
        """Notes in the checkpoint which text belongs to nodes that will not run again."""
        speeches = list(self._speeches.values())
        for speech in speeches:
            speech.finished |= speech.node == finished_node
        spoken = [each for each in speeches if _is_prose(each.text)]
        texts = [each.text for each in spoken if each.finished]
        if texts:
            self._run.last_said = self._state["last_said"] = texts[-1]
        self._state["text"] = GAP.join(filter(None, [self._earlier, *texts]))
        self._state["unfinished"] = len(texts) < len(spoken)

    def on_chat_model_start(self, serialized: Any, messages: Any, **about: Any) -> None:
        path = _namespace(about).split("|")
        names = [each.partition(":")[0] for each in path]
        # A middleware's node, such as one that summarizes, is named `Class.hook`.
        private = any(name == "tools" or "." in name for name in names)
        if not private and "nostream" not in (about.get("tags") or ()):
            self._speeches[about["run_id"]] = _Speech(path[-1].partition(":")[2])

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **about: Any) -> None:
        if (speech := self._speeches.get(about["run_id"])) and chunk is not None and chunk.text:
            self._soon(partial(self._say, speech, str(chunk.text)))

    def on_llm_end(self, response: LLMResult, **about: Any) -> None:
        # Every choice of one call repeats that call's usage.
        for choices in filter(None, response.generations):
            message = getattr(choices[0], "message", None)
            if message and (used := getattr(message, "usage_metadata", None)):
                name = message.response_metadata.get("model_name")
                tokens = used.get("input_tokens"), used.get("output_tokens")
                self._soon(partial(self._run.report, name, *tokens))

    def on_llm_error(self, error: BaseException, **about: Any) -> None:
        self._run.model_errors.append(error)

    def on_tool_start(self, serialized: Any, input_str: str, **about: Any) -> None:
        name = serialized["name"]
        arguments = to_json(about.get("inputs") or {}, serialize_unknown=True).decode()
        self._tools[about["run_id"]] = name, arguments
        self._run.mark_tool(f"{_namespace(about)} {about.get('tool_call_id') or arguments} {name}")
        self._soon(partial(self._run.turn.status, f"Calling {name}"))

    def on_tool_end(self, output: Any, **about: Any) -> None:
        name, arguments = self._tools.pop(about["run_id"])
        if isinstance(output, ToolMessage):
            call = ToolCall(output.tool_call_id, name, arguments, str(output.text))
            self._soon(partial(self._run.remember, call))

    async def _say(self, speech: _Speech, text: str) -> None:
        gap = GAP if self._run.spoke and not speech.text else ""
        speech.text += text
        if _is_prose(speech.text):
            self._run.spoke = True
            self.settle(None)
            await self._run.turn.write(gap + text)


def _is_prose(text: str) -> bool:
    """JSON is structured output, which is for the graph to parse."""
    return bool(text) and not text.startswith("{")


def _namespace(about: dict[str, Any]) -> str:
    return str((about.get("metadata") or {}).get("langgraph_checkpoint_ns", ""))
