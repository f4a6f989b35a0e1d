"""What the operator's tests share: the commands, the stores, keys and a webhook's receiver."""

import hashlib
import json
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import BIN, PATIENCE, open_tables

ALLOW_WEBHOOKS = '[push]\nallow = ["127.0.0.1"]\n'
KEYS = "".join(
    f'[[auth.key]]\nowner = "{owner}"\noperator = {str(owner == "root").lower()}\n'
    f'sha256 = "{hashlib.sha256(f"{owner}-key".encode()).hexdigest()}"\n'
    for owner in ["alice", "bob", "root"]
)


def bearer(owner):
    return {"Authorization": f"Bearer {owner}-key"}


def acting_as(server, owner):
    server.http.headers.update(bearer(owner))
    return server


def api(server, path, viewer="root", status=200, body=None, **params):
    """Calls the console's API. With a body it is a POST."""
    url, method = f"{server.url}/console/api/{path}", "GET" if body is None else "POST"
    reply = server.http.request(method, url, params=params, json=body, headers=bearer(viewer))
    assert reply.status_code == status, reply.text
    return reply.json() if reply.headers["content-type"].endswith("json") else reply.text


def taskkeep(folder, *arguments, status=0):
    command = [BIN, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE * 3)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def exported(folder, *arguments):
    return [
        json.loads(line) for line in taskkeep(folder, "export", *arguments).stdout.split("\n")[:-1]
    ]


class Store:
    def __init__(self, folder, postgres=None):
        self.folder, self.postgres, self.top = folder, postgres, ""
        if postgres:
            self.url = postgres.new_database()
            (folder / "secret").write_text("s" * 32)
            self.top = f'store = "{self.url}"\nsecret_file = "secret"\n'

    def sql(self, statement):
        """The first value that it gives, as text. Triggers do not guard the tasks or the log."""
        if self.postgres:
            setup = "SET search_path = taskkeep; SET session_replication_role = replica;"
            return self.postgres.sql(setup + statement, self.url)
        path = self.folder / "taskkeep.db"
        with closing(open_tables(path, isolation_level=None)) as db:
            if not statement.startswith("SELECT"):
                for guard in ["terminal_is_final", "log_is_append_only"]:
                    db.execute(f"DROP TRIGGER IF EXISTS {guard}")
                db.execute("DROP TRIGGER IF EXISTS log_lasts_as_long_as_its_task")
            return str((db.execute(statement).fetchone() or [""])[0])

    def log_of(self, task):
        """A condition on the table `log`."""
        key = f"(SELECT key FROM tasks WHERE id = '{task['id']}')"
        return f"task = {key}" if self.postgres else f"at >> 28 = {key}"


@contextmanager
def receiver(host="127.0.0.1"):
    """Answers each POST with `status`, and keeps in `bodies` those that it accepted.

    It counts the others in `refusals`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            if status == 200:
                server.bodies.append(body)
            else:
                server.refusals += 1
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        server.status, server.bodies, server.refusals = 200, [], 0
        server.url = f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
