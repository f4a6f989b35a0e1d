"""The options and the surroundings that the commands share."""

import argparse
import json
import os
import platform
import re
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from . import ROOT, Fault, Json


def parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that every command has."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taskkeep-bench"
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--taskkeep-dir",
        type=absolute,
        metavar="DIR",
        help="use DIR/taskkeep and DIR/examples/bench_server, in place of a release build",
    )
    options.add_argument(
        "--cache",
        type=absolute,
        default=cache,
        metavar="DIR",
        help="holds the built peers, the stores and the latest results (default: %(default)s)",
    )
    options.add_argument(
        "--from",
        dest="saved",
        type=absolute,
        metavar="JSON",
        help="report an earlier run's results, and measure nothing",
    )
    options.add_argument("--publish", action="store_true", help="rewrite the figures in docs/")
    return options


def absolute(path: str) -> Path:
    return Path(path).resolve()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Runs a command so that its servers and stores go away, however it ends."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        sys.exit(main())
    except (Fault, OSError) as fault:
        sys.exit(f"error: {fault}")
    except KeyboardInterrupt:
        sys.exit(130)


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def require(program: str) -> None:
    if not shutil.which(program):
        raise Fault(f"{program} is needed, and is not on PATH. Install your system's package.")


@contextmanager
def scratch(cache: Path) -> Iterator[Path]:
    """An empty folder for stores, deleted afterwards."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="stores-", dir=cache) as folder:
        yield Path(folder)


def machine(cache: Path) -> Json:
    """What a reader needs to place the figures. Refuses a folder where a sync costs nothing."""
    with scratch(cache) as folder, open(folder / "probe", "wb", buffering=0) as probe:
        file_system = _output("df", "--output=fstype", str(folder)).split()[-1]
        if file_system in ("tmpfs", "ramfs"):
            raise Fault(f"{cache} is in memory ({file_system}). Give --cache a folder on a disk.")
        syncs = []
        for _ in range(200):
            probe.write(bytes(4096))
            began = time.perf_counter()
            os.fsync(probe.fileno())
            syncs.append(time.perf_counter() - began)
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "file_system": file_system,
        "fsync_seconds": statistics.median(syncs),
        "load_before": os.getloadavg()[0],
        "commit": _commit(),
    }


def _commit() -> str:
    """Only a change to the code makes it dirty: publishing one run changes the docs."""
    git = ("git", "-C", str(ROOT))
    changed = _output(*git, "status", "--porcelain", "crates", "sdk", "Cargo.toml", "Cargo.lock")
    return _output(*git, "describe", "--always") + ("-dirty" if changed else "")


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def save(results: Json, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=1) + "\n")
    progress(f"wrote {file}")


def load(file: Path, key: str) -> Json:
    """Saved results, which must have `key`."""
    try:
        results: Json = json.loads(file.read_bytes())
    except ValueError as error:
        raise Fault(f"{file} is not JSON: {error}") from error
    if not isinstance(results, dict) or key not in results:
        raise Fault(f"{file} does not hold this command's results.")
    return results
