"""Starts, kills and restarts the real binary, and speaks plain JSON-RPC to it."""

import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]
BIN = str(Path(os.environ.get("TASKKEEP_BIN", ROOT / "target/debug/taskkeep")).absolute())
PATIENCE = 60


def wait_for(condition, what="a condition"):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def open_tables(path, **options):
    """A connection to a task store on SQLite, whose tables have all that its journal had."""
    with closing(sqlite3.connect(path, timeout=PATIENCE)) as db:
        has_journal = db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'journal'").fetchone()
        if has_journal and db.execute("SELECT 1 FROM journal").fetchone():
            # Any command that reads a store sees to that first.
            verify = [BIN, "verify", "--store", path]
            subprocess.run(verify, capture_output=True, timeout=PATIENCE, check=False)
    return sqlite3.connect(path, timeout=PATIENCE, **options)


def python_of(environment):
    """The interpreter of one of tests/interop/environments, which scripts/setup installs."""
    return ROOT / f"target/venv-{environment}/bin/python"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_alive(pid):
    """A zombie counts as dead: nothing may be there to reap it."""
    ps = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return ps.stdout.strip()[:1] not in ("", "Z")


def message(content, **fields):
    """A user's message of one text part, or of the given parts."""
    parts = [{"text": content}] if isinstance(content, str) else content
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


def state(holder):
    """The state of a task or a status update, like `input-required`."""
    return holder["status"]["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")


def text(holder):
    """The text of a message or an artifact."""
    return "".join(part.get("text", "") for part in holder["parts"])


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message = error["code"], error["message"]


class Server:
    """`taskkeep ARGS` in `folder`. It keeps its port over restarts; its stderr is in `log`."""

    def __init__(self, folder, *args, env=None):
        self.folder, self.args = Path(folder), [str(arg) for arg in args or ["serve"]]
        self.env = {**os.environ, **(env or {})}
        self.url, self.process = None, None
        self.log_path = self.folder / f"server-{uuid.uuid4().hex[:8]}.log"
        self.http = httpx.Client(headers={"A2A-Version": "1.0"}, timeout=PATIENCE, trust_env=False)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def start(self):
        address = self.url.split("://")[1] if self.url else "127.0.0.1:0"
        at = self.args.index("--") if "--" in self.args else len(self.args)
        command = [BIN, *self.args[:at], "--listen", address, *self.args[at:]]
        with self.log_path.open("a") as log:
            earlier = len(self.log)
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=log)

        def listening():
            assert self.process.poll() is None, f"the server did not start:\n{self.log}"
            return re.search(r"listening on (\S+?)/?\n", self.log[earlier:])

        self.url = wait_for(listening, "the server to listen")[1]
        return self

    def kill(self):
        """`kill -9`."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def close(self):
        if self.process:
            self.kill()
            assert "panicked" not in self.log, self.log
        self.http.close()

    def call(self, method, path="", **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return _result(self.http.post(f"{self.url}/{path}", json=body).json())

    def send(self, message, path="", **configuration):
        """The task, or the plain reply."""
        result = self.call("SendMessage", path, message=message, configuration=configuration)
        return result.get("task") or result["message"]

    def get(self, task, path=""):
        return self.call("GetTask", path, id=task["id"])

    def reach(self, task, *states, path=""):
        """Polls until the task is in one of `states`, and returns it."""

        def reached():
            now = self.get(task, path)
            return state(now) in states and now

        return wait_for(reached, f"the task to be {states}")

    @contextmanager
    def stream(self, method, path="", headers=None, closing=False, **params):
        """Yields an iterator of (event id, result). Only `closing` shows the Task that ends it."""
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        with self.http.stream("POST", f"{self.url}/{path}", json=body, headers=headers) as response:
            if "event-stream" not in response.headers["content-type"]:
                _result(json.loads(response.read()))
            yield _events(response) if closing else _without_closing(_events(response))


def _result(reply):
    if "error" in reply:
        raise RpcError(reply["error"])
    return reply["result"]


def _without_closing(events):
    status = None
    for number, event in events:
        if status and "task" in event:
            assert (number, event["task"]["status"]) == (None, status)
        else:
            status = event.get("statusUpdate", {}).get("status")
            yield number, event


def _events(response):
    number, data, deadline = None, None, time.monotonic() + PATIENCE
    for line in response.iter_lines():
        assert time.monotonic() < deadline, "the stream went on for too long"
        name, _, value = line.partition(":")
        if name == "id":
            number = int(value)
        elif name == "data":
            data = value
        elif not line and data:
            yield number, _result(json.loads(data))
            number, data = None, None
