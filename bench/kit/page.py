"""Figures as text, and their places in docs/performance.md."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import ROOT, Fault, Json
from .cli import progress

PAGE = ROOT / "docs/performance.md"


def number(value: float) -> str:
    """Three significant digits, with no exponent."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def duration(seconds: float) -> str:
    if 0 < seconds < 1e-4:
        return f"{number(seconds * 1e6)} µs"
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1000)} ms"


def size(count: float) -> str:
    return f"{number(count / 2**20)} MiB" if count >= 2**20 else f"{number(count / 2**10)} KiB"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, padded so that it also reads well in a terminal."""
    lines = [head, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def describe(machine: Json) -> str:
    return (
        f"Measured at commit {machine['commit']} on {machine['cores']} cores ({machine['cpu']})"
        f" with {machine['memory_gib']} GiB, on {machine['file_system']} where a 4 KiB append takes"
        f" {duration(machine['fsync_seconds'])} to sync."
        f" The load average before the run was {machine['load_before']:.1f}."
    )


def publish(name: str, text: str, file: Path = PAGE) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = file.read_text().partition(opening)
    _, closed, after = rest.partition(closing)
    if not closed:
        raise Fault(f"{file} lacks the marks {opening} and {closing}.")
    file.write_text(f"{before}{opening}\n{text}\n{closing}{after}")
    progress(f"wrote {file}")
