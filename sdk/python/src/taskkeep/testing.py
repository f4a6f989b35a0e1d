"""Unit-test an agent with no server.

task = LocalTask(agent).send("a kite")
assert (task.state, task.said) == ("input-required", "Who is it for?")
assert task.send("the team").output == "A kite for the team."
"""

import asyncio
import copy
import functools
import json
import threading
import uuid
from collections.abc import Iterable
from typing import Any

from ._content import Artifact, Content, Message, Part, Task, encode, text_of, to_parts
from ._sync import Agent, is_async, take_turn
from ._turn import Line

__all__ = ["LocalTask"]

_STATES = {
    "complete": "completed",
    "reply": "completed",
    "reject": "rejected",
    "fail": "failed",
    "ask": "input-required",
    "need_auth": "auth-required",
    "wait": "working",
}


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all tests, as in a real agent process. Async tests can block on it too."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class LocalTask:
    """One task, in memory. Each method runs one turn, and returns the task.

    An exception in the agent is raised in the test. It stands for a crash: `retry()` goes on.
    `messages` and `tasks` are the earlier work that the agent can read.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        owner: str = "tester",
        messages: Iterable[Message] = (),
        tasks: Iterable[Task] = (),
    ) -> None:
        self.id = str(uuid.uuid4())
        self.state = "submitted"
        """Such as `input-required` or `completed`."""
        self.said = ""
        """The text of the last ending: a question, a reply or last words."""
        self.notes: list[str] = []
        """The text of each progress report."""
        self.artifacts: dict[str, Artifact] = {}
        self.history: list[Message] = []
        self.checkpoint: Any = None
        self.wait_seconds: float | None = None
        """Set if the last turn ended with `wait`."""
        self._agent = agent
        self._fixed = {"taskId": self.id, "contextId": str(uuid.uuid4()), "owner": owner}
        self._earlier_messages = list(messages)
        self._earlier_tasks = list(tasks)
        self._unfinished: _LocalTurn | None = None

    @property
    def output(self) -> str:
        """The text of all the artifacts."""
        return "".join(map(text_of, self.artifacts.values()))

    def send(self, content: Content, *more: Content) -> "LocalTask":
        """Start the task, or answer its pause."""
        self._require(self.state in ("submitted", "input-required", "auth-required"), "a message")
        self._say("ROLE_USER", to_parts((content, *more)))
        return self._start("start" if self.state == "submitted" else "answer")

    def authorize(self, credential: str) -> "LocalTask":
        """Answer `need_auth`."""
        self._require(self.state == "auth-required", "a credential")
        return self._start("authorized", credential=credential)

    def wake(self) -> "LocalTask":
        """Let the time of a `wait` pass."""
        self._require(self.wait_seconds is not None, "a timer")
        return self._start("timer")

    def retry(self) -> "LocalTask":
        """After an exception or `fail(retry=True)`, run the turn again from its checkpoint."""
        self._require(self._unfinished is not None, "a retry")
        assert self._unfinished
        return self._attempt(self._unfinished)

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise RuntimeError(f"The task is {self.state}, and is not waiting for {what}.")

    def _say(self, role: str, parts: list[Part]) -> None:
        self.history.append({"messageId": str(uuid.uuid4()), "role": role, "parts": parts})

    def _start(self, reason: str, **extra: str) -> "LocalTask":
        latest = max(at for at, said in enumerate(self.history) if said["role"] == "ROLE_USER")
        given = {
            **self._fixed,
            **extra,
            "reason": reason,
            "idempotencyKey": str(uuid.uuid4()),
            "message": self.history[latest],
            "history": self.history[:latest],
        }
        self.state, self.said, self.wait_seconds = "working", "", None
        return self._attempt(_LocalTurn(self, given))

    def _attempt(self, turn: "_LocalTurn") -> "LocalTask":
        self._unfinished = turn
        call = take_turn(self._agent, is_async(self._agent), turn.begin_attempt(), turn)
        ending = _over_the_wire(asyncio.run_coroutine_threadsafe(call, _loop()).result())
        parts = ending.get("parts", [])
        self.said = text_of({"role": "ROLE_AGENT", "parts": parts})
        if not ending.get("retry"):
            self._unfinished = None
            self.state = _STATES[ending["type"]]
            self.checkpoint = ending.get("checkpoint", self.checkpoint)
            self.wait_seconds = ending.get("seconds")
            if parts:
                self._say("ROLE_AGENT", parts)
        return self


class _LocalTurn:
    """Stands in for the server through the attempts of one turn."""

    def __init__(self, task: LocalTask, given: Line) -> None:
        self._task = task
        self._given = {**given, "attempt": 0, "resumed": False, "steps": {}}
        self._artifacts_at_checkpoint = copy.deepcopy(task.artifacts)
        self._steps_of_attempt: list[Line] = []

    def begin_attempt(self) -> Line:
        self._given["attempt"] += 1
        self._steps_of_attempt = []
        self._task.artifacts = copy.deepcopy(self._artifacts_at_checkpoint)
        given: Line = _over_the_wire({**self._given, "checkpoint": self._task.checkpoint})
        return given

    def send(self, line: Line) -> None:
        task, line = self._task, _over_the_wire(line)
        if line["type"] == "status":
            task.notes.append(text_of({"role": "ROLE_AGENT", "parts": line["parts"]}))
        elif line["type"] == "artifact":
            chunk = line["artifact"]
            if line["append"] and (whole := task.artifacts.get(chunk["artifactId"])):
                whole["parts"] += chunk["parts"]
                if "metadata" in chunk:
                    whole.setdefault("metadata", {}).update(chunk["metadata"])
            else:
                task.artifacts[chunk["artifactId"]] = chunk
        elif line["type"] == "step":
            step = {"value": line["value"], "chunks": line.get("chunks", [])}
            self._given["steps"][line["name"]] = step
            self._steps_of_attempt.append(step)
        elif line["type"] == "checkpoint":
            task.checkpoint, self._given["resumed"] = line["state"], True
            self._artifacts_at_checkpoint = copy.deepcopy(task.artifacts)
            for step in self._steps_of_attempt:
                step["chunks"] = []

    async def drain(self) -> None:
        await asyncio.sleep(0)

    async def request(self, line: Line) -> Any:
        if line["type"] != "read":
            return self.send(line)
        tasks = self._task._earlier_tasks
        if "task" in line:
            return _over_the_wire(next((t for t in tasks if t["id"] == line["task"]), None))
        own = [said for said in self._task.history if said is not self._given["message"]]
        return _over_the_wire({"messages": self._task._earlier_messages + own, "tasks": tasks})


def _over_the_wire(value: Any) -> Any:
    return json.loads(encode(value))
