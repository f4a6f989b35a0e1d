"""The checks on a store that has grown: a million finished tasks, and a million paused ones."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from . import Fault, Json, load, page, rpc
from .cli import progress
from .figure import Figure, Setting, against, memory
from .process import Process

MANY, FEW = 1_000_000, 10_000
PAGE_SIZE = 50
ROUNDS, PAGES, STARTS = 3, 101, 9


@dataclass
class _Listing:
    params: Json
    least: int
    """How many tasks match. wrk may have left a few more."""

    def seconds(self, client: rpc.Client) -> float:
        found = client.call("ListTasks", pageSize=PAGE_SIZE, **self.params)
        total, tasks = found.get("totalSize", 0), found.get("tasks", [])
        exact = self.least <= total <= self.least + 2 * load.CONNECTIONS
        if not exact or len(tasks) != min(total, PAGE_SIZE):
            raise Fault(f"ListTasks {self.params} gave {len(tasks)} of {total}, for {self.least}")
        return client.seconds


def _populate(server: Process, count: int) -> dict[str, _Listing]:
    """Stores about `count` tasks. Those that the narrow filters match are the oldest."""
    progress(f"  storing {count:,} tasks")
    with rpc.Client(server.url) as client:
        small, large = client.echo()["contextId"], client.echo()["contextId"]
        for _ in range(PAGE_SIZE - 1):
            client.send("hello", contextId=small)
        for _ in range(PAGE_SIZE):
            client.send("ask", rpc.PAUSED)
    in_large = 1 + load.fill(server.url, max(count // 100, 1), context=large).faultless().good
    rest = load.fill(server.url, max(count - in_large - 2 * PAGE_SIZE, 1)).faultless().good
    completed = PAGE_SIZE + in_large + rest
    return {
        "unfiltered": _Listing({}, completed + PAGE_SIZE),
        "by the state of nearly all": _Listing({"status": rpc.COMPLETED}, completed),
        f"by the state of {PAGE_SIZE}": _Listing({"status": rpc.PAUSED}, PAGE_SIZE),
        f"by a context of {PAGE_SIZE}": _Listing({"contextId": small}, PAGE_SIZE),
        "by a context of 1 in 100": _Listing({"contextId": large}, in_large),
    }


def stored(setting: Setting) -> Iterator[Figure]:
    many, few = setting.scaled(MANY), setting.scaled(FEW)
    with setting.start("many") as full:
        with setting.start("few") as small:
            in_full, in_small = _populate(full, many), _populate(small, few)
            with rpc.Client(full.url) as to_full, rpc.Client(small.url) as to_small:
                for name in in_full:
                    slow, quick = [], []
                    for _ in range(PAGES):
                        slow.append(in_full[name].seconds(to_full))
                        quick.append(in_small[name].seconds(to_small))
                    work = f"ListTasks {name}: {many:,} tasks against {few:,}"
                    yield against(work, slow, quick, page.duration, at_most=3)

        def rate(server: Process) -> float:
            return load.send(server.url, load.CONNECTIONS, setting.scaled(5)).faultless().rate

        when_full, when_empty = [], []
        for number in range(ROUNDS):
            with setting.start(f"empty-{number}") as empty:
                load.fill(empty.url, setting.scaled(1000)).faultless()
                when_empty.append(rate(empty))
            when_full.append(rate(full))
    work = f"Tasks a second: {many:,} stored against none"
    yield against(work, when_full, when_empty, page.number, at_least=0.7)


def _start_up(setting: Setting, store: str, task: str) -> float:
    """From the process's start to its first reply from the store."""
    with setting.start(store) as server, rpc.Client(server.url) as client:
        client.call("GetTask", id=task)
        seconds = time.perf_counter() - server.began
        server.stop()
    return seconds


def paused(setting: Setting) -> Iterator[Figure]:
    many, some = setting.scaled(MANY), setting.scaled(50_000)
    limit = 100 * 2**20
    with setting.start("empty") as empty, rpc.Client(empty.url) as client:
        lone = client.echo()["id"]
        yield memory("Memory with no paused task", empty.resident_bytes())
        empty.stop()
    with setting.start("paused") as server:
        progress(f"  pausing {many:,} tasks")
        with rpc.Client(server.url) as client:
            oldest = [client.send("ask", rpc.PAUSED)["id"] for _ in range(STARTS)]
        load.fill(server.url, some, paused=True).faultless()
        yield memory(f"Memory after pausing {some:,} tasks", server.resident_bytes())
        load.fill(server.url, many - some, paused=True).faultless()
        yield memory(f"Memory after pausing {many:,} tasks", server.resident_bytes(), under=limit)
        yield memory("Peak memory while pausing them", server.resident_bytes(peak=True))
    # The server was killed, so this start has its write-ahead log to recover.
    after_kill = _start_up(setting, "paused", oldest[0])
    slow, quick = [], []
    for _ in range(STARTS):
        slow.append(_start_up(setting, "paused", oldest[0]))
        quick.append(_start_up(setting, "empty", lone))
    work = f"Start-up: {many:,} paused against none"
    yield against(work, slow, quick, page.duration, at_most=2)
    yield against("The same, once, after `kill -9` under load", [after_kill], quick, page.duration)
    with setting.start("paused") as server, rpc.Client(server.url) as client:
        _Listing({"status": rpc.PAUSED}, many + STARTS).seconds(client)
        old, new = [], []
        for task in oldest:
            client.send("yes", taskId=client.send("ask", rpc.PAUSED)["id"])
            new.append(client.seconds)
            client.send("yes", taskId=task)
            old.append(client.seconds)
        yield against("Answering the oldest against the newest", old, new, page.duration)
        yield memory("Memory after that restart", server.resident_bytes(), under=limit)
