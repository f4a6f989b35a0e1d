"""Makes a step of each model call and each tool call of a framework's run."""

import hashlib
import json
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ._outages import is_outage
from ._turn import Turn

T = TypeVar("T")
GAP = "\n\n"
"""Stands between the texts of two model calls."""

Work = Callable[[], Awaitable[T]]


@dataclass
class _Scope:
    """A call, or the whole run. It numbers the calls inside it, which a retry may skip with it."""

    calls: "Calls"
    name: str = ""
    in_step: bool = False
    in_tool: bool = False
    said: list[str] | None = None
    """What the model call has streamed, or None if its text is not for the client."""
    outage: Exception | None = None
    counts: Counter[str] = field(default_factory=Counter)


_SCOPE: ContextVar[_Scope | None] = ContextVar("taskkeep_scope", default=None)


def current_calls() -> "Calls | None":
    scope = _SCOPE.get()
    return scope.calls if scope else None


def idempotency_key() -> str:
    """In a tool of a `durable` agent: the same each time this call runs, and in no other call."""
    scope = _SCOPE.get()
    if scope is None or not scope.in_tool:
        raise RuntimeError(
            "idempotency_key() works only in a tool that a durable agent is running."
        )
    return f"{scope.calls.turn.idempotency_key}-{_digest(scope.name)}"


class Calls:
    """A step is named by what its call asks, never by its place in the run.

    So calls may start in any order, and changed code cannot be handed another call's result.
    """

    def __init__(self, turn: Turn, *, spoke: bool = False) -> None:
        self.turn = turn
        self.spoke = spoke
        """Whether the task's output has text."""
        self.last_said = ""
        self.model_errors: list[BaseException] = []
        self._root = _Scope(self)

    @property
    def _scope(self) -> _Scope:
        return _SCOPE.get() or self._root

    @property
    def in_step(self) -> bool:
        return self._scope.in_step

    @property
    def in_tool(self) -> bool:
        return self._scope.in_tool

    def running(self) -> AbstractContextManager[None]:
        """Marks the block, and the tasks that it starts, as this run."""
        return _entered(self._root)

    def grouped(self, label: str, asked: Any) -> AbstractContextManager[None]:
        """For a sub-agent that is no step itself. Its calls are, and their text stays private."""
        return _entered(self._inner(label, asked, in_step=self.in_step, in_tool=True))

    async def step(self, label: str, asked: Any, work: Work[T]) -> T:
        """Any other work of the framework that must happen once."""
        return await self._run(self._inner(label, asked, in_tool=self._scope.in_tool), work)

    async def model(self, agent: str, asked: Any, work: Work[T], *, aloud: bool) -> T:
        """With `aloud`, what `work` passes to `say` goes to the client, unless a tool is asking."""
        outer = self._scope
        scope = self._inner(f"model {agent}", asked, in_tool=outer.in_tool)
        scope.said = [] if aloud and not outer.in_tool else None

        async def ask() -> list[Any]:
            try:
                return [await work(), "".join(scope.said or ())]
            except Exception as error:
                self.model_errors.append(error)
                outer.outage = error if is_outage(error) else None
                raise

        response: T
        response, said = await self._run(scope, ask)
        outer.outage = None
        if scope.said is not None:
            self.spoke, self.last_said = self.spoke or bool(said), said
        return response

    async def tool(self, name: str, arguments: Any, work: Work[T]) -> T:
        """The call's id is not in its name, since a model that is asked again makes new ids."""

        async def call() -> T:
            await self.turn.status(f"Calling {name}")
            return await work()

        return await self._run(self._inner(f"tool {name}", arguments, in_tool=True), call)

    def mark_tool(self, identity: str) -> None:
        """For a framework that keeps its own record: gives the running tool its idempotency key."""
        _SCOPE.set(_Scope(self, identity, in_tool=True))

    async def say(self, text: str) -> None:
        """Streams a piece of the running model call's text."""
        said = self._scope.said
        if said is not None and text:
            gap = GAP if self.spoke and not said else ""
            said.append(text)
            await self.turn.write(gap + text)

    async def report(self, model: str | None, input_tokens: Any, output_tokens: Any) -> None:
        """Call it inside the model call, so that a replay skips both."""
        try:
            await self.turn.usage(
                model=model or "", input_tokens=input_tokens, output_tokens=output_tokens
            )
        except ValueError as error:  # A provider's odd figure must not cost the answer.
            print(f"Task {self.turn.task_id}: usage is not reported: {error}", file=sys.stderr)

    def raise_outage(self) -> None:
        """For a framework that turns a sub-agent's outage into words for the model."""
        if outage := self._scope.outage:
            raise outage

    def _inner(self, label: str, asked: Any, *, in_tool: bool, in_step: bool = True) -> _Scope:
        outer = self._scope
        name = f"{label[:100]} {_digest([outer.name, asked])}"
        outer.counts[name] += 1
        return _Scope(self, f"{name} {outer.counts[name]}", in_step, in_tool)

    async def _run(self, scope: _Scope, work: Work[T]) -> T:
        counts, (stem, _, count) = self._scope.counts, scope.name.rpartition(" ")
        try:
            with _entered(scope):
                return await self.turn.step(scope.name, work)
        except Exception:
            # The framework's second try is the same call, and a replay will look for this name.
            if counts[stem] == int(count):
                counts[stem] -= 1
            raise


@contextmanager
def _entered(scope: _Scope) -> Iterator[None]:
    token = _SCOPE.set(scope)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
