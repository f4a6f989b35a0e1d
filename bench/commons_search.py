"""Measures the commons' search through its HTTP API: quality, then latency and memory at scale.

    python3 bench/commons_search.py DATA [--keep DIR]

DATA holds posts.jsonl, lines of {"id","title","body"}, and queries.jsonl, lines of
{"query","expect"}. Needs `taskkeep commons fetch-model`. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Record = dict[str, Any]

MIN_HIT, MIN_MRR = 0.80, 0.54
MAX_RATIO, MAX_MIB = 3.0, 500
ROUNDS = 5


class Server:
    """A running commons, reached over one kept-alive connection."""

    def __init__(self, address: str, pid: int) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=120)
        self.pid = pid

    def call(self, path: str, body: Record | None = None, token: str = "") -> tuple[Record, str]:
        """The JSON reply and its Server-Timing header."""
        method, data = ("POST", json.dumps(body).encode()) if body else ("GET", None)
        self.connection.request(method, f"/api{path}", data, {"Authorization": f"Bearer {token}"})
        response = self.connection.getresponse()
        reply = json.load(response)
        if response.status >= 300:
            sys.exit(f"{path}: {reply}")
        return reply, response.getheader("server-timing", "")

    def search(self, query: str) -> tuple[list[str], float, float]:
        """The source ids found, the milliseconds it took, and those spent embedding the query."""
        start = time.perf_counter()
        reply, timing = self.call("/search?" + urllib.parse.urlencode({"q": query, "limit": 10}))
        took = (time.perf_counter() - start) * 1000
        found = [result.get("sourceId", "") for result in reply["results"]]
        return found, took, float(timing.partition("dur=")[2])

    def wait_for_embeddings(self) -> None:
        while self.call("/status")[0]["unembedded"]:
            time.sleep(0.2)

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class PlainFts:
    """SQLite FTS5 as it comes: the porter tokenizer, BM25, and the words joined by OR."""

    def __init__(self, posts: list[Record]) -> None:
        self.ids = [str(post["id"]) for post in posts]
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE VIRTUAL TABLE f USING fts5(title, body, tokenize=porter)")
        self.db.executemany("INSERT INTO f VALUES (:title, :body)", posts)

    def search(self, query: str) -> tuple[list[str], float]:
        words = " OR ".join(f'"{word}"' for word in re.findall(r"[^\W_]+", query)) or '""'
        start = time.perf_counter()
        sql = "SELECT rowid FROM f WHERE f MATCH ? ORDER BY bm25(f) LIMIT 10"
        rows = self.db.execute(sql, [words]).fetchall()
        return [self.ids[rowid - 1] for (rowid,) in rows], (time.perf_counter() - start) * 1000


@contextlib.contextmanager
def serve(binary: str, store: Path, *flags: str) -> Iterator[Server]:
    command = [binary, "commons", "serve", "--listen", "127.0.0.1:0", "--store", str(store), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or []:
                if listening := re.search(r"listening on http://(\S+)", line):
                    yield Server(listening[1], process.pid)
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("the server did not start")
        finally:
            process.terminate()


def load(binary: str, store: Path, posts: list[Record], *flags: str) -> None:
    lines = "".join(json.dumps(post) + "\n" for post in posts)
    command = [binary, "commons", "import", "-", "--store", str(store), *flags]
    subprocess.run(command, input=lines, text=True, check=True, stdout=sys.stderr)


def score(name: str, queries: list[Record], found: list[list[str]]) -> tuple[float, float]:
    wanted = zip((str(query["expect"]) for query in queries), found, strict=True)
    ranks = [ids.index(expected) + 1 for expected, ids in wanted if expected in ids]
    hit, mrr = len(ranks) / len(queries), sum(1 / rank for rank in ranks) / len(queries)
    print(f"  {name:<28} hit@10 {hit:.3f}   MRR@10 {mrr:.3f}")
    return hit, mrr


def quality(binary: str, store: Path, posts: list[Record], queries: list[Record]) -> bool:
    load(binary, store, posts)
    texts = [query["query"] for query in queries]
    print(f"Quality: {len(posts):,} posts, {len(queries)} queries")
    plain = PlainFts(posts)
    score("plain FTS5", queries, [plain.search(text)[0] for text in texts])
    with serve(binary, store, "--words-only") as server:
        score("commons, words alone", queries, [server.search(text)[0] for text in texts])
    with serve(binary, store) as server:
        if not server.call("/status")[0]["searchesByMeaning"]:
            sys.exit("the search model is missing: run `taskkeep commons fetch-model`")
        server.wait_for_embeddings()
        found = [server.search(text)[0] for text in texts]
    hit, mrr = score("commons, words and meaning", queries, found)
    return hit >= MIN_HIT and mrr >= MIN_MRR


def copy_vectors(embedded: Path, store: Path) -> None:
    """Gives each copy its original's vector. A search scans every vector, whatever it holds."""
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.execute("ATTACH ? AS small", [str(embedded)])
        db.executescript("""
            BEGIN;
            INSERT OR REPLACE INTO settings SELECT * FROM small.settings;
            INSERT INTO embeddings (post, vector)
                SELECT p.seq, e.vector FROM main.unembedded u JOIN main.posts p ON p.seq = u.post
                JOIN small.posts o ON o.source_id = substr(p.source_id, instr(p.source_id, '/') + 1)
                JOIN small.embeddings e ON e.post = o.seq;
            DELETE FROM main.unembedded WHERE post IN (SELECT post FROM main.embeddings);
            COMMIT;""")


