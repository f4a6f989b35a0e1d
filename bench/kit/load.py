"""Load from wrk, with every reply checked."""

import secrets
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import Fault, calls
from .rpc import COMPLETED, PAUSED, posting

CONNECTIONS = 64
_SCRIPT = Path(__file__).with_name("load.lua")


@dataclass
class Load:
    """What one run of wrk saw. Only good replies count towards the rate."""

    good: int
    bad: int
    first_bad: str
    seconds: float
    p99_seconds: float
    ids: list[str]

    @property
    def rate(self) -> float:
        return self.good / self.seconds

    def faultless(self) -> "Load":
        if self.bad or not self.good:
            raise Fault(f"{self.bad} of {self.good + self.bad} replies were bad: {self.first_bad}")
        return self


def send(url: str, connections: int, seconds: int) -> Load:
    """Blocking sends with new message ids, for a time."""
    return repeat(url, [calls.send("hello")], connections, seconds)


def fill(
    url: str,
    count: int,
    *,
    paused: bool = False,
    context: str | None = None,
    seconds: int = 3600,
    ids: int = 0,
) -> Load:
    """Makes `count` tasks, or what `seconds` allow, and gives the first `ids` of their ids.

    One more for each connection may be under way at the end.
    """
    state, text = (PAUSED, "ask") if paused else (COMPLETED, "hello")
    call = calls.send(text, state, **({"contextId": context} if context else {}))
    return repeat(url, [call], CONNECTIONS, seconds, count, ids)


def repeat(
    url: str, among: list[calls.Call], connections: int, seconds: int, count: int = 0, ids: int = 0
) -> Load:
    """Makes calls drawn at random, which all have the same marks. A `count` ends it early."""
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(posting(url, call.path, call.body, call.headers) + b"\0" for call in among)
        file.flush()
        return _wrk(url, connections, seconds, [count, ids, file.name, *among[0].marks])


def _wrk(url: str, connections: int, seconds: int, arguments: list[object]) -> Load:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", _SCRIPT]
    command = ["wrk", *options, url, "--", secrets.randbits(52), *arguments]
    began = time.perf_counter()
    ran = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    elapsed = time.perf_counter() - began
    lines = [line[2:].split(" ", 1) for line in ran.stdout.splitlines() if line.startswith("= ")]
    said = dict(lines)
    if ran.returncode or "good" not in said:
        raise Fault(f"wrk failed: {ran.stderr.strip() or ran.stdout.strip()}")
    return Load(
        good=int(said["good"]),
        bad=int(said["bad"]),
        first_bad=said["first_bad"],
        seconds=int(said["microseconds"]) / 1e6 if "microseconds" in said else elapsed,
        p99_seconds=int(said.get("p99", 0)) / 1e6,
        ids=[value for name, value in lines if name == "id"],
    )
