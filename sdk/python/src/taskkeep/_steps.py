"""Tells the server where each step of an attempt begins and ends, and keeps their names."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ._content import well_formed
from ._link import Line, Link
from ._reports import describe
from ._values import pack, unpack


@dataclass(eq=False, slots=True)
class Step:
    """One run or skip of a step. A second try under the same name is another."""

    name: str
    owner: "Steps"
    around: list["Step"]
    ended: bool = False
    failed: bool = False
    delivered: bool = False
    """Whether the agent got its result."""
    _awaited: asyncio.Event | None = None

    @property
    def is_orphan(self) -> bool:
        return any(step.failed for step in self.around)

    def end(self) -> None:
        self.ended = True
        if self._awaited:
            self._awaited.set()

    async def wait(self) -> None:
        """For a step that has not ended."""
        self._awaited = self._awaited or asyncio.Event()
        await self._awaited.wait()


# The steps that the running code was started inside, outermost first. Some may have ended.
STEPS_AROUND: ContextVar[tuple[Step, ...]] = ContextVar("taskkeep_steps", default=())


class Steps:
    def __init__(self, saved: dict[str, Line], link: Link) -> None:
        self._saved = dict(saved)
        self._link = link
        self._latest: dict[str, Step] = {}

    def send_output(self, line: Line) -> None:
        """Drops what a failed step's leftover work writes, as the rest of it was taken back."""
        if not STEPS_AROUND.get():
            return self._link.send(line)
        around = self._around()
        last = next((s for s in reversed(around) if s.failed or not s.ended), None)
        if last and last.failed:
            self._link.require_running()
        else:
            self._send_within(around, line)

    def send_usage(self, line: Line) -> None:
        self._send_within(self._around(), line)

    def refuse_inside(self, what: str) -> None:
        """For what a retry would miss, since it skips the step."""
        for step in reversed(self._around()):
            if step.failed or not step.ended:
                raise RuntimeError(f"{what} inside step {step.name!r}. Do it before or after.")

    async def begin(self, name: str) -> Step:
        """Claims the name. The step has ended already if its result is stored."""
        name, around = well_formed(name), self._around()
        # A second try of a failed step comes to the steps inside it again.
        while (last := self._latest.get(name)) and not last.ended:
            if not last.is_orphan or last in around:
                raise _name_taken(name)
            await last.wait()
        if last and not last.failed and not last.is_orphan:
            if last.delivered:
                raise _name_taken(name)
            return last
        self._send_within(around, {"type": "step_start", "name": name})
        step = self._latest[name] = Step(name, self, around)
        if name in self._saved:
            step.end()
        return step

    async def finish(self, step: Step, stored: Line) -> None:
        self._saved[step.name] = stored
        step.end()
        await self._link.request({"type": "step", "name": step.name, **stored})

    def fail(self, step: Step, error: BaseException | None = None) -> None:
        step.failed = True
        step.end()
        # A turn that is canceled or over can send nothing. That must not hide the step's own error.
        with suppress(asyncio.CancelledError, RuntimeError):
            why = {} if error is None else describe(error)
            self._link.send({"type": "step_failed", "name": step.name, **why})

    def abandon_the_open(self) -> None:
        """For when the agent returns without waiting for them."""
        for step in reversed(self._latest.values()):
            if not step.ended:
                self.fail(step)

    def result(self, step: Step) -> Any:
        """The first attempt reads it from what is stored too, and so sees what a retry would."""
        stored = self._saved[step.name]
        types = stored.get("types")
        if isinstance(types, dict):
            raise TypeError(f"{types['refused']} The step has run, and will not run again.")
        value = unpack(stored["value"], types, _result_of(step))
        step.delivered = True
        return value

    def _around(self) -> list[Step]:
        steps = STEPS_AROUND.get()
        return [step for step in steps if step.owner is self] if steps else []

    def _send_within(self, around: list[Step], line: Line) -> None:
        names = [step.name for step in around if not step.ended] if around else None
        self._link.send({**line, "steps": names} if names else line)


def to_store(step: Step, value: Any) -> Line:
    """A refusal is stored in place of the result, since the work is done and must not repeat."""
    try:
        return pack(value, _result_of(step)).fields("value")
    except TypeError as refusal:
        return {"value": None, "types": {"refused": str(refusal)}}


class Inside:
    """Marks the code in a `with` block, and the tasks that it starts, as part of `step`."""

    def __init__(self, step: Step, on_error: Callable[[Step, BaseException], object]) -> None:
        self._step, self._on_error = step, on_error

    def __enter__(self) -> None:
        self._token = STEPS_AROUND.set((*STEPS_AROUND.get(), self._step))

    def __exit__(self, _class: object, error: BaseException | None, _traceback: object) -> None:
        try:
            # Any kind counts: a time-out around a step cancels it, and the turn goes on.
            if error is not None:
                self._on_error(self._step, error)
        finally:
            STEPS_AROUND.reset(self._token)


def _result_of(step: Step) -> str:
    return f"The result of step {step.name!r}"


def _name_taken(name: str) -> ValueError:
    return ValueError(f"Step {name!r} already ran in this turn. Give each its own name.")
