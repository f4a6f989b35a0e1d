"""Asks the client about the tool calls that need approval, and reads the answer."""

import json
from dataclasses import dataclass
from typing import Any

from ._turn import Turn

Question = tuple[str, dict[str, Any] | None]
"""The words, and the schema of an answer."""

DECLINED = "The user declined this call."


@dataclass(frozen=True)
class Verdict:
    approved: bool
    why_not: str
    """For the model, if the call is declined."""


def describe(tool: str, arguments: Any) -> str:
    return f"{tool}({json.dumps(arguments, ensure_ascii=False)})"


def question(calls: list[str]) -> Question:
    """The words and the schema that ask about calls from `describe`."""
    fields = dict(zip(_fields(len(calls)), calls, strict=True))
    schema = {
        "type": "object",
        "properties": {
            name: {"type": "boolean", "title": f"Approve {call}"} for name, call in fields.items()
        },
        "required": list(fields),
    }
    return f"Approve {' and '.join(calls)}? Answer yes or no.", schema


def verdicts(turn: Turn, count: int) -> list[Verdict]:
    """One for each call. A message that came before the question approves nothing."""
    words = turn.text.strip()
    said, why_not = plain(words), DECLINED
    if words and said != "no":
        why_not = f"The user did not approve this call, and said: {words}"
    if turn.reason != "answer":
        approved = [False] * count
    elif turn.data is None:
        approved = [said == "yes"] * count
    else:
        given = turn.data if isinstance(turn.data, dict) and said != "no" else {}
        approved = [given.get(name) is True for name in _fields(count)]
    return [Verdict(each, why_not) for each in approved]


def plain(words: str) -> str:
    return words.strip().lower().rstrip(".!")


def _fields(count: int) -> list[str]:
    return ["approve"] if count == 1 else [f"approve_{n + 1}" for n in range(count)]
