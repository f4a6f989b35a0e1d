"""Unit-test an agent with no server.

task = LocalTask(agent).send("a kite")
assert (task.state, task.said) == ("input-required", "Who is it for?")
assert task.send("the team").output == "A kite for the team."
"""

import asyncio
import base64
import contextlib
import functools
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._content import Artifact, Content, Message, Part, Status, Task, round_trip, text_of, to_parts
from ._files import FileMode, check_file_mode, given_parts
from ._link import Line, ServerError, StopReason
from ._local_family import ENDED, PAUSED, LocalFamily
from ._local_output import LocalOutput
from ._local_ties import LocalInbox, LocalMemory, misfit, schema_in, with_schema
from ._loop import run_through_exits
from ._sync import Agent, is_async, take_turn
from ._turn import CHECKPOINT
from ._values import pack, unpack

__all__ = ["LocalTask"]

_STATES = {
    "complete": "completed",
    "reply": "completed",
    "reject": "rejected",
    "fail": "failed",
    "ask": "input-required",
    "need_auth": "auth-required",
    "wait": "working",
    "join": "working",
}
_STATES_AFTER_A_STOP = {
    "canceled": "canceled",
    "timeout": "failed",
    "shutdown": "working",
    "lost": "working",
}


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all tests, as in a real agent process. Async tests can block on it too."""
    loop = asyncio.new_event_loop()
    threading.Thread(
        target=run_through_exits, args=(loop, loop.create_future()), daemon=True
    ).start()
    return loop


class LocalTask:
    """One task, in memory. Each method runs one turn, and returns the task.

    An exception in the agent is raised in the test. It stands for a crash: `retry()` goes on.
    `messages` and `tasks` are the earlier work that the agent can read. `files` is as in `run`.
    `memory` is the context's, and tasks that are given one dict share it. `agents` are those that
    can be spawned, by name. `replaces` and `started_version` are what the turn gives.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        owner: str = "tester",
        messages: Iterable[Message] = (),
        tasks: Iterable[Task] = (),
        files: FileMode = "pieces",
        memory: dict[str, Any] | None = None,
        agents: Mapping[str, Agent] | None = None,
        replaces: str | None = None,
        started_version: str | None = None,
    ) -> None:
        check_file_mode(files)
        self.id = str(uuid.uuid4())
        self.state = "submitted"
        """Such as `input-required` or `completed`."""
        self.said = ""
        """The text of the last ending: a question, a reply or last words."""
        self.notes: list[str] = []
        """The text of each progress report."""
        self.artifacts: dict[str, Artifact] = {}
        self.history: list[Message] = []
        self.usage: dict[str, dict[str, float]] = {}
        """By model, the sums of `input_tokens`, `output_tokens` and `cost`."""
        self.checkpoint: Any = None
        self.wait_seconds: float | None = None
        """Set if the last turn ended with `wait`."""
        self.retry_after: float | None = None
        """Set if the last attempt ended with `fail(retry=True, after=...)`."""
        self.joining = False
        """Whether the last turn ended with `join`."""
        self.memory = {} if memory is None else memory
        """What has been committed to the context's memory."""
        self._agents = agents or {}
        self._replaces = replaces
        self._started_version = started_version
        self._inbox = LocalInbox()
        self._family = LocalFamily(self._make_child)
        self._last_words: list[Part] = []
        self._agent = agent
        self._file_mode = files
        self._fixed = {"taskId": self.id, "contextId": str(uuid.uuid4()), "owner": owner}
        self._earlier_messages = list(messages)
        self._earlier_tasks = list(tasks)
        self._unfinished: _LocalTurn | None = None
        self._running: _LocalAttempt | None = None

    @property
    def output(self) -> str:
        """The text of all the artifacts."""
        return "".join(map(text_of, self.artifacts.values()))

    @property
    def schema(self) -> Any:
        """The JSON Schema of the question that the task is paused on, or None."""
        return schema_in(self._last_words) if self.state == "input-required" else None

    @property
    def children(self) -> "dict[str, LocalTask]":
        """The tasks that it has spawned, by key."""
        return {member.key: member.task for member in self._family.members}

    def send(self, content: Content, *more: Content) -> "LocalTask":
        """Start the task, or answer its pause. Data that does not fit `schema` leaves it paused."""
        self._require(self.state in ("submitted", *PAUSED), "a message")
        parts = to_parts((content, *more))
        self._say("ROLE_USER", parts)
        if problem := misfit(self.schema, parts):
            self.said = problem
            return self
        return self._start("start" if self.state == "submitted" else "answer")

    def steer(self, content: Content, *more: Content) -> "LocalTask":
        """Send a message for `turn.receive`: before `send`, or from a fake that the agent calls.

        If the task is in a wait or a join, the message gets a turn now.
        """
        self._require(self.state in ("submitted", "working"), "a steering message")
        self._inbox.unread.append(_message("ROLE_USER", to_parts((content, *more))))
        return self._give_a_turn() if self.joining or self.wait_seconds is not None else self

    def authorize(self, credential: str) -> "LocalTask":
        """Answer `need_auth`."""
        self._require(self.state == "auth-required", "a credential")
        return self._start("authorized", credential=credential)

    def wake(self) -> "LocalTask":
        """Let the time of a `wait` pass. After a `join`, let the children take their turns."""
        if self.joining:
            if not self._try_to_join():
                self._require(self.wait_seconds is not None, "children that can get any further")
                self._start("children")
            return self
        self._require(self.wait_seconds is not None, "a timer")
        return self._start("timer")

    def retry(self) -> "LocalTask":
        """After an exception, `fail(retry=True)` or a shutdown, run the turn again."""
        self._require(self._unfinished is not None, "a retry")
        assert self._unfinished
        return self._attempt(self._unfinished)

    def stop(self, reason: StopReason = "canceled") -> None:
        """Stop the running turn. Call it from a fake that the agent calls, or another thread."""
        if reason not in _STATES_AFTER_A_STOP:
            raise ValueError(f"The reason is one of {', '.join(_STATES_AFTER_A_STOP)}.")
        if not (running := self._running):
            raise RuntimeError(f"The task is {self.state}, and has no running turn to stop.")
        running.stop(reason)

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise RuntimeError(f"The task is {self.state}, and is not waiting for {what}.")

    def _say(self, role: str, parts: list[Part]) -> None:
        self.history.append(_message(role, parts))

    def _hear(self, messages: list[Message]) -> None:
        self.history.extend(message for message in messages if message not in self.history)

    def _give_a_turn(self) -> "LocalTask":
        message = self._inbox.unread.pop(0)
        self._hear([message])
        return self._start("message", message)

    def _make_child(self, agent: str) -> "LocalTask":
        if agent not in self._agents:
            raise ServerError(f"No agent is named {agent!r}. Give it to LocalTask in `agents`.")
        return LocalTask(self._agents[agent], owner=self._fixed["owner"], agents=self._agents)

    def _try_to_join(self) -> bool:
        if is_over := self._family.run():
            self._start("children")
        return is_over

    def _dismiss(self) -> None:
        if self.state not in ENDED:
            self.state, self.joining, self.wait_seconds = "canceled", False, None
            self._unfinished = None
            self._family.cancel_all()

    def _as_task(self) -> Task:
        status: Status = {"state": "TASK_STATE_" + self.state.upper().replace("-", "_")}
        if self._last_words:
            status["message"] = _message("ROLE_AGENT", self._last_words)
        artifacts = list(self.artifacts.values())
        return {"id": self.id, "status": status, "artifacts": artifacts, "history": self.history}

    def _start(self, reason: str, message: Message | None = None, **extra: str) -> "LocalTask":
        message = message or [said for said in self.history if said["role"] == "ROLE_USER"][-1]
        given = {
            **self._fixed,
            **extra,
            "reason": reason,
            "idempotencyKey": str(uuid.uuid4()),
            "message": message,
            "history": self.history[: self.history.index(message)],
            "replaces": self._replaces,
            "startedVersion": self._started_version,
        }
        self.state, self.said, self.wait_seconds, self.joining = "working", "", None, False
        self._last_words = []
        return self._attempt(_LocalTurn(self, given))

    def _attempt(self, turn: "_LocalTurn") -> "LocalTask":
        self._unfinished, self.retry_after = turn, None
        given = turn.begin_attempt()
        attempt = self._running = _LocalAttempt(turn)
        try:
            with _files_on_disk(given) if self._file_mode == "paths" else contextlib.nullcontext():
                running = asyncio.run_coroutine_threadsafe(attempt.run(self._agent, given), _loop())
                ending = round_trip(running.result())
        finally:
            self._running = None
        if attempt.stop_reason:
            self._stopped(turn, attempt.stop_reason)
        else:
            self._end(turn, ending)
        if self.state in ENDED:
            self._family.cancel_all()
        return self

    def _stopped(self, turn: "_LocalTurn", reason: StopReason) -> None:
        self.state = _STATES_AFTER_A_STOP[reason]
        if self.state != "working":
            self._unfinished = None
        elif reason == "shutdown":
            turn.given["attempt"] -= 1

    def _end(self, turn: "_LocalTurn", ending: Line) -> None:
        parts = ending.get("parts", [])
        self.said = text_of({"role": "ROLE_AGENT", "parts": parts})
        if ending.get("retry"):
            self.retry_after = ending.get("after")
            return
        self._unfinished = None
        self.state = _STATES[ending["type"]]
        self._inbox.end_turn()
        if self.state != "failed":
            turn.memory.commit()
        if is_orderly := self.state not in ("failed", "rejected"):
            turn.output.take_back()
        if "checkpoint" in ending:
            self.checkpoint = unpack(ending["checkpoint"], ending.get("types"), CHECKPOINT)
        if is_orderly and self._inbox.unread:
            self._give_a_turn()
            return
        self.wait_seconds, self.joining = ending.get("seconds"), ending["type"] == "join"
        self._last_words = with_schema(parts, ending.get("schema"))
        if parts:
            self._say("ROLE_AGENT", self._last_words)


