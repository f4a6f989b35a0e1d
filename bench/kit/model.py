"""A model that answers at once, in OpenAI's chat completions: four tool calls, and then a text."""

import json
from contextlib import AbstractContextManager

from . import Json, stub

CALLS = 5
WORDS = ["word "] * 20


def _event(delta: Json, reason: str | None = None) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "instant"}
    return f"data: {json.dumps(chunk | {'choices': choices})}\n\n".encode()


def _answer(request: Json) -> bytes:
    done = sum(message["role"] == "tool" for message in request["messages"])
    if done < CALLS - 1:
        function = {"name": "look_up", "arguments": json.dumps({"number": done})}
        call = {"index": 0, "id": f"call_{done}", "type": "function", "function": function}
        events = [_event({"role": "assistant", "tool_calls": [call]}), _event({}, "tool_calls")]
    else:
        events = [_event({"role": "assistant", "content": word}) for word in WORDS]
        events.append(_event({}, "stop"))
    return b"".join(events) + b"data: [DONE]\n\n"


def serving() -> AbstractContextManager[str]:
    return stub.serving(_answer, "text/event-stream")
