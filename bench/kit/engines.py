"""Starts Restate, DBOS and Temporal with the jobs of bench/peers/engines, cut off from the network.

Their ports are fixed, since nothing else listens in that namespace.
"""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from . import Fault, rpc
from .process import Process, wait_for
from .trial import Trial

NODE = "engines/conda/bin/node"
_JOBS, _INGRESS, _ADMIN = (f"http://127.0.0.1:{port}/" for port in (9080, 8080, 9070))
_NEW_USERS, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 1

_RESTATE = {
    "RESTATE_DISABLE_TELEMETRY": "true",
    "RESTATE_BIND_IP": "127.0.0.1",
    "RESTATE_LISTEN_MODE": "tcp",
    "RESTATE_ADVERTISED_HOST": "127.0.0.1",
    "RESTATE_NODE_NAME": "bench",
    "RESTATE_ADMIN__DISABLE_WEB_UI": "true",
    "RESTATE_LOG_FILTER": "warn",
    "RESTATE_DISABLE_PROMETHEUS": "true",
    "RESTATE_ROCKSDB_PERF_LEVEL": "disable",
    "RESTATE_DEFAULT_NUM_PARTITIONS": "1",
    "RESTATE_DEFAULT_JOURNAL_RETENTION": "0s",
    "RESTATE_WORKER__MAX_COMMAND_BATCH_SIZE": "256",
    "RESTATE_DEFAULT_RETRY_POLICY__INITIAL_INTERVAL": "10ms",
}
_TEMPORAL_SETTINGS = {
    "system.enableActivityEagerExecution": "true",
    "system.enableEagerWorkflowStart": "true",
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    # The default of 20 would add 50 ms to each step.
    "history.transferProcessorMaxPollRPS": "10000",
}
_TEMPORAL = [
    *("--headless", "--ip", "127.0.0.1", "--log-level", "error", "--db-filename", "temporal.db"),
    *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
    *("--sqlite-pragma", "cache_size=-200000"),
    *(f"--dynamic-config-value={name}={value}" for name, value in _TEMPORAL_SETTINGS.items()),
]


def leave_the_network() -> None:
    """Moves this process, which must have one thread, to a namespace that has only loopback."""
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_NETWORK | (_NEW_USERS if user else 0)):
        why = os.strerror(ctypes.get_errno())
        raise Fault(f"The engines need a network namespace ({why}). Run as root, or without them.")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _jobs(trial: Trial, script: str, *arguments: str) -> Process:
    home = trial.cache / "engines"
    runner = home / "bin/python" if script.endswith(".py") else trial.cache / NODE
    command = [str(runner), str(home / script), *arguments]
    return Process(command, trial.folder, {"NODE_ENV": "production"}, url=_JOBS)


def restate(trial: Trial, script: str) -> Iterator[Process]:
    known = (trial.folder / "restate-data").exists()
    yield (jobs := _jobs(trial, script))
    (program,) = trial.cache.glob("engines/node_modules/@restatedev/*/bin/restate-server")
    yield (server := Process([program], trial.folder, _RESTATE, url=_INGRESS))
    if not known:
        wait_for(lambda: _takes(_ADMIN, "/deployments", {"uri": _JOBS}), jobs, server)
    wait_for(lambda: _takes(_INGRESS, "/job/run", "hello"), jobs, server)


def dbos(trial: Trial, script: str) -> Iterator[Process]:
    yield (jobs := _jobs(trial, script, trial.postgres.replace("postgres:", "postgresql:", 1)))
    wait_for(lambda: _takes(_JOBS, "/job/run", "hello"), jobs)


def temporal(trial: Trial, script: str) -> Iterator[Process]:
    command = [str(trial.cache / "engines/conda/bin/temporal"), "server", "start-dev"]
    yield (server := Process(command + _TEMPORAL, trial.folder, url="http://127.0.0.1:7233/"))
    yield (jobs := _jobs(trial, script))
    wait_for(lambda: _takes(_JOBS, "/job/run", "hello"), server, jobs)


def _takes(url: str, path: str, body: object) -> bool:
    try:
        with rpc.Client(url) as client:
            client.post(path, body)
    except Fault:
        return False
    return True
