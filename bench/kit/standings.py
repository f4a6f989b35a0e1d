"""The comparison's medians, spreads and ratios, as Markdown."""

import statistics
from dataclasses import dataclass

from . import Json, page
from .rows import ROWS, Row
from .servers import SERVERS


@dataclass
class Cell:
    """One server's rounds of one row."""

    row: Row
    samples: list[Json]

    def _all(self, key: str) -> list[float]:
        return [sample[key] for sample in self.samples if key in sample]

    @property
    def median(self) -> float | None:
        """None unless most rounds gave a figure."""
        values = self._all("value")
        if 2 * len(values) <= len(self.samples):
            return None
        # A round that ran out of time is the slowest, not a missing one.
        return statistics.median(values + self._all("over"))

    @property
    def best_rate(self) -> float | None:
        """Of any round, or of the first moments of a fresh process."""
        return max(self._all("value") + self._all("fresh"), default=None)

    @property
    def bad(self) -> int:
        return int(sum(self._all("bad")))

    def _format(self, value: float) -> str:
        return page.duration(value) if self.row.chunks else page.number(value)

    def in_short(self) -> str:
        if self.median is not None:
            return self._format(self.median)
        if limits := self._all("over"):
            return f"over {limits[0]:g} s"
        return "stream cut" if self.row.chunks and self.bad else "no result"

    def in_full(self) -> str:
        text = self.in_short()
        values = self._all("value") + self._all("over")
        if self.median is not None and len(values) > 1:
            text += f" ({self._format(min(values))} to {self._format(max(values))})"
        if self.median is not None and (tails := self._all("p99")):
            text += f", p99 {page.duration(statistics.median(tails))}"
        if self.bad:
            text += f", {self.bad:,} of {int(sum(self._all('tried'))):,} bad"
        return text


def cells(results: Json, row: str) -> dict[str, Cell]:
    servers = results["samples"].get(row, {})
    return {name: Cell(ROWS[row], samples) for name, samples in servers.items()}


@dataclass(frozen=True)
class Target:
    work: str
    row: str
    ours: str
    peer: str
    kind: str
    times: float
    at_its_best: bool = False

    def ratio(self, results: Json, ours: str) -> float | None:
        """How many times faster `ours` is. None if either side has no figure."""
        row = cells(results, self.row)
        if ours not in row or self.peer not in row:
            return None
        mine = row[ours].median
        theirs = row[self.peer].best_rate if self.at_its_best else row[self.peer].median
        if not mine or not theirs:
            return None
        return theirs / mine if ROWS[self.row].chunks else mine / theirs

    def met(self, results: Json) -> bool:
        return (self.ratio(results, self.ours) or 0) >= self.times


_MANY = "Rust agent, 64 connections", "send-64", "taskkeep"
_ONE = "Rust agent, 1 connection", "send-1", "taskkeep"
_PYTHON = "Python agent, 64 connections", "send-64", "taskkeep-python"
_CHUNKS = "10,000 chunks", "chunks-10k", "taskkeep"
_GET = "GetTask", "get", "taskkeep"
TARGETS = [
    Target(*_MANY, "protocol-sqlite", "must", 12),
    Target(*_MANY, "lf-memory", "goal", 1, at_its_best=True),
    Target(*_ONE, "protocol-sqlite", "must", 2),
    Target(*_ONE, "protocol-sqlite", "goal", 3),
    Target(*_PYTHON, "python-memory", "must", 10),
    Target(*_PYTHON, "python-memory", "goal", 25),
    Target(*_CHUNKS, "protocol-sqlite", "must", 15),
    Target(*_CHUNKS, "protocol-memory", "goal", 1),
    Target(*_GET, "protocol-sqlite", "must", 2),
    Target(*_GET, "protocol-memory", "goal", 1),
]


def _measured_targets(results: Json) -> list[Target]:
    return [each for each in TARGETS if {each.ours, each.peer} <= set(cells(results, each.row))]


def passed(results: Json) -> bool:
    musts = [target for target in _measured_targets(results) if target.kind == "must"]
    return all(target.met(results) for target in musts) and all(
        cell.median is not None and not cell.bad
        for row in ROWS
        for name, cell in cells(results, row).items()
        if not SERVERS[name].peers
    )


def _ratio_line(results: Json, target: Target) -> list[str]:
    against = SERVERS[target.peer].label
    if target.at_its_best and (best := cells(results, target.row)[target.peer].best_rate):
        against += f", at its best ({page.number(best)})"
    ratio = target.ratio(results, target.ours)
    hybrid = target.ratio(results, f"{target.ours}-hybrid")
    return [
        target.work,
        against,
        page.number(ratio) if ratio else "no result",
        page.number(hybrid) if hybrid else "",
        f"{target.kind} {target.times:g}",
        "unknown" if not ratio else "met" if target.met(results) else "short",
    ]


def markdown(results: Json) -> str:
    settings = results["settings"]
    blocks = [
        f"{page.describe(results['machine'])} Loads last {settings['seconds']} s. Each figure is"
        f" the median of the rounds ({settings['rounds']}), with their range after it."
    ]
    for streams in (False, True):
        rows = [row for row in results["samples"] if bool(ROWS[row].chunks) == streams]
        columns = [cells(results, row) for row in rows]
        if columns:
            lines = [
                [SERVERS[name].label, *(column[name].in_full() for column in columns)]
                for name in columns[0]
            ]
            blocks.append(page.table(["Server", *(ROWS[row].label for row in rows)], lines))
    if targets := _measured_targets(results):
        head = ["Work", "Against", "Times as fast", "With `hybrid`", "Target", "Result"]
        blocks.append(page.table(head, [_ratio_line(results, target) for target in targets]))
    return "\n\n".join(blocks)
