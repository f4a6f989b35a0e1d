"""What taskkeep must reach, and hopes to, as ratios within one run."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import Json, page
from .rows import ROWS
from .servers import SERVERS
from .standings import cells


@dataclass(frozen=True)
class Target:
    work: str
    row: str
    ours: str
    rivals: Sequence[str]
    """The fastest of them counts. With none, the target is for the figure itself."""
    must: float | None
    goals: Sequence[float] = ()
    key: str = "value"
    at_most: bool = False
    at_its_best: bool = False

    def measure(self, results: Json) -> tuple[float | None, str]:
        """How many times as fast, or with `at_most` as large, and against whom."""
        row = cells(results, self.row, self.key)
        mine = row[self.ours].median if self.ours in row else None
        if not self.rivals:
            return mine, ""
        figures = {
            name: figure
            for name in self.rivals
            if name in row
            and (figure := row[name].best_rate if self.at_its_best else row[name].median)
        }
        if not mine or not figures:
            return None, " or ".join(SERVERS[name].label for name in self.rivals)
        is_time = ROWS[self.row].figures[self.key][1] is page.duration
        best = (min if is_time else max)(figures, key=figures.__getitem__)
        ratio = mine / figures[best]
        how = ", at its best" if self.at_its_best else ""
        against = f"{SERVERS[best].label}{how} ({row[best].format(figures[best])})"
        return 1 / ratio if is_time and not self.at_most else ratio, against

    def verdict(self, results: Json) -> str:
        figure, _ = self.measure(results)
        if figure is None:
            return "not measured"

        def reaches(bound: float) -> bool:
            return figure <= bound if self.at_most else figure >= bound

        if self.must is not None and not reaches(self.must):
            return "SHORT"
        if reached := [goal for goal in self.goals if reaches(goal)]:
            return f"goal {reached[-1]:g} met"
        return "under its goal" if self.must is None else "must met"

    def line(self, results: Json) -> list[str]:
        figure, against = self.measure(results)
        side = "at most " if self.at_most else ""
        return [
            self.work,
            against,
            "" if figure is None else page.number(figure),
            "" if self.must is None else f"{side}{self.must:g}",
            ", then ".join(f"{side}{goal:g}" for goal in self.goals),
            self.verdict(results),
        ]


def _steps(language: str) -> list[Target]:
    suffix = language.lower()
    work = f"Ten steps in {language}, 64 clients", "steps-64", f"taskkeep-{suffix}"
    engines = [f"{engine}-{suffix}" for engine in ("restate", "dbos", "temporal")]
    return [Target(*work, engines, 4, [10]), Target(*work, [f"release-{suffix}"], 1.5)]


_MANY = "Rust echo, 64 clients", "send-64", "taskkeep"
_CHUNKS = "10,000 chunks from Rust", "chunks-10k", "taskkeep"
_BYTES = "Bytes written for a token, 200 streams", "tokens-200", "taskkeep"
_DELAY = "p99 delay of a token, 1,000 streams", "tokens-1000", "taskkeep"
_BINDINGS = {"REST": "rest", "gRPC": "grpc", "A2A 0.3": "0.3", "MCP": "mcp"}
TARGETS = [
    Target(*_MANY, ["lf-memory"], 0.75, [1, 2], at_its_best=True),
    Target("Rust echo, 1 client", "send-1", "taskkeep", ["protocol-sqlite"], 3, [4]),
    Target("Python echo, 64 clients", "send-64", "taskkeep-python", ["python-memory"], 20, [30]),
    *_steps("Python"),
    *_steps("TypeScript"),
    Target(*_BYTES, [], 600, [200], key="bytes", at_most=True),
    Target(*_DELAY, ["release"], 0.33, [0.1], at_most=True),
    Target(
        "10,000 chunks from Python", "chunks-10k", "taskkeep-python", ["release-python"], 3, [6]
    ),
    Target("Through `upstream`", "upstream", "taskkeep-upstream", ["taskkeep"], 0.3, [0.45]),
    *(
        Target(f"{name}, to JSON-RPC", "bindings", f"taskkeep-{suffix}", ["taskkeep"], 0.7, [0.9])
        for name, suffix in _BINDINGS.items()
    ),
    Target(*_MANY, ["protocol-sqlite"], 12),
    Target(*_CHUNKS, ["protocol-sqlite"], 15),
    Target(*_CHUNKS, ["protocol-memory"], None, [1]),
    Target("GetTask", "get", "taskkeep", ["protocol-sqlite"], 2),
    Target("GetTask", "get", "taskkeep", ["protocol-memory"], None, [1]),
]


def met(results: Json) -> bool:
    return all(target.verdict(results) != "SHORT" for target in TARGETS)


def markdown(results: Json) -> str:
    lines = [each.line(results) for each in TARGETS if each.ours in cells(results, each.row)]
    head = ["Work", "Against", "Measured", "Must", "Goal", "Verdict"]
    return page.table(head, lines) if lines else ""
