"""The rows that time one piece of work at a time, on taskkeep and on the engines."""

import statistics
import time
import uuid
from collections.abc import Callable
from functools import partial

from . import Fault, Json, rpc
from .process import wait_for
from .trial import Trial


def median_time(seconds: float, work: Callable[[], object]) -> float:
    """Of as many runs as start in that time. One more comes first, untimed."""
    work()
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def pause(trial: Trial) -> Json:
    with trial.running() as process, rpc.Client(process.url) as client:

        def on_an_engine() -> None:
            path = f"/pause/{uuid.uuid4()}"
            client.job(f"{path}/ask", "Go on?")
            client.job(f"{path}/answer", "yes")

        def on_taskkeep() -> None:
            client.work("yes", taskId=client.send("ask", rpc.PAUSED)["id"])

        once = on_an_engine if trial.server.engine else on_taskkeep
        return {"value": median_time(trial.seconds / 2, once)}


def fan(trial: Trial, children: int) -> Json:
    text = f"fan {children}"
    with trial.running() as process, rpc.Client(process.url) as client:
        work = partial(client.job, "/job/run") if trial.server.engine else client.work
        return {"value": median_time(trial.seconds / 2, lambda: work(text))}


def restart(trial: Trial) -> Json:
    """A job of two steps is killed in the second. Each step notes its start in a file."""
    file = trial.folder / "marks"
    file.touch()

    def marks() -> list[str]:
        return file.read_text().split()

    with trial.running() as process, rpc.Client(process.url) as client:
        if trial.server.engine:
            client.post("/job/run/send", f"hold {file}")
        else:
            now = {"returnImmediately": True}
            client.call("SendMessage", message=rpc.message(f"hold {file}"), configuration=now)
        wait_for(lambda: "second" in marks(), process)
    began = time.time()
    with trial.running() as process:
        wait_for(lambda: len(marks()) >= 6, process)
    if marks()[:6:2] != ["first", "second", "second"] or float(marks()[5]) < began:
        raise Fault(f"the steps that ran were {marks()[::2]}")
    return {"value": float(marks()[5]) - began}