def _message(role: str, parts: list[Part]) -> Message:
    return {"messageId": str(uuid.uuid4()), "role": role, "parts": parts}


@contextlib.contextmanager
def _files_on_disk(given: Line) -> Iterator[None]:
    """Gives each `raw` part of a `turn` line a `path` instead, which lasts through the block."""
    with tempfile.TemporaryDirectory(prefix="taskkeep-") as folder:
        for number, part in enumerate(given_parts(given)):
            if "raw" in part:
                path = Path(folder, str(number))
                path.write_bytes(base64.b64decode(part.pop("raw")))
                part["path"] = str(path)
        yield


class _LocalTurn:
    """Stands in for the server through the attempts of one turn."""

    def __init__(self, task: LocalTask, given: Line) -> None:
        self._task = task
        self.given = {**given, "attempt": 0, "resumed": False}
        self.output = LocalOutput(task.artifacts)
        self.memory = LocalMemory(task.memory)
        # Reports outside any step since the checkpoint: by any attempt, and by this one.
        self._counted: Counter[str] = Counter()
        self._made: Counter[str] = Counter()

    def begin_attempt(self) -> Line:
        self.given["attempt"] += 1
        self.output.begin_attempt()
        self._made.clear()
        self.memory = LocalMemory(self._task.memory)
        self._task._inbox.begin_attempt()
        self.given["children"] = self._task._family.begin_attempt()
        value, types = pack(self._task.checkpoint, CHECKPOINT)
        saved = {"checkpoint": value, "checkpointTypes": types, "steps": self.output.finished}
        given: Line = round_trip({**self.given, **saved})
        return given

    def apply(self, line: Line) -> None:
        task, output = self._task, self.output
        if line["type"] == "status":
            task.notes.append(text_of({"role": "ROLE_AGENT", "parts": line["parts"]}))
        elif line["type"] == "artifact":
            output.write(line, line.get("steps", []))
        elif line["type"] == "write":
            token = {"artifactId": "output", "name": "output", "parts": [{"text": line["text"]}]}
            chunk = {"artifact": token, "written": True, "append": True, "lastChunk": False}
            output.write(chunk, line.get("steps", []))
        elif line["type"] == "step_start":
            output.start(line["name"], line.get("steps", []))
        elif line["type"] == "step":
            output.finish(line["name"], {"value": line["value"], "types": line.get("types")})
        elif line["type"] == "step_failed":
            output.fail(line["name"])
        elif line["type"] == "usage":
            self._report(line)
        elif line["type"] == "checkpoint":
            self._counted -= self._made
            self._made.clear()
            output.checkpoint()
            task.checkpoint = unpack(line["state"], line.get("types"), CHECKPOINT)
            self.given["resumed"] = True
            self.memory.commit()
            task._inbox.checkpoint()
        elif line["type"] in ("remember", "forget"):
            self.memory.change(line)
        elif line["type"] == "received":
            task._inbox.take()
        elif line["type"] == "answer":
            task._family.answer(line, self.given["idempotencyKey"])
        elif line["type"] == "cancel_child":
            task._family.cancel(line["child"])

    def _report(self, line: Line) -> None:
        if "steps" not in line:
            report = repr(line)
            self._made[report] += 1
            if self._made[report] <= self._counted[report]:
                return
            self._counted[report] += 1
        sums = self._task.usage.setdefault(line["model"], {})
        added = {"input_tokens": "inputTokens", "output_tokens": "outputTokens", "cost": "cost"}
        for name, field in added.items():
            sums[name] = round(sums.get(name, 0) + line[field], 9)

    async def result(self, line: Line) -> Any:
        if line["type"] == "spawn":
            return self._task._family.spawn(line, self.given["idempotencyKey"])
        if line["type"] == "receive":
            return await self._receive(line["seconds"])
        return self._read(line) if line["type"] == "read" else None

    async def _receive(self, seconds: float) -> list[Message]:
        deadline = time.monotonic() + seconds
        # `steer` may be called from any thread.
        while (messages := self._task._inbox.offer(time.monotonic() < deadline)) is None:
            await asyncio.sleep(0.001)
        self._task._hear(messages)
        return messages

    def _read(self, line: Line) -> Any:
        tasks, earlier = self._task._earlier_tasks, self._task._earlier_messages
        if "memory" in line:
            return self.memory.read(line["memory"], line["last"])
        if "task" in line:
            children = [member.task._as_task() for member in self._task._family.members]
            return next((task for task in tasks + children if task["id"] == line["task"]), None)
        own = [said for said in self._task.history if said is not self.given["message"]]
        if line["last"] is not None:
            # The task itself is one of them, and a request with its reply another.
            others = line["last"] - 1
            tasks, earlier = (tasks[-others:], earlier[-2 * others :]) if others > 0 else ([], [])
        return {"messages": earlier + own, "tasks": tasks}


