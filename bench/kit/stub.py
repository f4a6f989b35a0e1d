"""An HTTP server on a thread, for the programs that taskkeep and its agents call."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import Json, rpc


@contextmanager
def serving(answer: Callable[[Json], bytes], media_type: str = "text/plain") -> Iterator[str]:
    """The URL of a server that answers each POST of JSON."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(200)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request: object, client_address: object) -> None:
            """The caller is killed in the middle of calls."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@contextmanager
def webhook(seconds: float = 0) -> Iterator[tuple[str, list[float]]]:
    """The URL of a receiver that takes that long, and when it was told of each ending."""
    endings: list[float] = []

    def take(event: Json) -> bytes:
        if event.get("statusUpdate", {}).get("status", {}).get("state") == rpc.COMPLETED:
            endings.append(time.perf_counter())
        time.sleep(seconds)
        return b""

    with serving(take) as url:
        yield url, endings
