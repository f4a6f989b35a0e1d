"""The request that a load repeats, in each binding, and the marks of a good reply to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from . import Json, rpc

NEW_ID = "@" * 36
"""The load puts a new UUID here in each request."""


@dataclass(frozen=True)
class Call:
    body: object
    marks: Sequence[str] = (rpc.COMPLETED, '"artifactId"')
    path: str = "/"
    headers: Mapping[str, str] = field(default_factory=lambda: rpc.VERSION)


def send(text: str, state: str = rpc.COMPLETED, **fields: object) -> Call:
    body = rpc.envelope("SendMessage", {"message": rpc.message(text, messageId=NEW_ID, **fields)})
    return Call(body) if state == rpc.COMPLETED else Call(body, [state])


def begin(text: str, **configuration: object) -> Call:
    """A send that does not wait."""
    params = {
        "message": rpc.message(text, messageId=NEW_ID),
        "configuration": {"returnImmediately": True, **configuration},
    }
    return Call(rpc.envelope("SendMessage", params), ['"task"'])


def get(task: str) -> Call:
    return Call(rpc.envelope("GetTask", {"id": task}))


def rest(text: str) -> Call:
    return Call({"message": rpc.message(text, messageId=NEW_ID)}, path="/message:send")


def old(text: str) -> Call:
    """A2A 0.3."""
    parts = [{"kind": "text", "text": text}]
    message = {"kind": "message", "messageId": NEW_ID, "role": "user", "parts": parts}
    body = rpc.envelope("message/send", {"message": message, "configuration": {"blocking": True}})
    return Call(body, ['"completed"', '"artifactId"'], headers={})


def mcp(text: str) -> Call:
    revision = "2026-07-28"
    meta: Json = {
        "protocolVersion": revision,
        "clientCapabilities": {},
        "clientInfo": {"name": "bench", "version": "1"},
    }
    params = {
        "name": "bench",
        "arguments": {"message": text, "message_id": NEW_ID},
        "_meta": {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()},
    }
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": revision,
        "Mcp-Method": "tools/call",
        "Mcp-Name": "bench",
    }
    return Call(rpc.envelope("tools/call", params), ['"completed"', text], "/mcp", headers)


def job(text: str) -> Call:
    """An engine's job, which gives its request back once it is done."""
    return Call(text, [f'"{text}"'], "/job/run", {})