class _LocalAttempt:
    """The link of one attempt. What the attempt leaves running cannot reach the next."""

    def __init__(self, turn: _LocalTurn) -> None:
        self.stop_reason: StopReason | None = None
        self._turn = turn
        self._task: asyncio.Task[Any] | None = None

    async def run(self, agent: Agent, given: Line) -> Line:
        self._task = asyncio.current_task()
        try:
            return await take_turn(agent, is_async(agent), given, self)
        except asyncio.CancelledError:
            if not self.stop_reason:
                raise
            return {"type": "stopped"}
        finally:
            self._task = None

    def stop(self, reason: StopReason) -> None:
        if not self.stop_reason:
            self.stop_reason = reason
            _loop().call_soon_threadsafe(lambda: self._task and self._task.cancel())

    def require_running(self) -> None:
        if self.stop_reason:
            raise asyncio.CancelledError
        if not self._task:
            raise RuntimeError("This turn has ended. Await all of its work before returning.")

    def send(self, line: Line) -> None:
        self.require_running()
        self._turn.apply(round_trip(line))

    async def drain(self) -> None:
        await asyncio.sleep(0)

    async def request(self, line: Line) -> Any:
        self.send(line)
        await self.drain()
        return round_trip(await self._turn.result(round_trip(line)))
