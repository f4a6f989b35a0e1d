"""The checks on what a fault costs others: a turn that kills its process, and slow webhooks."""

import time
from collections.abc import Iterator

from . import ROOT, Fault, page, rpc, stub
from .figure import Figure, Setting, against
from .process import PATIENCE, Process, python_server

NEIGHBOURS = 255


def _start(setting: Setting, name: str) -> Process:
    folder = setting.folder / name
    folder.mkdir()
    (folder / "taskkeep.toml").write_text('push.allow = ["127.0.0.1"]')
    return python_server(setting.binaries, folder, ROOT / "bench/heavy_agent.py")


def _begin(client: rpc.Client, text: str, webhook: str | None = None) -> None:
    hook = {"taskPushNotificationConfig": {"url": webhook}} if webhook else {}
    configuration = {"returnImmediately": True, **hook}
    client.call("SendMessage", message=rpc.message(text), configuration=configuration)


def _neighbours(setting: Setting, poisoned: bool) -> tuple[float, int]:
    """The seconds until all have completed, and the most agent processes at once."""
    with _start(setting, f"poisoned-{poisoned}") as server, rpc.Client(server.url) as client:
        began, most = time.perf_counter(), 0
        for _ in range(NEIGHBOURS):
            _begin(client, f"sleep {6 / setting.shrink}")
        if poisoned:
            _begin(client, "die")
        while client.call("ListTasks", status=rpc.COMPLETED).get("totalSize", 0) < NEIGHBOURS:
            most = max(most, server.children("heavy_agent.py"))
            if time.perf_counter() > began + PATIENCE:
                raise Fault(f"the neighbours took over {PATIENCE} s, with {most} processes")
            time.sleep(0.05)
        return time.perf_counter() - began, most


def poison(setting: Setting) -> Iterator[Figure]:
    (clean, _), (poisoned, most) = _neighbours(setting, False), _neighbours(setting, True)
    work = f"{NEIGHBOURS} turns: beside one that kills their process against alone"
    yield against(work, [poisoned], [clean], page.duration, at_most=5)
    yield Figure("Extra processes meanwhile", str(most - 1), target="at most 4", met=most <= 5)


def webhooks(setting: Setting) -> Iterator[Figure]:
    count, seconds = setting.scaled(5000), 10 / setting.shrink
    with stub.webhook(2) as (url, _), _start(setting, "waiting") as server:
        with rpc.Client(server.url) as client:
            for _number in range(count):
                _begin(client, "hello", url)
        time.sleep(seconds / 2)
        before = server.processor_seconds()
        time.sleep(seconds)
        used = server.processor_seconds() - before
    work = f"While {count:,} webhooks wait: processor time against time"
    yield against(work, [used], [seconds], page.duration, at_most=0.05)

    tokens = setting.scaled(300)
    with stub.webhook(0.1) as (url, endings), _start(setting, "slow") as server:
        configuration = {"taskPushNotificationConfig": {"url": url}}
        with rpc.Client(server.url) as client:
            message = rpc.message(f"tokens {tokens} 0.02")
            client.call("SendMessage", message=message, configuration=configuration)
        ended = time.perf_counter()
        while not endings and time.perf_counter() < ended + PATIENCE:
            time.sleep(0.01)
        late = max(min(endings, default=ended + PATIENCE) - ended, 0)
    work = f"After {tokens} tokens, the ending's delay against a webhook's call"
    yield against(work, [late], [0.1], page.duration, at_most=10)
