"""Messages, artifacts and their parts, as A2A 1.0 spells them in JSON."""

import base64
import json
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any, TypedDict, cast


class Part(TypedDict, total=False):
    """One piece of content. It has exactly one of `text`, `raw`, `url` and `data`."""

    text: str
    raw: str
    path: str
    """With `files="paths"`, a part that the turn is given has this in place of `raw`."""
    url: str
    data: Any
    filename: str
    mediaType: str
    metadata: dict[str, Any]


class Message(TypedDict, total=False):
    """One thing that the client (`ROLE_USER`) or the agent (`ROLE_AGENT`) said."""

    messageId: str
    contextId: str
    taskId: str
    role: str
    parts: list[Part]
    metadata: dict[str, Any]
    extensions: list[str]
    referenceTaskIds: list[str]


class Artifact(TypedDict, total=False):
    """One output of a task."""

    artifactId: str
    name: str
    description: str
    parts: list[Part]
    metadata: dict[str, Any]
    extensions: list[str]


class Status(TypedDict, total=False):
    """A task's state, such as `TASK_STATE_COMPLETED`, and what the agent said about it."""

    state: str
    message: Message
    timestamp: str


class Task(TypedDict, total=False):
    """A unit of work, and its record."""

    id: str
    contextId: str
    status: Status
    artifacts: list[Artifact]
    history: list[Message]
    metadata: dict[str, Any]


Content = str | Part


def data(value: Any) -> Part:
    """A part that holds any JSON value."""
    return {"data": value}


def file(content: bytes, name: str, media_type: str = "application/octet-stream") -> Part:
    """A part that holds a file."""
    return {"raw": base64.b64encode(content).decode(), "filename": name, "mediaType": media_type}


def link(url: str, name: str = "", media_type: str = "") -> Part:
    """A part that says where a file is."""
    return {"url": url, "filename": name, "mediaType": media_type}


def text_of(holder: Message | Artifact) -> str:
    """The text of a message, a line for each part, or of an artifact, its chunks joined."""
    separator = "" if "artifactId" in holder else "\n"
    return separator.join([part["text"] for part in holder["parts"] if "text" in part])


_KINDS = frozenset({"text", "raw", "url", "data"})


def to_parts(contents: Iterable[Content], own_paths: Container[str] = ()) -> list[Part]:
    """Reads only `own_paths`. A part may come from a client's data, and name any file."""
    parts: list[Part] = []
    for content in contents:
        if isinstance(content, str):
            parts.append({"text": content})
        elif isinstance(content, dict) and len(_KINDS.intersection(content)) == 1:
            parts.append(content)
        elif isinstance(content, dict) and content.get("path") in own_paths:
            raw = base64.b64encode(Path(content["path"]).read_bytes()).decode()
            part = {**content, "raw": raw}
            del part["path"]
            parts.append(cast(Part, part))
        else:
            raise TypeError(
                f"Content is a str or a part, but got {type(content).__name__}. "
                "Make a part with taskkeep.data(), file() or link()."
            )
    return parts


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def encode(value: Any) -> bytes:
    """Raises on what JSON cannot hold, so that the server never gets a broken line."""
    text = _ENCODER.encode(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return well_formed(text).encode()


def well_formed(text: str) -> str:
    """With U+FFFD for each half of a surrogate pair that stands alone, since it has no UTF-8."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def round_trip(value: Any) -> Any:
    """What is left of `value` after a trip to the server and back."""
    return json.loads(encode(value))
