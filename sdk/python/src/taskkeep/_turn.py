"""What an agent is given, what it can do, and how it ends."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar, overload

from ._content import Content, File, Message, Task, encode, files_of, text_of, to_parts

P = ParamSpec("P")
T = TypeVar("T")
Line = dict[str, Any]

# The chunks written so far by each step that the running code is inside.
RECORDINGS: ContextVar[tuple[list[bytes], ...]] = ContextVar("taskkeep_steps", default=())


class ServerError(Exception):
    """The server could not do a read or a save."""


class Context(TypedDict):
    """A conversation so far, oldest first."""

    messages: list[Message]
    tasks: list[Task]


@dataclass(frozen=True)
class Ending:
    """How a turn ends. Make one with a method of the turn, and return it."""

    line: Line


class Link(Protocol):
    """One turn's way to the server, or to what stands in for it in a test."""

    def send(self, line: Line) -> None: ...

    async def drain(self) -> None: ...

    async def request(self, line: Line) -> Any: ...


class BaseTurn:
    """The input and the endings, which async and plain agents share."""

    def __init__(self, given: Line) -> None:
        self.task_id: str = given.get("taskId", "")
        self.context_id: str = given.get("contextId", "")
        self.owner: str = given.get("owner", "")
        """The authenticated caller."""
        self.reason: Literal["start", "answer", "authorized", "timer"] = given["reason"]
        """Why this turn runs."""
        self.attempt: int = given["attempt"]
        """1, and one more after each crash."""
        self.idempotency_key: str = given["idempotencyKey"]
        """The same in every attempt of this turn, and in no other turn."""
        self.message: Message = given["message"]
        """The client's latest message to this task."""
        self.history: list[Message] = given.get("history", [])
        """The task's messages before that one."""
        self.checkpoint: Any = given.get("checkpoint")
        """The task's last saved state as this attempt began, or None."""
        self.resumed: bool = given.get("resumed", False)
        """Whether an earlier attempt of this same turn saved that checkpoint."""
        self.credential: str | None = given.get("credential")
        """What the client sent after `need_auth`."""
        self.accepted_output_modes: list[str] = given.get("acceptedOutputModes", [])
        self.metadata: dict[str, Any] = given.get("metadata", {})
        self.extensions: list[str] = given.get("extensions", [])
        self.traceparent: str | None = given.get("traceparent")

    @property
    def text(self) -> str:
        """The text of the message."""
        return text_of(self.message)

    @property
    def data(self) -> Any:
        """The value of the message's first data part, or None."""
        return next((part["data"] for part in self.message["parts"] if "data" in part), None)

    @property
    def files(self) -> list[File]:
        """The files attached to the message."""
        return files_of(self.message)

    def complete(self, *last_words: Content) -> Ending:
        """The work is done."""
        return _ending("complete", last_words)

    def reply(self, content: Content, *more: Content) -> Ending:
        """A plain answer. Where there is a task, it completes the task."""
        return _ending("reply", (content, *more))

    def reject(self, *why: Content) -> Ending:
        """The agent declines the work."""
        return _ending("reject", why)

    def fail(self, *why: Content, retry: bool = False) -> Ending:
        """The work broke. With `retry`, the turn runs again as it would after a crash."""
        return _ending("fail", why, retry=retry)

    def ask(self, question: Content, *more: Content, checkpoint: Any = None) -> Ending:
        """Pause until the client answers. The answer is the next turn's message."""
        return _ending("ask", (question, *more), checkpoint=checkpoint)

    def need_auth(self, what: Content, *more: Content, checkpoint: Any = None) -> Ending:
        """Pause until the client sends a credential."""
        return _ending("need_auth", (what, *more), checkpoint=checkpoint)

    def wait(self, seconds: float | timedelta, *, checkpoint: Any = None) -> Ending:
        """Take the next turn after this long, and hold nothing meanwhile."""
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        return _ending("wait", (), seconds=max(seconds, 0), checkpoint=checkpoint)


