"""The checks on large work under way: long streams, many streams, and a large file."""

import base64
import os
import resource
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import Fault, load, page, rpc
from .figure import Figure, Setting, against, memory
from .process import PATIENCE, Process, bench_server, python_server

ROUNDS = 5
# A task that waits for more than this share of a large send has been stalled by it.
STALL = 0.1


@contextmanager
def other_tasks(url: str, store_may_be_away: bool = False) -> Iterator[list[float]]:
    """Sends small tasks, one after another, during the block. Gives the time of each.

    With `store_may_be_away`, one that gets a 503 is tried again, and its time runs on.
    """
    times: list[float] = []
    over = threading.Event()

    def keep_sending(client: rpc.Client) -> None:
        lost = 0.0
        while lost or not (times and over.is_set()):
            try:
                client.echo()
            except rpc.Unavailable:
                lost += client.seconds
                if not store_may_be_away or lost > PATIENCE:
                    raise
            else:
                times.append(lost + client.seconds)
                lost = 0

    with rpc.Client(url) as client, ThreadPoolExecutor(1) as pool:
        client.echo()
        sending = pool.submit(keep_sending, client)
        try:
            yield times
        finally:
            over.set()
        sending.result()


def _bystanders(during: str, busy: list[list[float]], idle: list[list[float]]) -> Iterator[Figure]:
    """Each argument has a list of times for each round. A stall shows in the slowest alone."""
    for name, pick in (("median", lambda times: sorted(times)[len(times) // 2]), ("slowest", max)):
        work = f"Other tasks, {name}: during {during} against an idle server"
        yield against(work, list(map(pick, busy)), list(map(pick, idle)), page.duration)


def _idle(url: str, seconds: float) -> list[float]:
    with other_tasks(url) as times:
        time.sleep(seconds)
    return times


def chunks(setting: Setting) -> Iterator[Figure]:
    counts = [setting.scaled(count) for count in (1000, 10_000, 100_000)]
    seconds: dict[int, list[float]] = {count: [] for count in counts}
    written: dict[int, list[float]] = {count: [] for count in counts}

    def life(store: str, count: int) -> tuple[float, int]:
        """The bytes run to the shutdown, so that they include the last checkpoint."""
        with setting.start(store) as server:
            rpc.stream_chunks(server.url, 10)
            return rpc.stream_chunks(server.url, count) if count else 0, server.stop()

    for number in range(ROUNDS):
        _, fixed = life(f"none-{number}", 0)
        for count in counts:
            took, wrote = life(f"{count}-{number}", count)
            seconds[count].append(took)
            written[count].append(wrote - fixed)
    for small, large in (counts[:2], counts[1:]):
        work = f"{large:,} chunks against {small:,}"
        yield against(f"Time: {work}", seconds[large], seconds[small], page.duration, at_most=12)
        yield against(
            f"Bytes written: {work}", written[large], written[small], page.size, at_most=12
        )
    busy, idle = [], []
    with setting.start("shared") as server:
        for _ in range(ROUNDS):
            with other_tasks(server.url) as times:
                reply = rpc.exchange(server.url, rpc.chunks_request(server.url, counts[-1]))
            rpc.check_chunks(server.url, reply, counts[-1])
            busy.append(times)
            idle.append(_idle(server.url, reply.seconds))
    yield from _bystanders(f"{counts[-1]:,} chunks", busy, idle)


def _await_text(connection: socket.socket, text: str) -> None:
    seen = b""
    while text.encode() not in seen:
        if not (block := connection.recv(65536)):
            raise Fault(f"a stream ended before {text}: {seen[-300:].decode(errors='replace')}")
        seen += block


def streams(setting: Setting) -> Iterator[Figure]:
    count = setting.scaled(10_000)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < count + 100:
        raise Fault(f"{count:,} streams need more open files. Raise `ulimit -Hn`.")
    with setting.start("streams") as server:
        tasks = load.fill(server.url, count, paused=True, ids=count).faultless().ids
        server.stop()
    # A fresh process, which has no freed memory to hide the streams in.
    with setting.start("streams") as server, ExitStack() as stack:
        idle = [_idle(server.url, 0.2 / setting.shrink) for _ in range(ROUNDS)]
        before = server.resident_bytes()
        connections = []
        for task in tasks:
            connections.append(stack.enter_context(rpc.connect(server.url)))
            connections[-1].sendall(rpc.request(server.url, "SubscribeToTask", id=task))
            _await_text(connections[-1], rpc.PAUSED)
        each = (server.resident_bytes() - before) / count
        busy = [_idle(server.url, 0.2 / setting.shrink) for _ in range(ROUNDS)]
        # Only streams that are still open and still deliver may count.
        with rpc.Client(server.url) as client:
            for task, connection in zip(tasks, connections, strict=True):
                client.send("yes", taskId=task)
                _await_text(connection, rpc.COMPLETED)
    yield memory(f"Memory for each of {count:,} idle streams", each, under=40 * 2**10)
    yield from _bystanders(f"{count:,} idle streams", busy, idle)


def file(setting: Setting) -> Iterator[Figure]:
    size = setting.scaled(20_000_000)
    content = base64.b64encode(os.urandom(size)).decode()
    parts = [{"text": "hello"}, {"raw": content, "mediaType": "application/octet-stream"}]
    cases: list[tuple[str, Callable[[Path, Path], Process], bool]] = [
        ("in a new task", bench_server, False),
        ("in an answer", bench_server, True),
        ("to a Python agent", python_server, False),
    ]
    for where, start, answers in cases:
        label = f"a file of {size / 1e6:g} MB {where}"
        busy, idle, uploads = [], [], []
        with start(setting.binaries, setting.folder / where.replace(" ", "-")) as server:
            for _ in range(ROUNDS):
                times, seconds = _upload(server.url, parts, answers)
                uploads.append(seconds)
                busy.append(times)
                idle.append(_idle(server.url, seconds))
        yield from _bystanders(label, busy, idle)
        work = f"The slowest other task against the send of {label}"
        # A shrunken send is so short that any pause of the machine would count as a stall.
        at_most = STALL if setting.shrink == 1 else None
        yield against(work, list(map(max, busy)), uploads, page.duration, at_most=at_most)


def _upload(url: str, parts: list[dict[str, str]], answers: bool) -> tuple[list[float], float]:
    """The times of other tasks during one send of `parts`, and the time of that send."""
    message = rpc.message("", parts=parts)
    with rpc.Client(url) as client:
        if answers:
            message["taskId"] = client.call("SendMessage", message=rpc.message("ask"))["task"]["id"]
        request = rpc.request(url, "SendMessage", message=message)
        with other_tasks(url) as times:
            reply = rpc.exchange(url, request)
        task = rpc.expect_state(rpc.result_of(reply.body())["task"], rpc.COMPLETED)
        if client.call("GetTask", id=task["id"])["history"][-1]["parts"] != parts:
            raise Fault("the stored file differs from the one that was sent")
    return times, reply.seconds
