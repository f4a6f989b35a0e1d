"""A scripted model that speaks OpenAI's chat completions, and the shop that the tools call."""

import itertools
import json
import re
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE

_STREAM = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
TOKENS = {"input": 10, "output": 3}
"""What each call reports."""
_USAGE = {
    "prompt_tokens": TOKENS["input"],
    "completion_tokens": TOKENS["output"],
    "total_tokens": 13,
}


def script(messages):
    """The name of this call, its text, and its tool calls."""
    asked = max(n for n, each in enumerate(messages) if each["role"] == "user")
    request = json.dumps(messages[asked]["content"])
    results = [str(each["content"]) for each in messages[asked:] if each["role"] == "tool"]
    if "Refund both" in request and not results:
        return "both", "", [("refund", {"order": 7}), ("refund", {"order": 8})]
    if "Refund order 7" in request and not results:
        return "plan", "Let me look.", [("order", {"number": 7}), ("policy", {})]
    if "Refund order 7" in request and len(results) == 2:
        return "decide", "", [("refund", {"order": 7})]
    if "Hand over" in request and len(results) < 2:
        tool = ("refund", {"order": 7}) if results else ("transfer_to_cashier", {})
        return f"call {tool[0]}", "", [tool]
    if (call := re.search(r'Call (\w+) (\w+)=([^"]+)', request)) and not results:
        return f"call {call[1]}", "", [(call[1], {call[2]: call[3]})]
    if "As JSON" in request:
        return "json", '{"total": 12}', []
    if results:
        return "report", f"Result: {results[-1]}", []
    known = [str(each["content"]) for each in messages if each["role"] == "tool"]
    return "recall", f"I know: {known[-1] if known else 'nothing'}", []


class Shop(ThreadingHTTPServer):
    """`traps` has, by the name of a call, what happens the first time that it is made."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ids = itertools.count()
        self.reset()

    def reset(self):
        self.calls, self.prompts, self.keys, self.traps = [], [], [], {}
        self.between_steps = lambda step: None
        self.look_ups = {"order": threading.Event(), "policy": threading.Event()}

    def handle_error(self, request, address):
        """The tests kill the other end."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.close_connection = True
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.startswith("/tool/"):
            self.tool(self.path.removeprefix("/tool/"), body)
        elif self.path == "/stored":
            self.server.between_steps(body["step"])
            self.reply(200, {})
        elif self.path.endswith("/responses"):
            self.model(body | {"messages": list(map(_as_chat, body["input"]))})
        else:
            self.model(body)

    def tool(self, name, body):
        shop = self.server
        shop.calls.append(name)
        if name in shop.look_ups:
            # Neither ends before both have begun, so a run that takes them in turn fails.
            shop.look_ups[name].set()
            assert all(each.wait(PATIENCE) for each in shop.look_ups.values())
        else:
            shop.keys.append(body["key"])
        if not (trap := shop.traps.pop(name, None)) or not trap(self):
            self.reply(200, body)

    def model(self, body):
        name, words, tools = script(body["messages"])
        self.server.calls.append(name)
        self.server.prompts.append(body["messages"])
        self.trap = self.server.traps.pop(name, None)
        if isinstance(self.trap, tuple):
            return self.reply(self.trap[0], {"error": {"message": "Not so."}}, self.trap[1])
        calls = [
            {
                "index": index,
                "id": f"call_{next(self.server.ids)}",
                "type": "function",
                "function": {"name": tool, "arguments": json.dumps(arguments)},
            }
            for index, (tool, arguments) in enumerate(tools)
        ]
        reason = "tool_calls" if calls else "stop"
        if "input" in body:
            return self.response(words, calls)
        if body.get("stream"):
            return self.stream(words, calls, reason)
        said = {"role": "assistant", "content": words, "tool_calls": calls}
        self.reply(
            200, _completion("", {"message": said, "finish_reason": reason}) | {"usage": _USAGE}
        )

    def stream(self, words, calls, reason):
        self.head(200, _STREAM)
        self.delta({"role": "assistant", "content": words[:4]})
        if self.trap and self.trap(self):
            return
        self.delta({"content": words[4:]})
        for call in calls:
            self.delta({"tool_calls": [call]})
        self.delta({}, reason)
        self.event(_completion(".chunk", {}) | {"choices": [], "usage": _USAGE})
        self.chunk(b"data: [DONE]\n\n")
        self.chunk(b"")

    def response(self, words, calls):
        """The same as a stream of OpenAI's Responses API."""
        self.head(200, _STREAM)
        place = {"item_id": "m", "output_index": 0, "content_index": 0}
        if words:
            self.event({"type": "response.output_text.delta", "delta": words, **place})
        if self.trap and self.trap(self):
            return
        content = [{"type": "output_text", "text": words, "annotations": []}]
        said = {"type": "message", "id": "m", "role": "assistant", "content": content}
        output = [said | {"status": "completed"}] if words else []
        output += [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in calls]
        for index, item in enumerate(output):
            if item["type"] == "function_call":
                added = {"output_index": index, "item": item | {"id": item["call_id"]}}
                self.event({"type": "response.output_item.added", **added})
        response = {"id": "r", "object": "response", "status": "completed", "output": output}
        response["usage"] = {f"{side}_tokens": count for side, count in TOKENS.items()} | {
            "total_tokens": 13,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        self.event({"type": "response.completed", "response": response})
        self.chunk(b"")

    def is_closed_by_the_caller(self):
        return bool(select.select([self.connection], [], [], PATIENCE)[0])

    def delta(self, delta, reason=None):
        self.event(_completion(".chunk", {"delta": delta, "finish_reason": reason}))

    def event(self, event):
        self.chunk(f"data: {json.dumps(event)}\n\n".encode())

    def chunk(self, content):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))

    def reply(self, status, body, headers=None):
        content = json.dumps(body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(content)}
        self.head(status, usual | (headers or {}))
        self.wfile.write(content)

    def head(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *args):
        pass


def _as_chat(item):
    if item.get("type") == "function_call_output":
        return {"role": "tool", "content": item["output"]}
    return {"role": "assistant"} | item


def _completion(suffix, choice):
    usual = {"id": "c", "object": f"chat.completion{suffix}", "created": 1, "model": "scripted"}
    return usual | {"choices": [{"index": 0, **choice}]}
