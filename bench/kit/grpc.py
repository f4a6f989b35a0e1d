"""A gRPC load, which wrk cannot make. No other tool here gives each call a new message id."""

import random
import statistics
import struct
import time
from urllib.parse import urlsplit

from . import Fault, rpc
from .load import Load

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_FRAME = struct.Struct(">IBI")
_LARGEST_WINDOW = 2**31 - 1 - 65535
_COMPLETED = b"\x08\x03"


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def _find(message: bytes, number: int) -> bytes:
    """A field of a message that has only strings and messages."""
    at = 0
    while at < len(message):
        tag, size, shift = message[at], 0, 0
        while True:
            at += 1
            size |= (message[at] & 127) << shift
            shift += 7
            if message[at] < 128:
                break
        at += 1 + size
        if tag >> 3 == number:
            return message[at - size : at]
    return b""


def is_done(reply: bytes) -> bool:
    """Whether a SendMessageResponse has a completed task with an artifact."""
    task = _find(reply[5:], 1)
    return _find(task, 3).startswith(_COMPLETED) and bool(_find(task, 4))


def _head(url: str) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": urlsplit(url).netloc,
        ":path": "/lf.a2a.v1.A2AService/SendMessage",
        "content-type": "application/grpc",
        "te": "trailers",
        "a2a-version": "1.0",
    }
    return "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in headers.items()).encode()


def _call(head: bytes, stream: int, text: bytes) -> bytes:
    id_, from_user = b"%036x" % random.getrandbits(144), b"\x20\x01"
    request = _field(2, _field(1, id_) + from_user + _field(5, _field(1, text)))
    data = _frame(_DATA, _END_STREAM, stream, struct.pack(">BI", 0, len(request)) + request)
    return _frame(_HEADERS, _END_HEADERS, stream, head) + data


def send(url: str, at_once: int, seconds: int, text: str) -> Load:
    """Blocking sends, which share one connection as a gRPC client's do."""
    head, stream, unread = _head(url), 1, b""
    calls: dict[int, tuple[float, bytearray]] = {}
    times: list[float] = []
    faults: list[bytes] = []
    out = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", _frame(_SETTINGS, 0, 0)]
    out.append(_frame(_WINDOW, 0, 0, struct.pack(">I", _LARGEST_WINDOW)))
    with rpc.connect(url) as connection:
        began = now = time.perf_counter()
        while now < began + seconds:
            while len(calls) < at_once:
                calls[stream] = now, bytearray()
                out.append(_call(head, stream, text.encode()))
                stream += 2
            connection.sendall(b"".join(out))
            if not (block := connection.recv(1 << 16)):
                raise Fault("the server closed the gRPC connection")
            now, unread, out, at = time.perf_counter(), unread + block, [], 0
            while len(unread) >= at + _FRAME.size:
                first, flags, of = _FRAME.unpack_from(unread, at)
                kind, end = first & 255, at + _FRAME.size + (first >> 8)
                if end > len(unread):
                    break
                payload, at = unread[at + _FRAME.size : end], end
                if kind == _DATA:
                    calls[of][1].extend(payload)
                elif kind in (_SETTINGS, _PING) and not flags & _ACK:
                    out.append(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
                elif kind in (_RESET, _GO_AWAY):
                    raise Fault(f"the server gave up on a gRPC call: {payload!r}")
                elif kind == _HEADERS and flags & _END_STREAM:
                    sent, reply = calls.pop(of)
                    if is_done(bytes(reply)):
                        times.append(now - sent)
                    else:
                        faults.append(bytes(reply))
            unread = unread[at:]
    p99 = statistics.quantiles(times, n=100)[-1] if len(times) > 1 else 0
    first_bad = repr(faults[0][:300]) if faults else ""
    return Load(len(times), len(faults), first_bad, now - began, p99, [])
