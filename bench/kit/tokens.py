"""Many tasks that each stream slowly, as a model does. A token's text is the time of its making."""

import re
import select
import socket
import statistics
import time
from contextlib import ExitStack

from . import Fault, Json, rpc
from .process import PATIENCE
from .trial import Trial

GAP_MILLISECONDS = 20
RAMP_SECONDS = 0.5
_TICKS, _WRAP = 10_000, 65536
_TOKENS = re.compile(rb'"text":"((?:[0-9a-f]{4})+)"')

Blocks = list[tuple[float, bytes]]
"""What came on one connection, with the time of each read."""


def streams(trial: Trial, count: int) -> Json:
    each = (trial.seconds + 1) * 1000 // GAP_MILLISECONDS
    # The making of the store is no cost of the tokens.
    with trial.running() as process, rpc.Client(process.url) as client:
        client.echo()
        process.stop()
    with trial.running() as process:
        began = time.time()
        replies = _read(process.url, count, each)
        spent, written = process.processor_seconds(), process.stop()
    delays = steady_delays([timed(blocks, began, each) for blocks in replies])
    return {
        "tried": count,
        "value": statistics.quantiles(delays, n=100)[-1],
        "median": statistics.median(delays),
        "bytes": written / (count * each),
        "processor": spent / (count * each),
    }


def _read(url: str, count: int, each: int) -> list[Blocks]:
    """Only copies bytes, so that it takes as little from the server as it can."""
    text = f"tokens {each} {GAP_MILLISECONDS}"
    open_: dict[int, tuple[socket.socket, Blocks]] = {}
    replies: list[Blocks] = []
    with ExitStack() as stack, select.epoll() as poll:
        # Connected beforehand: a process waits for the kernel whenever its table of files grows.
        unused = [stack.enter_context(rpc.connect(url)) for _ in range(count)]
        began = now = time.time()
        while open_ or len(replies) < count:
            if now > began + PATIENCE:
                raise Fault(f"{len(open_)} streams had not ended after {PATIENCE} s")
            while len(replies) < min(count * (now - began) / RAMP_SECONDS, count):
                connection = unused.pop()
                request = rpc.request(url, "SendStreamingMessage", message=rpc.message(text))
                connection.sendall(request)
                connection.setblocking(False)
                poll.register(connection, select.EPOLLIN)
                replies.append([])
                open_[connection.fileno()] = connection, replies[-1]
            ready, now = poll.poll(0.001), time.time()
            for number, _ in ready:
                connection, blocks = open_[number]
                if block := connection.recv(1 << 16):
                    blocks.append((now, block))
                else:
                    poll.unregister(number)
                    del open_[number]
    return replies


def timed(blocks: Blocks, began: float, count: int) -> list[tuple[float, float]]:
    """When each token of a stream was made, and when it came."""
    # After its ending a stream repeats the whole text.
    whole, ending, _ = b"".join(block for _, block in blocks).partition(rpc.COMPLETED.encode())
    reads, came, read = iter(blocks), began, 0
    made, tokens = int(began * _TICKS), []
    for found in _TOKENS.finditer(whole):
        while read < found.end():
            came, block = next(reads)
            read += len(block)
        for at in range(0, len(found[1]), 4):
            made += (int(found[1][at : at + 4], 16) - made) % _WRAP
            tokens.append((made / _TICKS, came))
    if len(tokens) != count or not ending:
        raise Fault(f"{len(tokens)} of {count} tokens came, and then {whole[-200:]!r}")
    if tokens[-1][0] > came:
        raise Fault("a stream's tokens came out of order")
    return tokens


def steady_delays(streams: list[list[tuple[float, float]]]) -> list[float]:
    """Those of the tokens that were made while every stream ran."""
    start, end = max(each[0][0] for each in streams), min(each[-1][0] for each in streams)
    if start >= end:
        raise Fault("a stream had ended before the last one began")
    return [came - made for each in streams for made, came in each if start <= made <= end]
