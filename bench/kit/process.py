"""A server process, and what the kernel knows of it."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from . import ROOT, Fault

PATIENCE = 120
_SETTINGS = ("TASKKEEP_", "OTEL_", "RUST_LOG", "RESTATE_", "DBOS_", "TEMPORAL_", "LANGSMITH_")


class Process:
    """Runs a command, and unless given its `url` waits for `listening on URL` in its output.

    Leaving its `with` block kills it.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        env: Mapping[str, str] | None = None,
        url: str = "",
    ) -> None:
        # The caller's own settings must not reach a server that is measured with the defaults.
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)
        }
        self.url = url
        self.log: deque[str] = deque(maxlen=20)
        self._settled = threading.Event()
        self.began = time.perf_counter()
        self._child = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env={**inherited, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        try:
            threading.Thread(target=self._read_log, daemon=True).start()
            self._settled.wait(0 if url else PATIENCE)
            if not self.url:
                raise Fault(f"{command[0]} did not start:\n{''.join(self.log)}")
        except BaseException:
            self.kill()
            raise

    def _read_log(self) -> None:
        assert self._child.stdout
        with self._child.stdout as lines:
            for line in lines:
                self.log.append(line)
                if not self.url and (found := re.search(r"listening on (http://\S+)", line)):
                    self.url = f"http://{urlsplit(found[1]).netloc}/"
                    self._settled.set()
        self._settled.set()

    def resident_bytes(self, *, peak: bool = False) -> int:
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        found = re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", status)
        if not found:
            raise Fault(f"The server has exited:\n{''.join(self.log)}")
        return int(found[1]) * 1024

    @property
    def exited(self) -> bool:
        return self._child.poll() is not None

    @property
    def pid(self) -> int:
        return self._child.pid

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def children(self, program: str) -> int:
        """How many of its children have that in their command."""
        ps = ["ps", "-ww", "--ppid", str(self.pid), "-o", "args="]
        return subprocess.run(ps, capture_output=True, text=True).stdout.count(program)

    def stop(self) -> int:
        """Shuts down gracefully. Returns the bytes that it wrote to disk in its whole life."""
        pid = self._child.pid
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + PATIENCE
        while not (ended := os.wait4(pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                raise Fault("The server did not stop on SIGTERM.")
            time.sleep(0.005)
        self._child.returncode = os.waitstatus_to_exitcode(ended[1])
        if self._child.returncode:
            raise Fault(f"The server stopped with {self._child.returncode}:\n{''.join(self.log)}")
        return ended[2].ru_oublock * 512

    def kill(self) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_error: object) -> None:
        self.kill()


def wait_for(condition: Callable[[], object], *needed: Process) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline or any(each.exited for each in needed):
            logs = "".join(line for each in needed for line in each.log)
            raise Fault(f"A process exited, or {PATIENCE} s passed:\n{logs}")
        time.sleep(0.005)


def bench_server(
    binaries: Path, folder: Path, style: str = "task", store: str = "tasks.db"
) -> Process:
    """taskkeep with the benchmark's Rust agent, and its store in `folder`."""
    folder.mkdir(exist_ok=True)
    return Process([binaries / "examples/bench_server", store, "127.0.0.1:0", style], folder)


def python_server(
    binaries: Path,
    folder: Path,
    agent: Path = ROOT / "bench/python_agent.py",
    store: str = "tasks.db",
) -> Process:
    """taskkeep with a Python agent, and its store in `folder`."""
    folder.mkdir(exist_ok=True)
    serve = ["serve", "--listen", "127.0.0.1:0", "--store", store, "--protocol", "jsonl"]
    return Process(
        [binaries / "taskkeep", *serve, "--", sys.executable, agent],
        folder,
        {"PYTHONPATH": str(ROOT / "sdk/python/src")},
    )


def configured_server(
    binaries: Path,
    folder: Path,
    config: str,
    checkout: Path = ROOT,
    env: Mapping[str, str] | None = None,
) -> Process:
    """taskkeep with that `taskkeep.toml`, and its store in `folder`."""
    folder.mkdir(exist_ok=True)
    (folder / "taskkeep.toml").write_text(config)
    serve = [str(binaries / "taskkeep"), "serve", "--listen", "127.0.0.1:0"]
    return Process(serve, folder, {"PYTHONPATH": str(checkout / "sdk/python/src"), **(env or {})})


@contextmanager
def throwaway_postgres() -> Iterator[str]:
    """The URL of a new PostgreSQL server."""
    # PostgreSQL's user may not reach the cache, and /tmp may be in memory.
    command = ["env", "TMPDIR=/var/tmp", str(ROOT / "scripts/throwaway-postgres")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as script:
        if not (url := script.stdout and script.stdout.readline().strip()):
            raise Fault("PostgreSQL did not start.")
        yield str(url)
