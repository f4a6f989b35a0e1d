"""What a check of bench/scale is given, and what it gives back."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import page
from .process import Process, bench_server


@dataclass(frozen=True)
class Setting:
    binaries: Path
    folder: Path
    shrink: int

    def scaled(self, amount: int) -> int:
        return max(amount // self.shrink, 1)

    def start(self, store: str) -> Process:
        """A server on the store of that name, which is made if it is new."""
        return bench_server(self.binaries, self.folder / store)


@dataclass
class Figure:
    work: str
    measured: str
    ratio: float | None = None
    target: str = ""
    met: bool | None = None
    samples: list[list[float]] = field(default_factory=list)

    def line(self) -> list[str]:
        ratio = "" if self.ratio is None else page.number(self.ratio)
        result = "" if self.met is None else "met" if self.met else "short"
        return [self.work, self.measured, ratio, self.target, result]


def against(
    work: str,
    large: list[float],
    small: list[float],
    unit: Callable[[float], str],
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> Figure:
    """The ratio of two medians."""
    top, bottom = statistics.median(large), statistics.median(small)
    ratio = top / bottom if bottom > 0 else None
    figure = Figure(work, f"{unit(top)} against {unit(bottom)}", ratio, samples=[large, small])
    if at_most is not None:
        figure.target, figure.met = f"at most {at_most:g}", ratio is not None and ratio <= at_most
    if at_least is not None:
        figure.target = f"at least {at_least:g}"
        figure.met = ratio is not None and ratio >= at_least
    return figure


def memory(work: str, count: float, *, under: int | None = None) -> Figure:
    figure = Figure(work, page.size(count), samples=[[count]])
    if under is not None:
        figure.target, figure.met = f"under {page.size(under).replace('.0 ', ' ')}", count < under
    return figure
