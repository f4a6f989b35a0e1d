"""Keeps a framework's conversation in the context's memory.

An exchange is a request and all that follows it, over any pauses, up to the answer. Memory holds
one list of entries, each of an exchange: its request, each finished tool call, and at last its
messages in the framework's own form. The list only grows, so tasks side by side lose nothing.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ._files import File
from ._link import ServerError
from ._prompts import prompt_of, words_of
from ._turn import Turn


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As JSON."""
    result: str


@dataclass
class Exchange:
    request: str = ""
    tools: list[ToolCall] = field(default_factory=list)
    messages: list[Any] | None = None
    """None if it never got its answer."""
    refused: bool = False


class Chat:
    def __init__(self, turn: Turn, key: str, entries: list[dict[str, Any]]) -> None:
        self._turn, self._key = turn, key
        state = turn.checkpoint or {}
        # Under steering, a task can take another turn after it has answered.
        if not state or any(e["of"] == state["of"] and "messages" in e for e in entries):
            state = {"of": turn.idempotency_key, "seen": len(entries), "spoke": bool(state)}
        self.state: dict[str, Any] = state
        """The task's checkpoint."""
        self.earlier = _exchanges(entries[: state["seen"]])
        """The same in every attempt, whatever other tasks have added since."""
        self._noted = {e["note"] for e in entries if e["of"] == state["of"]}
        if state.get("turn") != turn.idempotency_key:
            state.update(turn=turn.idempotency_key, heard=[])
        self._heard_before = list(state["heard"])

    async def note_request(self, request: str) -> None:
        await self._commit("request", request=request)

    async def hear(self) -> list[list[str | File]]:
        """The messages that steer the task, the same at the same call in every attempt.

        The server repeats only the calls since the checkpoint, and a retry here starts at the top.
        """
        if self._heard_before:
            return list(map(prompt_of, self._heard_before.pop(0)))
        self.state["heard"].append(messages := await self._turn.receive())
        prompts = list(map(prompt_of, messages))
        for message, prompt in zip(messages, prompts, strict=True):
            await self._commit(f"heard {message['messageId']}", more=words_of(prompt))
        return prompts

    async def note_tool(self, call: ToolCall) -> None:
        note = f"{self._turn.idempotency_key} {call.id} {call.name} {call.arguments}"
        await self._commit(note, tool=[call.name, call.arguments, call.result])

    async def note_refusal(self) -> None:
        await self._commit("refused", refused=True)

    def note_answer(self, messages: list[Any]) -> None:
        """It is committed with the turn's ending."""
        self._append("answer", messages=messages)

    async def _commit(self, note: str, **entry: Any) -> None:
        if note not in self._noted:
            self._append(note, **entry)
            # Refused while a model is streaming. The next checkpoint then takes the entry along.
            with suppress(ServerError):
                await self._turn.save(self.state)

    def _append(self, note: str, **entry: Any) -> None:
        self._noted.add(note)
        self._turn.memory.append(self._key, {"of": self.state["of"], "note": note, **entry})


def _exchanges(entries: list[dict[str, Any]]) -> list[Exchange]:
    found: dict[str, Exchange] = {}
    for place, entry in enumerate(entries):
        exchange = found.setdefault(entry["of"], Exchange())
        exchange.request = entry.get("request", exchange.request)
        if "more" in entry:
            exchange.request += f"\n{entry['more']}"
        exchange.messages = entry.get("messages", exchange.messages)
        exchange.refused |= "refused" in entry
        if "tool" in entry:
            exchange.tools.append(ToolCall(f"earlier_{place}", *entry["tool"]))
    for exchange in found.values():
        # What the model refused once, it would refuse in every later prompt.
        if exchange.refused:
            exchange.request = "(A request that failed.)"
    return [each for each in found.values() if each.tools or not each.refused]
