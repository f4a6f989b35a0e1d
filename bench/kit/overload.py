"""The check on the memory budget: the server's peak under loads that would each take gigabytes."""

import base64
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import ROOT, Fault, Json, page, rpc
from .figure import Figure, Setting, memory
from .pressure import other_tasks
from .process import Process, python_server, throwaway_postgres

MIB = 1 << 20
CEILING = 1280 * MIB
# Small enough to stay in the log, where it costs most: larger chunks go into blobs.
CHUNK = 32 << 10


@dataclass
class Rig:
    setting: Setting
    folder: Path
    store: str
    server: Process = field(init=False)

    def start(self) -> None:
        agent = ROOT / "bench/heavy_agent.py"
        self.server = python_server(self.setting.binaries, self.folder, agent, self.store)

    def restart(self) -> None:
        """Also forgets the peak so far."""
        self.server.kill()
        self.start()

    def file(self, mebibytes: float) -> Json:
        content = os.urandom(self.setting.scaled(int(mebibytes * MIB)))
        return {"raw": base64.b64encode(content).decode()}

    def until_served(self, method: str, **params: object) -> bytes:
        """The start of the reply, once that is not a 429."""
        request = rpc.request(self.server.url, method, **params)
        while True:
            with suppress(ConnectionError), rpc.connect(self.server.url) as connection:
                connection.sendall(request)
                start = connection.recv(4096)
                while connection.recv(MIB):
                    pass
                if start.startswith(b"HTTP/1.1 200") and b'"error":' not in start:
                    return start
                if not start.startswith(b"HTTP/1.1 429"):
                    raise Fault(f"{method} got {start[:300]!r}")
            self.server.resident_bytes()
            time.sleep(0.2)

    def send_files(self, text: str, count: int, mebibytes: float, at_once: int) -> None:
        file, configuration = self.file(mebibytes), {"returnImmediately": text != "echo"}

        def send(_: int) -> None:
            message = rpc.message("", parts=[{"text": text}, file])
            self.until_served("SendMessage", message=message, configuration=configuration)

        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(send, range(count)))

    def write(self, mebibytes: int) -> str:
        """The id of a paused task with that much output."""
        text = f"write {self.setting.scaled(mebibytes * MIB // CHUNK)} {CHUNK} ask"
        with rpc.Client(self.server.url) as client:
            configuration = {"returnImmediately": True}
            client.call("SendMessage", message=rpc.message(text), configuration=configuration)
            while not (tasks := client.call("ListTasks", status=rpc.PAUSED).get("tasks")):
                time.sleep(0.1)
        return str(tasks[0]["id"])


# Each prepares a server, and returns the load.
Load = Callable[[], None]


def _sends(rig: Rig) -> Load:
    return lambda: rig.send_files("echo", 32, 22.5, 32)


def _gets(rig: Rig) -> Load:
    task = rig.write(240)
    rig.restart()

    def load() -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: rig.until_served("GetTask", id=task), range(8)))

    return load


def _subscribers(rig: Rig) -> Load:
    task = rig.write(20)
    rig.restart()

    def load() -> None:
        with ExitStack() as stack:
            for _ in range(100):
                connection = stack.enter_context(rpc.connect(rig.server.url))
                connection.sendall(rpc.request(rig.server.url, "SubscribeToTask", id=task))
            time.sleep(10 / rig.setting.shrink)

    return load


def _restart(rig: Rig) -> Load:
    rig.send_files("sleep 3600", 100, 20, 4)
    rig.restart()

    def load() -> None:
        with rpc.Client(rig.server.url) as client:
            while True:
                tasks = client.call("ListTasks", status=rpc.WORKING, pageSize=100, historyLength=0)
                if tasks["totalSize"] < 100:
                    raise Fault("a turn did not survive the restart")
                said = [str(task["status"].get("message")) for task in tasks["tasks"]]
                if sum("attempt 2" in words for words in said) == 100:
                    return
                time.sleep(0.5)

    return load


@contextmanager
def _no_commits(rig: Rig, seconds: float) -> Iterator[None]:
    if rig.store.startswith("postgres"):
        lock = f"BEGIN; LOCK taskkeep.tasks; SELECT pg_sleep({seconds}); COMMIT"
        command = ["psql", "-Xq", "-c", lock, rig.store]
    else:
        delay = f"-einject=fdatasync:delay_enter={int(seconds * 1e6)}"
        command = ["strace", "-f", "-etrace=fdatasync", delay, "-p", str(rig.server.pid)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as holder:
        time.sleep(0.5)
        yield
        holder.terminate()


def _resends(rig: Rig) -> Load:
    # Parts this small stay out of blobs.
    message = rpc.message("", parts=[{"text": "x" * 50_000}] * 4)
    request = rpc.request(rig.server.url, "SendMessage", message=message)

    def load() -> None:
        with _no_commits(rig, 20 / rig.setting.shrink):
            for _ in range(rig.setting.scaled(6000)):
                with rpc.connect(rig.server.url) as connection:
                    connection.sendall(request)
                    time.sleep(0.002)

    return load


def _list(rig: Rig) -> Load:
    rig.send_files("echo", 50, 20, 4)
    rig.restart()

    def load() -> None:
        rig.until_served("ListTasks", historyLength=0)

    return load


LOADS: dict[str, Callable[[Rig], Load]] = {
    "32 sends of 30 MiB at once": _sends,
    "8 GetTask calls on 240 MiB of output": _gets,
    "100 subscribers that read nothing, on 20 MiB": _subscribers,
    "a restart with 100 turns of 20 MiB": _restart,
    "6,000 resends of 200 kB while no commit ends": _resends,
    "a list of 50 tasks of 20 MiB": _list,
}
# Resends can fill only the budget's part for transfers, and a list reads no file.
LOWER_CEILINGS: dict[Callable[[Rig], Load], int] = {_resends: 640 * MIB, _list: 128 * MIB}


def _peak(setting: Setting, work: str, number: int, on_postgres: bool) -> Figure:
    folder = setting.folder / f"{on_postgres}-{number}"
    folder.mkdir()
    (folder / "secret").write_text(secrets.token_hex(32))
    (folder / "taskkeep.toml").write_text('secret_file = "secret"\nlease = "2s"')
    with ExitStack() as stack:
        store = stack.enter_context(throwaway_postgres()) if on_postgres else "tasks.db"
        rig = Rig(setting, folder, store)
        rig.start()
        stack.callback(lambda: rig.server.kill())
        load = LOADS[work](rig)
        with other_tasks(rig.server.url, store_may_be_away=LOADS[work] is _resends) as times:
            load()
        peak = rig.server.resident_bytes(peak=True)
    where = "PostgreSQL" if on_postgres else "SQLite"
    ceiling = LOWER_CEILINGS.get(LOADS[work], CEILING)
    figure = memory(f"Peak memory on {where}: {work}", peak, under=ceiling)
    figure.measured += f"; slowest other task {page.duration(max(times))}"
    return figure


def peaks(setting: Setting) -> Iterator[Figure]:
    for on_postgres in (False, True):
        for number, work in enumerate(LOADS):
            try:
                yield _peak(setting, work, number, on_postgres)
            except (Fault, OSError) as fault:
                yield Figure(work, " ".join(str(fault).split())[:80], target="no fault", met=False)
