"""The rows that load a server as hard as it allows: sends, reads, and one fast stream."""

import statistics
import time

from . import Fault, Json, calls, load, rpc
from .process import PATIENCE
from .trial import Trial

# Under a2a-protocol-server's default of 10,000 tasks in memory, past which it drops the oldest.
TASKS_TO_GET = 5000
SECONDS_TO_MAKE_THEM = 2
MOST_STREAMS = 7


def sends(trial: Trial, clients: int, text: str = "hello") -> Json:
    server = trial.server
    with trial.running() as process:
        _echo(trial, process.url)
        # Such an engine's runs end in waves, seconds apart, so it is timed for whole waves.
        in_waves = server.engine and server.slow and clients > 1
        first = server.send(process.url, 1 if in_waves else clients, server.warm_up_seconds, text)
        _echo(trial, process.url, text if server.engine else "")
        if in_waves:
            waves = 1 + int(first.rate * trial.seconds * 4 / clients)
            run = load.repeat(process.url, [calls.job(text)], clients, PATIENCE, waves * clients)
        else:
            # Requests under way at the end are not counted, which would cost a slow server most.
            slow = clients > 1 and first.rate < 15 * clients
            run = server.send(process.url, clients, trial.seconds * (2 if slow else 1), text)
    return {**_sample(run, first), "fresh": first.rate}


def gets(trial: Trial) -> Json:
    with trial.running() as process:
        url = process.url
        made = load.fill(url, TASKS_TO_GET, seconds=SECONDS_TO_MAKE_THEM, ids=TASKS_TO_GET)
        if not made.ids:
            raise Fault(f"no task completed in {SECONDS_TO_MAKE_THEM} s")
        _echo(trial, url)
        reads = [calls.get(task) for task in made.ids]
        first = load.repeat(url, reads, load.CONNECTIONS, trial.server.warm_up_seconds)
        run = load.repeat(url, reads, load.CONNECTIONS, trial.seconds)
    return {**_sample(run, first, made), "ids": len(made.ids)}


def chunks(trial: Trial, count: int) -> Json:
    trial.chunks = count
    times: list[float] = []
    faults: list[str] = []
    with trial.running() as process:
        _echo(trial, process.url)
        until = time.monotonic() + trial.seconds / 2
        while not (times or faults) or (
            time.monotonic() < until and len(times) + len(faults) < MOST_STREAMS
        ):
            try:
                times.append(rpc.stream_chunks(process.url, count, trial.stream_limit))
            except rpc.TooSlow:
                return {"tried": 1, "bad": 0, "over": trial.stream_limit}
            except Fault as fault:
                faults.append(str(fault))
    return {
        "tried": len(times) + len(faults),
        "bad": len(faults),
        **({"value": statistics.median(times)} if times else {}),
        **({"fault": faults[0]} if faults else {}),
    }


def _echo(trial: Trial, url: str, job: str = "") -> None:
    """Checks one reply in full. It also queues behind the requests that a load has left."""
    with rpc.Client(url) as client:
        if trial.server.engine:
            client.job("/job/run", job or "hello")
        else:
            client.echo()


def _sample(run: load.Load, *earlier: load.Load) -> Json:
    loads = [*earlier, run]
    faults = [each.first_bad for each in loads if each.bad]
    return {
        "tried": sum(each.good + each.bad for each in loads),
        "bad": sum(each.bad for each in loads),
        **({"value": run.rate} if run.good else {}),
        **({"p99": run.p99_seconds} if run.p99_seconds else {}),
        **({"fault": faults[0]} if faults else {}),
    }
