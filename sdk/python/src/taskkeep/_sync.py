"""Calls an agent: an async one directly, and a plain one on a thread."""

import asyncio
import concurrent.futures
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any

from ._content import Content, Message, Task
from ._link import Line, Link
from ._memory import SyncMemory
from ._steps import STEPS_AROUND, Inside, Step, to_store
from ._turn import BaseTurn, Child, Context, Ending, P, T, Turn

# The server's slots are the limit: a canceled turn that will not stop must not starve the rest.
_THREADS = concurrent.futures.ThreadPoolExecutor(sys.maxsize, "taskkeep-turn")


class SyncTurn(BaseTurn):
    """One run of a plain agent. Its methods are those of `Turn`, and they block."""

    def __init__(self, given: Line, turn: Turn) -> None:
        super().__init__(given, turn._link)
        self.canceled = threading.Event()
        """Set on a cancel. From then on, each method raises `asyncio.CancelledError`."""
        self.memory = SyncMemory(turn.memory, self._block)
        """The agent's private memory of this context."""
        self._turn = turn
        self._loop = asyncio.get_running_loop()
        self._agent_thread: int | None = None
        self._agent_steps: tuple[Step, ...] = ()

    def write(self, text: str, *, artifact: str = "output", last: bool = False) -> None:
        """Stream text onto the end of an artifact. Waits while the server is behind."""
        self._block(self._turn.write(text, artifact=artifact, last=last))

    def artifact(
        self,
        name: str,
        content: Content,
        *more: Content,
        append: bool = False,
        last: bool = True,
        description: str = "",
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Set the whole of the artifact `name`, or with `append` add to it."""
        call = self._turn.artifact(
            name,
            content,
            *more,
            append=append,
            last=last,
            description=description,
            metadata=metadata,
        )
        self._block(call)

    def status(self, *note: Content, metadata: dict[str, Any] | None = None) -> None:
        """Report progress."""
        self._block(self._turn.status(*note, metadata=metadata))

    def save(self, state: Any) -> None:
        """Store a checkpoint. After a crash the turn gets it, with the output as it is now."""
        self._block(self._turn.save(state))

    def step(self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work` and store its result. A retry of this turn gets that, and skips the call."""
        steps = self._turn._steps
        step = self._block(steps.begin(name))
        if not step.ended:
            try:
                with Inside(step, on_error=self._fail_step):
                    self._share_steps()
                    value = work(*args, **kwargs)
            finally:
                self._share_steps()
            self._block(steps.finish(step, to_store(step, value)))
        result: T = steps.result(step)
        return result

    def usage(
        self,
        *,
        model: str = "",
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Add to the task's usage. Call it inside the step that made the call."""
        call = self._turn.usage(
            model=model, input_tokens=input_tokens, output_tokens=output_tokens, cost=cost
        )
        self._block(call)

    def read_task(self, task_id: str) -> Task | None:
        """A task of the same owner, with its artifacts, or None if there is none."""
        return self._block(self._turn.read_task(task_id))

    def read_context(self, last: int | None = None) -> Context:
        """What was said and done in this context, or in its `last` tasks and exchanges."""
        return self._block(self._turn.read_context(last))

    def receive(self, timeout: float | timedelta = 0) -> list[Message]:
        """The messages that have come for this task. With none, it waits up to `timeout`."""
        return self._block(self._turn.receive(timeout))

    def spawn(self, agent: str, content: Content, *more: Content, key: str | None = None) -> str:
        """Start a task of `agent` for the same owner, and return its id."""
        return self._block(self._turn.spawn(agent, content, *more, key=key))

    def answer(self, child: str | Child, content: Content, *more: Content) -> None:
        """Answer a child that is paused, once however often this turn is retried."""
        self._block(self._turn.answer(child, content, *more))

    def cancel(self, child: str | Child) -> None:
        """Cancel a child, unless it has ended."""
        self._block(self._turn.cancel(child))

    def _fail_step(self, step: Step, error: BaseException) -> None:
        self._loop.call_soon_threadsafe(self._turn._steps.fail, step, error)

    def _share_steps(self) -> None:
        """A thread that a step starts inherits no context, yet what it writes is that step's."""
        if threading.get_ident() == self._agent_thread:
            self._agent_steps = STEPS_AROUND.get()

    def _block(self, call: Coroutine[Any, Any, T]) -> T:
        if self.canceled.is_set():
            call.close()
            raise asyncio.CancelledError
        token = STEPS_AROUND.set(tuple(dict.fromkeys((*self._agent_steps, *STEPS_AROUND.get()))))
        try:
            return asyncio.run_coroutine_threadsafe(call, self._loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None
        finally:
            STEPS_AROUND.reset(token)

    async def _run(self, agent: Callable[["SyncTurn"], Ending]) -> Ending:
        def on_thread() -> Ending:
            self._agent_thread = threading.get_ident()
            return agent(self)

        running = self._loop.run_in_executor(_THREADS, on_thread)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            self.canceled.set()
            return await running


Agent = Callable[[Turn], Awaitable[Ending]] | Callable[[SyncTurn], Ending]
"""A function that takes a turn and returns its ending."""


def is_async(agent: Agent) -> bool:
    return any(map(inspect.iscoroutinefunction, (agent, type(agent).__call__)))


async def take_turn(agent: Callable[[Any], Any], on_loop: bool, given: Line, link: Link) -> Line:
    """Runs one attempt, and returns the line that ends it."""
    turn = Turn(given, link)
    ending = await (agent(turn) if on_loop else SyncTurn(given, turn)._run(agent))
    if inspect.iscoroutine(ending):
        ending.close()
        raise TypeError("The agent returned a coroutine. Pass the `async def` function itself.")
    if not isinstance(ending, Ending):
        raise TypeError(
            f"The agent returned {type(ending).__name__}. It must return an ending, "
            "as in `return turn.complete()` or `return turn.ask(...)`."
        )
    turn._steps.abandon_the_open()
    return ending.line