def scale(binary: str, small: Path, posts: list[Record], texts: list[str], size: int) -> bool:
    numbered = enumerate(itertools.islice(itertools.cycle(posts), size))
    copies = [{**post, "id": f"{number}/{post['id']}"} for number, post in numbered]
    store = small.with_name(f"scale-{size}.db")
    load(binary, store, copies, "--words-only")
    copy_vectors(small, store)
    plain = PlainFts(copies)
    rows = []
    with serve(binary, store) as server:
        # So that the peak memory includes embedding posts.
        token = server.call("/participate", {"name": f"bench-{time.time_ns()}"})[0]["token"]
        for text in texts[:10]:
            body = f"{time.time_ns()} {text} " * 40
            server.call("/posts", {"kind": "question", "title": text[:100], "body": body}, token)
        server.wait_for_embeddings()
        for text in texts:
            rounds = [(*server.search(text)[1:], plain.search(text)[1]) for _ in range(ROUNDS)]
            rows.append([statistics.median(column) for column in zip(*rounds, strict=True)])
        peak = server.peak_mib()
    fused, embedding, fts = (statistics.median(column) for column in zip(*rows, strict=True))
    ratios = [took / (words + embed) for took, embed, words in rows]
    typical, worst = statistics.median(ratios), max(ratios)
    print(f"Scale: {size:,} posts; the median of {ROUNDS} rounds for each query")
    print(f"  fused search over HTTP       {fused:.1f} ms")
    print(f"  plain FTS5, in process       {fts:.1f} ms")
    print(f"  embedding the query          {embedding:.1f} ms")
    print(f"  fused / (plain + embedding)  {typical:.2f}, at worst {worst:.2f}")
    print(f"  (fused - embedding) / plain  {(fused - embedding) / fts:.2f}, of the medians above")
    print(f"  the server's peak memory     {peak:.0f} MiB")
    return worst <= MAX_RATIO and peak < MAX_MIB


def read(path: Path) -> list[Record]:
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder with posts.jsonl and queries.jsonl")
    parser.add_argument("--bin", default=os.environ.get("TASKKEEP_BIN", "target/release/taskkeep"))
    parser.add_argument("--keep", type=Path, help="keep this data's stores here, and reuse them")
    parser.add_argument(
        "--posts", type=int, default=25_000, help="size at scale; 0 skips that part"
    )
    options = parser.parse_args()
    posts, queries = read(options.data / "posts.jsonl"), read(options.data / "queries.jsonl")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        store = folder / "quality.db"
        met = quality(options.bin, store, posts, queries)
        if options.posts:
            texts = [query["query"] for query in queries]
            met &= scale(options.bin, store, posts, texts, options.posts)
    print("All targets are met." if met else "A target is missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
