"""The checks on children, a context's memory, and steering."""

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import ROOT, Fault, Json, page, rpc
from .cli import progress
from .figure import Figure, Setting, against, memory
from .process import PATIENCE, Process, configured_server

SENDERS, SAMPLES = 8, 41


def _start(setting: Setting, name: str) -> Process:
    command = json.dumps([sys.executable, str(ROOT / "bench/team_agent.py")])
    config = f'[[agent]]\nname = "team"\nprotocol = "jsonl"\ncommand = {command}'
    return configured_server(setting.binaries, setting.folder / name, config)


def _begin(client: rpc.Client, text: str, **fields: object) -> Json:
    configuration = {"returnImmediately": True, "historyLength": 0}
    sent = rpc.message(text, **fields)
    task: Json = client.call("SendMessage", message=sent, configuration=configuration)["task"]
    return task


def _seconds(client: rpc.Client, text: str, wanted: int, **fields: object) -> float:
    if (shown := rpc.text_of(client.send(text, rpc.COMPLETED, **fields))) != str(wanted):
        raise Fault(f"{text!r} gave {shown!r}, and not {wanted}")
    return client.seconds


def children(setting: Setting) -> Iterator[Figure]:
    many, few = setting.scaled(1000), setting.scaled(100)
    with _start(setting, "fan") as server, rpc.Client(server.url) as client:
        rounds = [[_seconds(client, f"fan {n} echo", n) for n in (many, few)] for _ in range(7)]
    slow, quick = map(list, zip(*rounds, strict=True))
    yield against(f"A parent of {many:,} against {few:,}", slow, quick, page.duration, at_most=12)


def _idle(server: Process, seconds: float) -> float:
    """The processor time that it takes while nobody asks for anything."""
    before = server.processor_seconds()
    time.sleep(seconds)
    return server.processor_seconds() - before


def joins(setting: Setting) -> Iterator[Figure]:
    parents, rest = setting.scaled(100_000), 20 / setting.shrink
    with _start(setting, "joins") as server, rpc.Client(server.url) as client:
        progress(f"  joining {parents:,} parents")

        def send_some(count: int) -> None:
            with rpc.Client(server.url) as own:
                for _ in range(count):
                    _begin(own, "fan 1 sleep")

        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(send_some, [parents // SENDERS] * SENDERS))
        while client.call("ListTasks", status=rpc.WORKING, pageSize=1)["totalSize"] < 2 * parents:
            if time.perf_counter() > server.began + 10 * PATIENCE:
                raise Fault("the parents did not all come to their join")
            time.sleep(0.5)
        # The last turns end, and the log is folded into the file.
        _idle(server, rest / 2)
        work = f"Memory with {parents:,} parents in `join`"
        yield memory(work, server.resident_bytes(), under=100 * 2**20)
        spent = _idle(server, rest)
        work = f"Processor time in {page.duration(rest)} with those"
        yield Figure(work, page.duration(spent), target="under 1%", met=spent < rest / 100)


def chat(setting: Setting) -> Iterator[Figure]:
    late = max(setting.scaled(5000), 100)
    with _start(setting, "chat") as server, rpc.Client(server.url) as client:
        turns = [
            _seconds(client, "chat hello", min(number, 10), contextId="chat")
            for number in range(1, late + SAMPLES // 2 + 1)
        ]
    work = f"A chat's turn {late:,} against its turn 50"
    early = turns[50 - SAMPLES // 2 :][:SAMPLES]
    yield against(work, turns[-SAMPLES:], early, page.duration, at_most=2)


def steering(setting: Setting) -> Iterator[Figure]:
    reached, whole = [], []
    with _start(setting, "steering") as server, rpc.Client(server.url) as client:
        task = _begin(client, "listen")["id"]
        for _ in range(5 * SAMPLES):
            client.echo()
            whole.append(client.seconds)
            sent, heard = time.monotonic(), 0.0
            _begin(client, "news", taskId=task)
            while heard < sent:
                # Asking sooner would take a core from what is being timed.
                time.sleep(0.02)
                note = client.call("GetTask", id=task, historyLength=0)["status"].get("message")
                heard = float(note["parts"][0]["text"]) if note else 0
            reached.append(heard - sent)
    work = "A message's way to a working agent against a whole task"
    yield against(work, reached, whole, page.duration, at_most=2)
