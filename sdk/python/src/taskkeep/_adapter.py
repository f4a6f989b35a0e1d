"""The turn that every framework's adapter takes."""

import inspect
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from ._approvals import Question
from ._calls import Calls, current_calls
from ._chat import Chat, ToolCall
from ._content import data
from ._files import File
from ._outages import causes, is_outage, postponed, refusal, waiting_for_a_key
from ._prompts import prompt_of, words_of
from ._turn import Ending, Turn

PerTurn = Callable[[Turn], Any]


@dataclass(frozen=True)
class Answered:
    output: Any
    """Text, or any other JSON value."""
    messages: list[Any]
    """What the exchange adds to the conversation."""


@dataclass(frozen=True)
class Paused:
    question: Question
    state: Any
    """What `resume` gets."""


class Run(Calls):
    """One attempt at a turn, as an adapter sees it."""

    def __init__(self, turn: Turn, chat: Chat, deps: Any) -> None:
        super().__init__(turn, spoke=chat.state["spoke"])
        self.deps = deps
        self.chat = chat
        self.thread = threading.current_thread()

    async def remember(self, call: ToolCall) -> None:
        """So that the next task knows of it, even if this one is interrupted."""
        if not self.in_step:
            await self.chat.note_tool(call)


def current_run() -> Run | None:
    """None on a plain tool's thread, where a step cannot be taken."""
    run = current_calls()
    return run if isinstance(run, Run) and run.thread is threading.current_thread() else None


class Adapter(ABC):
    """An agent for `run`, made from a framework's agent."""

    conversation = "queue"
    memory_key: ClassVar[str]
    model_errors: ClassVar[tuple[type[Exception], ...]] = ()
    """Errors that are a model's, even if they come out of a tool."""

    def __init__(self, deps: PerTurn | None) -> None:
        if deps is not None and not callable(deps):
            raise TypeError("Per-turn dependencies are a function of the turn: lambda turn: ...")
        self._deps = deps

    @abstractmethod
    async def start(self, run: Run, prompt: list[str | File]) -> Answered | Paused: ...

    @abstractmethod
    async def resume(self, run: Run, state: Any) -> Answered | Paused: ...

    async def __call__(self, turn: Turn) -> Ending:
        chat = Chat(turn, self.memory_key, await turn.memory.get(self.memory_key, []))
        deps = self._deps(turn) if self._deps else None
        run = Run(turn, chat, await deps if inspect.isawaitable(deps) else deps)
        try:
            with run.running():
                outcome = await self._advance(run)
        except Exception as error:
            if not (ending := await self._blame_the_model(run, error)):
                raise
            return ending
        if isinstance(outcome, Paused):
            words, schema = outcome.question
            paused = {"paused": outcome.state, "spoke": run.spoke}
            return turn.ask(words, schema=schema, checkpoint=chat.state | paused)
        await _deliver(run, outcome.output)
        chat.note_answer(outcome.messages)
        return turn.complete()

    async def _advance(self, run: Run) -> Answered | Paused:
        chat = run.chat
        if "paused" in chat.state:
            return await self.resume(run, chat.state["paused"])
        prompt = prompt_of(run.turn.message)
        await chat.note_request(words_of(prompt))
        return await self.start(run, prompt)

    async def _blame_the_model(self, run: Run, error: Exception) -> Ending | None:
        if ending := waiting_for_a_key(run.turn, error):
            return ending
        if not any(
            e in run.model_errors or isinstance(e, self.model_errors) for e in causes(error)
        ):
            return None
        print(f"Task {run.turn.task_id}: the model call failed: {error!r}", file=sys.stderr)
        if is_outage(error):
            return postponed(run.turn, error)
        if why := refusal(error):
            await run.chat.note_refusal()
            return run.turn.fail(why)
        return None


async def _deliver(run: Run, output: Any) -> None:
    if not isinstance(output, str):
        await run.turn.artifact("result", data(output))
    elif output == run.last_said:
        await run.turn.write("", last=True)
    else:
        # It was held back, or is not what the model wrote: a validator or a tool made it.
        await run.turn.artifact("output", output)
