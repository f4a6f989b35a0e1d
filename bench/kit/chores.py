"""The rows on what else users call, which only taskkeep runs."""

import os
import statistics
import subprocess
import time
from functools import partial

from . import Fault, Json, calls, load, model, rpc, stub
from .jobs import median_time
from .process import PATIENCE, wait_for
from .trial import Trial

WEBHOOKS, TIMERS, SECONDS_TO_SET_TIMERS = 1000, 10_000, 6


def adapter(trial: Trial) -> Json:
    """Runs with and without the adapter take turns, in one process."""
    times: dict[str, list[float]] = {"bare": [], "durable": []}
    with trial.running() as process, rpc.Client(process.url) as client:
        for _ in range(3 + 5 * trial.seconds):
            for text, found in times.items():
                if (said := rpc.text_of(client.send(text))) != "".join(model.WORDS):
                    raise Fault(f"the agent said {said!r}")
                found.append(client.seconds / model.CALLS)
    bare, durable = (statistics.median(found[3:]) for found in times.values())
    return {"value": durable - bare, "bare": bare}


def webhooks(trial: Trial) -> Json:
    with stub.webhook() as (url, endings), trial.running() as process:
        call = calls.begin("hello", taskPushNotificationConfig={"url": url})
        delays = []
        for _ in range(51):
            began = time.perf_counter()
            with rpc.Client(process.url) as client:
                hook = {"taskPushNotificationConfig": {"url": url}}
                client.call("SendMessage", message=rpc.message("hello"), configuration=hook)
            wait_for(lambda: endings, process)
            delays.append(endings.pop() - began)
        began = time.perf_counter()
        load.repeat(process.url, [call], load.CONNECTIONS, PATIENCE, WEBHOOKS).faultless()
        wait_for(lambda: len(endings) >= WEBHOOKS, process)
    return {"value": statistics.median(delays), "rate": WEBHOOKS / (endings[WEBHOOKS - 1] - began)}


def commands(trial: Trial) -> Json:
    env = {"PATH": os.environ["PATH"], "HOME": str(trial.folder)}

    def command(shows: str, *words: str) -> None:
        program = trial.binaries / "taskkeep"
        ran = subprocess.run([program, *words], env=env, capture_output=True, text=True)
        if ran.returncode or shows not in ran.stdout:
            raise Fault(f"`taskkeep {words[0]}` gave {(ran.stdout + ran.stderr)[-300:]}")

    with trial.running() as process:
        runs = {
            "value": ("hello", "send", process.url, "hello"),
            "get": ("hello", "get", "last"),
            "list": ("completed", "list", process.url),
            "chunks": (f"{9999:020}", "send", process.url, "chunks 10000"),
        }
        seconds = trial.seconds / 8
        return {key: median_time(seconds, partial(command, *run)) for key, run in runs.items()}


def asks(trial: Trial) -> Json:
    """No reply holds the history, whose size would grow with the turns."""
    with trial.running() as process, rpc.Client(process.url) as client:

        def turns(count: int) -> float:
            task, seconds = client.send("ask", rpc.PAUSED)["id"], 0.0
            for _ in range(count):
                answer = rpc.message("ask", taskId=task)
                got = client.call("SendMessage", message=answer, configuration={"historyLength": 0})
                rpc.expect_state(got["task"], rpc.PAUSED)
                seconds += client.seconds
            return seconds

        few, many = statistics.median(turns(100) for _ in range(3)), turns(1000)
    return {"value": many, "growth": many / few}


def timers(trial: Trial) -> Json:
    with trial.running() as process, rpc.Client(process.url) as client:

        def count(state: str) -> int:
            return int(client.call("ListTasks", status=state, pageSize=1).get("totalSize", 0))

        due = time.time() + SECONDS_TO_SET_TIMERS
        wake = calls.begin(f"wake {due}")
        load.repeat(process.url, [wake], load.CONNECTIONS, PATIENCE, TIMERS).faultless()
        # It queues behind the turns that set the timers.
        client.echo()
        if time.time() > due:
            raise Fault(f"setting {TIMERS:,} timers took over {SECONDS_TO_SET_TIMERS} s")
        time.sleep(due - time.time())
        others: list[float] = []
        while not others or count(rpc.COMPLETED) < TIMERS + 1 + len(others):
            if time.time() > due + PATIENCE:
                raise Fault(f"the timers had not all fired after {PATIENCE} s")
            client.echo()
            others.append(client.seconds)
            time.sleep(0.02)
        return {"value": max(others), "all": time.time() - due}
