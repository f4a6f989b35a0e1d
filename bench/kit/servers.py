"""The servers that are compared, and how each is started."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .process import Process, bench_server, python_server


@dataclass(frozen=True)
class Launch:
    binaries: Path
    cache: Path
    folder: Path
    """Empty, for the store."""
    chunks: int
    """The most chunks that a task will have."""


@dataclass(frozen=True)
class Server:
    label: str
    keeps: str
    """`synced`, `unsynced` or `memory`: where a task is when its reply is sent."""
    start: Callable[[Launch], Process]
    peers: str | None = None
    """The folder of bench/peers that it is built from. None for taskkeep."""
    warm_up_seconds: int = 1


def _taskkeep(style: str) -> Callable[[Launch], Process]:
    return lambda launch: bench_server(launch.binaries, launch.folder, style)


def _taskkeep_python(launch: Launch) -> Process:
    return python_server(launch.binaries, launch.folder)


def _a2a_server_lf(launch: Launch) -> Process:
    return Process([launch.cache / "rust/target/release/a2a-server-lf"], launch.folder)


def _a2a_protocol_server(*store: str) -> Callable[[Launch], Process]:
    def start(launch: Launch) -> Process:
        # Every task allocates its whole queue, and a stream that overruns the queue is cut.
        capacity = str(launch.chunks + 8)
        program = launch.cache / "rust/target/release/a2a-protocol-server"
        return Process([program, capacity, *store], launch.folder)

    return start


def _a2a_js(launch: Launch) -> Process:
    command = ["node", str(launch.cache / "node/agent.js")]
    return Process(command, launch.folder, {"NODE_ENV": "production"})


def _a2a_sdk(*store: str) -> Callable[[Launch], Process]:
    return lambda launch: Process(
        [launch.cache / "python/bin/python", launch.cache / "python/a2a_sdk_agent.py", *store],
        launch.folder,
        {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"},
    )


SERVERS = {
    "taskkeep": Server("taskkeep, Rust agent", "synced", _taskkeep("task")),
    "taskkeep-hybrid": Server("taskkeep, Rust agent, hybrid", "synced", _taskkeep("hybrid")),
    "taskkeep-python": Server("taskkeep, Python agent", "synced", _taskkeep_python),
    "lf-memory": Server("a2a-server-lf 0.6.0, memory", "memory", _a2a_server_lf, "rust"),
    "protocol-memory": Server(
        "a2a-protocol-server 0.15.0, memory", "memory", _a2a_protocol_server(), "rust"
    ),
    "protocol-sqlite": Server(
        "a2a-protocol-server 0.15.0, SQLite", "unsynced", _a2a_protocol_server("tasks.db"), "rust"
    ),
    # Node needs the longer warm-up to compile its hot code.
    "js-memory": Server("@a2a-js/sdk 1.3.0, memory", "memory", _a2a_js, "node", 3),
    "python-memory": Server("a2a-sdk 1.4.1, memory", "memory", _a2a_sdk(), "python"),
    "python-sqlite": Server("a2a-sdk 1.4.1, SQLite", "unsynced", _a2a_sdk("tasks.db"), "python"),
}
