"""A JSON-RPC client that reads first and parses afterwards, so that it times the server alone."""

import http.client
import io
import json
import socket
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast
from urllib.parse import urlsplit

from . import Fault, Json
from .process import PATIENCE

COMPLETED = "TASK_STATE_COMPLETED"
WORKING = "TASK_STATE_WORKING"
PAUSED = "TASK_STATE_INPUT_REQUIRED"
VERSION = {"A2A-Version": "1.0"}
_JSON = {"Content-Type": "application/json"}


class Unavailable(Fault):
    """The server asked for the request again later."""


class TooSlow(Fault):
    """The time limit passed first."""


def message(text: str, **fields: object) -> Json:
    parts = [{"text": text}]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


def text_of(task: Json) -> str:
    artifacts = task.get("artifacts", [])
    return "".join(part["text"] for artifact in artifacts for part in artifact["parts"])


def expect_state(task: Json, state: str) -> Json:
    if task.get("status", {}).get("state") != state:
        raise Fault(f"expected a task in {state}, and got {str(task)[:300]}")
    return task


def envelope(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def result_of(reply: bytes) -> Json:
    try:
        result: Json = json.loads(reply)["result"]
    except (ValueError, KeyError) as error:
        raise Fault(f"the server answered {reply[:300].decode(errors='replace')}") from error
    return result


class Client:
    """One kept-alive connection. `seconds` is how long its latest call took."""

    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
        self.seconds = 0.0

    def post(self, path: str, value: object) -> bytes:
        body = json.dumps(value).encode()
        began = time.perf_counter()
        try:
            self._connection.request("POST", path, body, _JSON | VERSION)
            response = self._connection.getresponse()
            reply = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Fault(f"POST {path} got no reply: {error!r}") from error
        self.seconds = time.perf_counter() - began
        if response.status >= 300:
            fault = Unavailable if response.status == 503 else Fault
            raise fault(f"the server answered {response.status}: {reply[:300]!r}")
        return reply

    def call(self, method: str, **params: object) -> Json:
        return result_of(self.post("/", envelope(method, params)))

    def job(self, path: str, text: str) -> None:
        """An engine's job, which must give `text` back."""
        if (reply := self.post(path, text)) != json.dumps(text).encode():
            raise Fault(f"expected {text!r}, and got {reply[:300]!r}")

    def send(self, text: str, state: str = COMPLETED, **fields: object) -> Json:
        """A blocking send, which must end in `state`."""
        result = self.call("SendMessage", message=message(text, **fields))
        return expect_state(result.get("task", result), state)

    def work(self, text: str, **fields: object) -> Json:
        """Checks in full that the agent gives `text` back as one artifact."""
        task = self.send(text, COMPLETED, **fields)
        if len(task.get("artifacts", [])) != 1 or text_of(task) != text:
            raise Fault(f"expected one artifact that says {text}, and got {task}")
        return task

    def echo(self) -> Json:
        return self.work(str(uuid.uuid4()))

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_error: object) -> None:
        self._connection.close()


def posting(url: str, path: str, value: object, headers: Mapping[str, str]) -> bytes:
    """A whole HTTP request."""
    body = json.dumps(value, separators=(",", ":")).encode()
    headers = {**_JSON, **headers, "Host": urlsplit(url).netloc, "Content-Length": str(len(body))}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body


def request(url: str, method: str, **params: object) -> bytes:
    """A whole call, after whose reply the server closes the connection."""
    return posting(url, "/", envelope(method, params), {**VERSION, "Connection": "close"})


def connect(url: str) -> socket.socket:
    address = urlsplit(url)
    connection = socket.create_connection((address.hostname, address.port or 80), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


@dataclass
class Exchange:
    """A reply as it came off the socket."""

    seconds: float
    blocks: list[bytes]

    def makefile(self, _mode: str) -> io.BytesIO:
        return io.BytesIO(b"".join(self.blocks))

    def body(self) -> bytes:
        response = http.client.HTTPResponse(cast(socket.socket, self))
        try:
            response.begin()
            return response.read()
        except http.client.HTTPException as error:
            raise Fault(f"the reply broke off: {error!r}") from error


def exchange(url: str, whole_request: bytes, limit: float = PATIENCE) -> Exchange:
    """Times a request from its first byte to the last byte of its reply."""
    blocks: list[bytes] = []
    buffer = memoryview(bytearray(1 << 20))
    with connect(url) as connection:
        began = last = time.perf_counter()
        try:
            connection.sendall(whole_request)
            while True:
                connection.settimeout(max(began + limit - last, 0.001))
                if not (size := connection.recv_into(buffer)):
                    return Exchange(last - began, blocks)
                last = time.perf_counter()
                if last - began > limit:
                    raise TimeoutError
                blocks.append(bytes(buffer[:size]))
        except TimeoutError as error:
            raise TooSlow(f"over {limit:g} s") from error
        except OSError as error:
            raise Fault(f"the reply broke off: {error!r}") from error


def chunks_request(url: str, count: int) -> bytes:
    return request(url, "SendStreamingMessage", message=message(f"chunks {count}"))


def check_chunks(url: str, reply: Exchange, count: int) -> None:
    """Every chunk must be an event of its own, in order, and the stored task must hold them."""
    expected = [f"{chunk:020}" for chunk in range(count)]
    lines = reply.body().splitlines()
    events = [result_of(line[len(b"data:") :]) for line in lines if line.startswith(b"data:")]
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    if [text_of({"artifacts": [update["artifact"]]}) for update in updates] != expected:
        raise Fault(f"{len(updates):,} of {count:,} chunks came, or they came out of order")
    expect_state(events[-1].get("statusUpdate") or events[-1].get("task", {}), COMPLETED)
    with Client(url) as client:
        if text_of(client.call("GetTask", id=updates[0]["taskId"])) != "".join(expected):
            raise Fault("the stored task lacks chunks that were streamed")


def stream_chunks(url: str, count: int, limit: float = PATIENCE) -> float:
    """The seconds that a checked stream of `count` chunks takes."""
    reply = exchange(url, chunks_request(url, count), limit)
    check_chunks(url, reply, count)
    return reply.seconds