def _ending(kind: str, contents: tuple[Content, ...], **fields: Any) -> Ending:
    line = {name: value for name, value in fields.items() if value is not None}
    line["type"] = kind
    if contents:
        line["parts"] = to_parts(contents)
    return Ending(line)


class Turn(BaseTurn):
    """One run of an async agent, from a client's message to an ending."""

    def __init__(self, given: Line, link: Link) -> None:
        super().__init__(given)
        self._link = link
        self._saved_steps: dict[str, Line] = given.get("steps", {})
        self._step_names: set[str] = set()
        self._open_steps: dict[str, list[bytes]] = {}

    async def write(self, text: str, *, artifact: str = "output", last: bool = False) -> None:
        """Stream text onto the end of an artifact. Waits while the server is behind."""
        if text or last:
            await self.artifact(artifact, text, append=True, last=last)

    async def artifact(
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
        artifact: Line = {"artifactId": name, "name": name, "parts": to_parts((content, *more))}
        if description:
            artifact["description"] = description
        if metadata:
            artifact["metadata"] = metadata
        self._emit({"artifact": artifact, "append": append, "lastChunk": last})
        await self._link.drain()

    async def status(self, *note: Content, metadata: dict[str, Any] | None = None) -> None:
        """Report progress."""
        self._link.send({"type": "status", "parts": to_parts(note), "metadata": metadata or {}})
        await self._link.drain()

    async def save(self, state: Any) -> None:
        """Store a checkpoint. After a crash the turn gets it, with the output as it is now."""
        for name, chunks in self._open_steps.items():
            if chunks:
                raise RuntimeError(
                    f"Cannot save while step {name!r} is writing: after a crash, it would "
                    "write the same output again. Save before or after the step."
                )
        await self._link.request({"type": "checkpoint", "state": state})

    @overload
    async def step(
        self, name: str, work: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def step(
        self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def step(self, name: str, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `work` and store its result, which must be JSON. A retry of this turn skips it."""
        if saved := await self._begin_step(name):
            return saved["value"]
        with self._recording(name) as chunks:
            value = work(*args, **kwargs)
            if inspect.isawaitable(value):
                value = await value
            return await self._finish_step(name, value, chunks)

    async def read_task(self, task_id: str) -> Task | None:
        """A task of the same owner, with its artifacts, or None if there is none."""
        task: Task | None = await self._link.request({"type": "read", "task": task_id})
        return task

    async def read_context(self) -> Context:
        """What was said and done in this context, without this turn's own message."""
        context: Context = await self._link.request({"type": "read", "context": True})
        return context

    def _emit(self, chunk: Line) -> None:
        self._link.send({"type": "artifact", **chunk})
        for recording in RECORDINGS.get():
            # Encoded now, because the caller may change its data afterwards.
            recording.append(encode(chunk))

    async def _begin_step(self, name: str) -> Line | None:
        """Claims the name. If an earlier attempt did the step, replays and returns it."""
        if name in self._step_names:
            raise ValueError(f"Step {name!r} already ran in this turn. Give each its own name.")
        self._step_names.add(name)
        saved = self._saved_steps.get(name)
        if saved and saved.get("chunks"):
            for chunk in saved["chunks"]:
                self._emit(chunk)
            # Saved again, so that the server knows that a later checkpoint covers this output.
            await self._link.request({"type": "step", "name": name, **saved})
        return saved

    @contextmanager
    def _recording(self, name: str) -> Iterator[list[bytes]]:
        chunks = self._open_steps[name] = []
        token = RECORDINGS.set((*RECORDINGS.get(), chunks))
        try:
            yield chunks
        except Exception:
            self._step_names.discard(name)
            raise
        finally:
            RECORDINGS.reset(token)
            self._open_steps.pop(name, None)

    async def _finish_step(self, name: str, value: Any, chunks: list[bytes]) -> Any:
        # The first attempt sees the value just as a retry will: a tuple as a list, and so on.
        value = json.loads(encode(value))
        line = {"type": "step", "name": name, "value": value}
        if chunks:
            line["chunks"] = [json.loads(chunk) for chunk in chunks]
        del self._open_steps[name]
        await self._link.request(line)
        return value
