"""The check of the console's search, on a million tasks."""

import http.client
import json
import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from . import Fault, load, page, rpc
from .cli import progress
from .figure import Figure, Setting, against
from .growth import MANY
from .process import PATIENCE

ROUNDS = 5
SEGMENT = 1024


def _seconds(url: str, words: str, count: int) -> float:
    """Follows the search until it has found `count` tasks, or has no more to look at."""
    asked, found, began = {"q": words}, 0, time.perf_counter()
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as server:
        while True:
            server.request("GET", f"/console/api/search?{urlencode(asked)}")
            reply = json.load(server.getresponse())
            found += len(reply["tasks"])
            if reply["next"] is None or found >= max(count, 1):
                break
            asked["cursor"] = reply["next"]
    if found != count:
        raise Fault(f"the search for {words!r} found {found} tasks, and not {count}")
    return time.perf_counter() - began


def _sql(store: Path, statement: str) -> int:
    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        return int((db.execute(statement).fetchone() or [0])[0])


def words(setting: Setting) -> Iterator[Figure]:
    many, store = setting.scaled(MANY), setting.folder / "search/tasks.db"
    with setting.start("search") as server:
        progress(f"  storing {many:,} tasks")
        with rpc.Client(server.url) as client:
            oldest = client.send("hello needle")["id"]
        load.fill(server.url, many).faultless()
        to_send = server.processor_seconds()
        for what, query, count in [
            ("a word of the oldest", "hello needle", 1),
            ("its short id", oldest[-8:], 1),
            ("a word of all", "hello", 50),
            ("a word of none", "haystack", 0),
        ]:
            times = [_seconds(server.url, query, count) for _ in range(ROUNDS)]
            work, slowest = f"Search of {many:,} tasks by {what}", max(times)
            measured = (
                f"{page.duration(statistics.median(times))}, at most {page.duration(slowest)}"
            )
            yield Figure(work, measured, None, "under 1 s", slowest < 1, [times])
        server.stop()
    # The index is made while tasks are sent, so its share is measured by making it again alone.
    _sql(store, "DELETE FROM segments")
    with setting.start("search") as server:
        while _sql(store, "SELECT count(*) FROM segments") < many // SEGMENT:
            if time.perf_counter() > server.began + PATIENCE:
                raise Fault("the index was not made again")
            time.sleep(0.1)
        to_index = server.processor_seconds()
    work = "Processor time to index those tasks against to send them"
    yield against(work, [to_index], [to_send], page.duration, at_most=0.05)
