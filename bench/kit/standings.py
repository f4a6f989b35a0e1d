"""The comparison's medians and spreads, as Markdown."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from . import Json, page
from .rows import ROWS, Row
from .servers import SERVERS


@dataclass
class Cell:
    """One figure of one server's rounds of a row."""

    row: Row
    samples: list[Json]
    key: str = "value"

    def _all(self, key: str) -> list[float]:
        return [sample[key] for sample in self.samples if key in sample]

    @property
    def median(self) -> float | None:
        """None unless most rounds gave a figure."""
        values = self._all(self.key)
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

    def format(self, value: float) -> str:
        return self.row.figures[self.key][1](value)

    def in_short(self) -> str:
        if self.median is not None:
            return self.format(self.median)
        if limits := self._all("over"):
            return f"over {limits[0]:g} s"
        return "no result"

    def in_full(self) -> str:
        text = self.in_short()
        values = self._all(self.key) + self._all("over")
        if self.median is not None and len(values) > 1:
            text += f" ({self.format(min(values))} to {self.format(max(values))})"
        if self.median is not None and (tails := self._all("p99")):
            text += f", p99 {page.duration(statistics.median(tails))}"
        return text + self._faults()

    def published(self) -> str:
        return self.in_short() + self._faults()

    def _faults(self) -> str:
        return f", {self.bad:,} of {int(sum(self._all('tried'))):,} bad" if self.bad else ""


def cells(results: Json, row: str, key: str = "value") -> dict[str, Cell]:
    servers = results["samples"].get(row, {})
    return {name: Cell(ROWS[row], samples, key) for name, samples in servers.items()}


def faultless(results: Json) -> bool:
    """Whether taskkeep gave a figure in each row, and no bad reply."""
    return all(
        cell.median is not None and not cell.bad
        for row in ROWS
        for name, cell in cells(results, row).items()
        if SERVERS[name].ours
    )


def _tables(results: Json, publish: bool) -> Iterator[str]:
    measured = [row for row in ROWS if row in results["samples"]]
    show = Cell.published if publish else Cell.in_full
    for title in dict.fromkeys(ROWS[row].table for row in measured):
        columns = [
            (label, cells(results, row, key))
            for row in measured
            if ROWS[row].table == title
            for key, (label, _) in ROWS[row].figures.items()
        ]
        lines = [
            [SERVERS[name].label, *(show(of[name]) if name in of else "" for _, of in columns)]
            for name in dict.fromkeys(name for _, of in columns for name in of)
            if not (publish and SERVERS[name].release)
        ]
        yield page.table([title, *(label for label, _ in columns)], lines)


def markdown(results: Json, *, publish: bool = False) -> str:
    """What is published leaves out the release, the ranges and the tails."""
    settings = results["settings"]
    opening = (
        f"{page.describe(results['machine'])} Loads last {settings['seconds']} s."
        f" A figure is the median of up to {settings['rounds']} rounds."
    )
    return "\n\n".join([opening, *_tables(results, publish)])
