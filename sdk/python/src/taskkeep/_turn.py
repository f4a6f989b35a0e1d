"""What an agent is given, what it can do, and how it ends."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal, ParamSpec, TypedDict, TypeVar, overload

from ._content import Content, Message, Part, Task, text_of, to_parts
from ._files import Decoded, File, files_of, given_parts
from ._link import Line, Link, StopReason
from ._memory import Memory, check_last
from ._reports import usage_line
from ._steps import Inside, Steps, to_store
from ._values import pack, unpack

P = ParamSpec("P")
T = TypeVar("T")

CHECKPOINT = "The checkpoint"
# In seconds. It stands for `math.inf`, which JSON lacks.
_LONGEST_WAIT = 1e9

Reason = Literal["start", "answer", "authorized", "timer", "message", "children"]


class Context(TypedDict):
    """A conversation so far, oldest first."""

    messages: list[Message]
    tasks: list[Task]


@dataclass(frozen=True)
class Child:
    """A task that this one has spawned. `read_task(child.id)` gives its results."""

    id: str
    key: str
    agent: str
    state: str
    """As this attempt began, such as `working`, `input-required` or `completed`."""


@dataclass(frozen=True)
class Ending:
    """How a turn ends. Make one with a method of the turn, and return it."""

    line: Line


class BaseTurn:
    """The input and the endings, which async and plain agents share."""

    def __init__(self, given: Line, link: Link) -> None:
        self.task_id: str = given.get("taskId", "")
        self.context_id: str = given.get("contextId", "")
        self.owner: str = given.get("owner", "")
        """The authenticated caller."""
        self.reason: Reason = given["reason"]
        """Why this turn runs."""
        self.attempt: int = given["attempt"]
        """1, and one more each time that the turn runs again."""
        self.idempotency_key: str = given["idempotencyKey"]
        """The same in every attempt of this turn, and in no other turn."""
        self.message: Message = given["message"]
        """The client's latest message to this task."""
        self.history: list[Message] = given.get("history", [])
        """The task's messages before that one."""
        self.resumed: bool = given.get("resumed", False)
        """Whether an earlier attempt of this same turn saved the checkpoint."""
        self.credential: str | None = given.get("credential")
        """What the client sent after `need_auth`."""
        self.accepted_output_modes: list[str] = given.get("acceptedOutputModes", [])
        self.metadata: dict[str, Any] = given.get("metadata", {})
        self.extensions: list[str] = given.get("extensions", [])
        self.traceparent: str | None = given.get("traceparent")
        self.tracestate: str | None = given.get("tracestate")
        self.replaces: str | None = given.get("replaces")
        """Under `conversation="interrupt"`, the id of the task that this one displaced."""
        self.started_version: str | None = given.get("startedVersion")
        """The agent's `version` when the task began, if it had one."""
        self.children = [_child(each) for each in given.get("children", ())]
        """The task's children, in the order that they were spawned."""
        self._decoded: Decoded = given.get("decoded", [])
        self._files: list[File] | None = None
        self._paths = [part["path"] for part in given_parts(given) if "path" in part]
        self._stored_checkpoint = given.get("checkpoint"), given.get("checkpointTypes")
        self._link = link

    @cached_property
    def checkpoint(self) -> Any:
        """The task's last saved state as this attempt began, or None."""
        return unpack(*self._stored_checkpoint, CHECKPOINT)

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the turn is being stopped. After `shutdown` or `lost` the task goes on elsewhere."""
        return self._link.stop_reason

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
        if self._files is None:
            self._files = files_of(self.message, self._decoded)
        return list(self._files)

    def complete(self, *last_words: Content) -> Ending:
        """The work is done."""
        return self._ending("complete", last_words)

    def reply(self, content: Content, *more: Content) -> Ending:
        """A plain answer. Where there is a task, it completes the task."""
        return self._ending("reply", (content, *more))

    def reject(self, *why: Content) -> Ending:
        """The agent declines the work."""
        return self._ending("reject", why)

    def fail(
        self, *why: Content, retry: bool = False, after: float | timedelta | None = None
    ) -> Ending:
        """The work broke. With `retry`, the turn runs again as it would after a crash.

        With `after` too, it runs again in that many seconds, until the config's `retry_for` is up.
        """
        if after is None:
            return self._ending("fail", why, retry=retry)
        if not retry:
            raise ValueError("`after` says when to retry, so it needs retry=True.")
        return self._ending("fail", why, retry=True, after=_seconds(after))

    def ask(
        self,
        question: Content,
        *more: Content,
        schema: dict[str, Any] | None = None,
        checkpoint: Any = None,
    ) -> Ending:
        """Pause until the client answers. The answer is the next turn's message.

        With a JSON `schema`, an answer's data must fit it, and is `turn.data`. Text is let through.
        """
        typed = {} if schema is None else {"schema": schema}
        return self._ending("ask", (question, *more), checkpoint=checkpoint, **typed)

    def need_auth(self, what: Content, *more: Content, checkpoint: Any = None) -> Ending:
        """Pause until the client sends a credential."""
        return self._ending("need_auth", (what, *more), checkpoint=checkpoint)

    def wait(self, seconds: float | timedelta, *, checkpoint: Any = None) -> Ending:
        """Take the next turn after this long, and hold nothing meanwhile."""
        return self._ending("wait", (), seconds=_seconds(seconds), checkpoint=checkpoint)

    def join(self, timeout: float | timedelta | None = None, checkpoint: Any = None) -> Ending:
        """Take the next turn when all children have ended, or one pauses, or the time is up."""
        seconds = None if timeout is None else _seconds(timeout)
        return self._ending("join", (), seconds=seconds, checkpoint=checkpoint)

    def _ending(
        self, kind: str, contents: tuple[Content, ...], checkpoint: Any = None, **fields: Any
    ) -> Ending:
        line = {"type": kind, **fields}
        if checkpoint is not None:
            line |= pack(checkpoint, CHECKPOINT).fields("checkpoint")
        if contents:
            line["parts"] = self._parts(*contents)
        return Ending(line)

    def _parts(self, *contents: Content) -> list[Part]:
        return to_parts(contents, self._paths)


class Turn(BaseTurn):
    """One run of an async agent, from a client's message to an ending."""

    def __init__(self, given: Line, link: Link) -> None:
        super().__init__(given, link)
        self._steps = Steps(given.get("steps", {}), link)

    @cached_property
    def memory(self) -> Memory:
        """The agent's private memory of this context."""
        return Memory(self._link, self._steps)

    @cached_property
    def _receiving(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def write(self, text: str, *, artifact: str = "output", last: bool = False) -> None:
        """Stream text onto the end of an artifact. Waits while the server is behind."""
        if type(text) is str and text and artifact == "output" and not last:
            self._steps.send_output({"type": "write", "text": text})
            await self._link.drain()
        elif text or last:
            named = {"artifactId": artifact, "name": artifact, "parts": self._parts(text)}
            await self._output({"artifact": named, "written": True}, append=True, last=last)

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
        artifact: Line = {"artifactId": name, "name": name, "parts": self._parts(content, *more)}
        if description:
            artifact["description"] = description
        if metadata:
            artifact["metadata"] = metadata
        await self._output({"artifact": artifact}, append=append, last=last)

    async def _output(self, chunk: Line, *, append: bool, last: bool) -> None:
        self._steps.send_output({"type": "artifact", **chunk, "append": append, "lastChunk": last})
        await self._link.drain()

    async def status(self, *note: Content, metadata: dict[str, Any] | None = None) -> None:
        """Report progress."""
        self._link.send({"type": "status", "parts": self._parts(*note), "metadata": metadata or {}})
        await self._link.drain()

    async def save(self, state: Any) -> None:
        """Store a checkpoint. After a crash the turn gets it, with the output as it is now."""
        await self._link.request({"type": "checkpoint", **pack(state, CHECKPOINT).fields("state")})

    @overload
    async def step(
        self, name: str, work: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def step(
        self, name: str, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def step(self, name: str, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `work` and store its result. A retry of this turn gets that, and skips the call."""
        step = await self._steps.begin(name)
        if not step.ended:
            with Inside(step, on_error=self._steps.fail):
                value = work(*args, **kwargs)
                if inspect.isawaitable(value):
                    value = await value
            await self._steps.finish(step, to_store(step, value))
        return self._steps.result(step)

    async def usage(
        self,
        *,
        model: str = "",
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Add to the task's usage. Call it inside the step that made the call.

        Outside a step, a report that an earlier attempt of this turn made counts once.
        """
        self._steps.send_usage(usage_line(model, input_tokens, output_tokens, cost))
        await self._link.drain()

    async def read_task(self, task_id: str) -> Task | None:
        """A task of the same owner, with its artifacts, or None if there is none."""
        task: Task | None = await self._link.request({"type": "read", "task": task_id})
        return task

    async def read_context(self, last: int | None = None) -> Context:
        """What was said and done in this context, without this turn's own message.

        With `last`, only that many of its latest tasks and exchanges, this task included.
        """
        line = {"type": "read", "context": True, "last": check_last(last)}
        context: Context = await self._link.request(line)
        return context

    async def receive(self, timeout: float | timedelta = 0) -> list[Message]:
        """The messages that have come for this task. With none, it waits up to `timeout` for one.

        Canceling the call loses nothing. A message that is never received gets a turn of its own.
        """
        self._steps.refuse_inside("Messages cannot be received")
        async with self._receiving:
            line = {"type": "receive", "seconds": min(_seconds(timeout), _LONGEST_WAIT)}
            messages: list[Message] = await self._link.request(line)
            self._link.send({"type": "received"})
            return messages

    async def spawn(
        self, agent: str, content: Content, *more: Content, key: str | None = None
    ) -> str:
        """Start a task of `agent` for the same owner, and return its id.

        The same `key` in the same turn gives the same child. It is canceled if this task ends.
        """
        line = {"type": "spawn", "agent": agent, "key": key, "parts": self._parts(content, *more)}
        child: str = await self._link.request(line)
        return child

    async def answer(self, child: str | Child, content: Content, *more: Content) -> None:
        """Answer a child that is paused, once however often this turn is retried."""
        parts = self._parts(content, *more)
        await self._link.request({"type": "answer", "child": _id_of(child), "parts": parts})

    async def cancel(self, child: str | Child) -> None:
        """Cancel a child, unless it has ended."""
        await self._link.request({"type": "cancel_child", "child": _id_of(child)})


def _child(given: Line) -> Child:
    state = given["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")
    return Child(given["id"], given["key"], given["agent"], state)


def _id_of(child: str | Child) -> str:
    return child.id if isinstance(child, Child) else child


def _seconds(span: float | timedelta) -> float:
    return max(span.total_seconds() if isinstance(span, timedelta) else span, 0)
