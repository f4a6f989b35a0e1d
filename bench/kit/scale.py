"""Measures how taskkeep's costs grow with its work, as ratios within one run."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict

from . import (
    ROOT,
    Fault,
    Json,
    build,
    cli,
    growth,
    overload,
    page,
    pressure,
    search,
    teams,
    trouble,
)
from .figure import Figure, Setting

CHECKS: dict[str, Callable[[Setting], Iterator[Figure]]] = {
    "stored": growth.stored,
    "search": search.words,
    "paused": growth.paused,
    "chunks": pressure.chunks,
    "streams": pressure.streams,
    "file": pressure.file,
    "memory": overload.peaks,
    "poison": trouble.poison,
    "webhooks": trouble.webhooks,
    "children": teams.children,
    "joins": teams.joins,
    "chat": teams.chat,
    "steering": teams.steering,
}


def main() -> int:
    parser = cli.parser(__doc__)
    parser.epilog = "Exits with 1 if a reply is wrong, or a figure misses its target."
    parser.add_argument(
        "--checks",
        nargs="+",
        choices=CHECKS,
        default=list(CHECKS),
        metavar="NAME",
        help=f"of {', '.join(CHECKS)} (default: all)",
    )
    parser.add_argument(
        "--shrink",
        type=int,
        choices=(1, 10, 100),
        default=1,
        help="divide the sizes and times by this, for a quick look",
    )
    options = parser.parse_args()
    if options.saved:
        results = cli.load(options.saved, "checks")
    else:
        if options.publish:
            _require_all(options.checks, options.shrink)
        cli.require("wrk")
        binaries = build.taskkeep(options.taskkeep_dir)
        results = {"machine": cli.machine(options.cache), "shrink": options.shrink, "checks": {}}
        for name in (name for name in CHECKS if name in options.checks):
            os.sync()
            with cli.scratch(options.cache) as folder:
                results["checks"][name] = _run(name, Setting(binaries, folder, options.shrink))
        cli.save(results, options.cache / "scale.json")
    figures = [Figure(**figure) for check in results["checks"].values() for figure in check]
    head = ["Work", "Measured", "Ratio", "Target", "Result"]
    lines = page.table(head, [figure.line() for figure in figures])
    report = f"{page.describe(results['machine'])}\n\n{lines}"
    print(report)
    if results["shrink"] > 1:
        print("\nThe targets are for the full size. At this one, fixed costs weigh more.")
    if options.publish:
        _require_all(list(results["checks"]), results["shrink"])
        facts = page.table(head[:3], [figure.line()[:3] for figure in figures])
        page.publish("scale", f"{page.describe(results['machine'])}\n\n{facts}")
        cli.save(results, ROOT / "bench/results/scale.json")
    return 1 if any(figure.met is False for figure in figures) else 0


def _require_all(checks: list[str], shrink: int) -> None:
    if set(checks) != set(CHECKS) or shrink != 1:
        raise Fault("--publish needs a run of every check, at full size.")


def _run(name: str, setting: Setting) -> list[Json]:
    """A check that fails keeps the figures that it had, and does not stop the others."""
    cli.progress(f"{name}:")
    figures = []
    try:
        for figure in CHECKS[name](setting):
            cli.progress("  " + "  ".join(figure.line()))
            figures.append(figure)
    except (Fault, OSError) as fault:
        cli.progress(f"  error: {fault}")
        reason = " ".join(str(fault).replace("|", " ").split())[:200]
        figures.append(Figure(f"The `{name}` check", reason, target="no fault", met=False))
    return [asdict(figure) for figure in figures]
