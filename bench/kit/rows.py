"""The kinds of work that the servers are compared on. Each gives one round's sample."""

import statistics
import time
from dataclasses import dataclass

from . import Fault, Json, load, rpc

# Under a2a-protocol-server's default of 10,000 tasks in memory, past which it drops the oldest.
TASKS_TO_GET = 5000
SECONDS_TO_MAKE_THEM = 3
MOST_STREAMS = 7


@dataclass(frozen=True)
class Timing:
    seconds: int
    warm_up_seconds: int
    stream_limit: int


@dataclass(frozen=True)
class Row:
    label: str
    connections: int = 1
    chunks: int = 0
    reads: bool = False

    def measure(self, url: str, timing: Timing) -> Json:
        """A sample has a `value` (a rate, or seconds), unless nothing that was tried worked."""
        with rpc.Client(url) as client:
            client.echo()
        if self.chunks:
            return self._streams(url, timing)
        return self._gets(url, timing) if self.reads else self._sends(url, timing)

    def _sends(self, url: str, timing: Timing) -> Json:
        first = load.send(url, self.connections, timing.warm_up_seconds)
        _drain(url)
        # Requests under way at the end are not counted, which would cost a slow server most.
        slow = self.connections > 1 and first.rate < 15 * self.connections
        run = load.send(url, self.connections, timing.seconds * (2 if slow else 1))
        return {**_sample(run, first), "fresh": first.rate}

    def _gets(self, url: str, timing: Timing) -> Json:
        made = load.fill(url, TASKS_TO_GET, seconds=SECONDS_TO_MAKE_THEM, ids=TASKS_TO_GET)
        if not made.ids:
            raise Fault(f"no task completed in {SECONDS_TO_MAKE_THEM} s")
        _drain(url)
        first = load.get(url, made.ids, self.connections, timing.warm_up_seconds)
        run = load.get(url, made.ids, self.connections, timing.seconds)
        return {**_sample(run, first, made), "ids": len(made.ids)}

    def _streams(self, url: str, timing: Timing) -> Json:
        times: list[float] = []
        faults: list[str] = []
        until = time.monotonic() + timing.seconds / 3
        while not (times or faults) or (
            time.monotonic() < until and len(times) + len(faults) < MOST_STREAMS
        ):
            try:
                times.append(rpc.stream_chunks(url, self.chunks, timing.stream_limit))
            except rpc.TooSlow:
                return {"tried": 1, "bad": 0, "over": timing.stream_limit}
            except Fault as fault:
                faults.append(str(fault))
        return {
            "tried": len(times) + len(faults),
            "bad": len(faults),
            **({"value": statistics.median(times)} if times else {}),
            **({"fault": faults[0]} if faults else {}),
        }


def _drain(url: str) -> None:
    """Lets the requests that wrk left behind finish, by queueing one behind them."""
    with rpc.Client(url) as client:
        client.echo()


def _sample(run: load.Load, *earlier: load.Load) -> Json:
    loads = [*earlier, run]
    faults = [each.first_bad for each in loads if each.bad]
    return {
        "tried": sum(each.good + each.bad for each in loads),
        "bad": sum(each.bad for each in loads),
        **({"value": run.rate, "p99": run.p99_seconds} if run.good else {}),
        **({"fault": faults[0]} if faults else {}),
    }


ROWS = {
    "send-1": Row("Tasks a second, 1 connection"),
    "send-64": Row("Tasks a second, 64 connections", connections=64),
    "get": Row("GetTask a second, 64 connections", connections=64, reads=True),
    "chunks-1k": Row("Time for 1,000 chunks", chunks=1000),
    "chunks-10k": Row("Time for 10,000 chunks", chunks=10_000),
}
