"""Measures taskkeep beside A2A servers and durable engines, in fresh processes, round by round."""

import argparse
import os
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

from . import ROOT, Fault, Json, build, chart, cli, engines, page, standings, targets
from .rows import ROWS
from .servers import SERVERS
from .trial import Trial

ROUNDS = 3


def _options() -> argparse.Namespace:
    parser = cli.parser(__doc__)
    parser.epilog = "Exits with 1 if taskkeep gave a bad reply, or a ratio is under its must."
    for option, known, default in (("--rows", ROWS, "all"), ("--servers", SERVERS, "each row's")):
        parser.add_argument(
            option,
            nargs="+",
            choices=known,
            metavar="NAME",
            help=f"of {', '.join(known)} (default: {default})",
        )
    for option, usual, meaning in (
        ("--rounds", None, f"times that each server runs each row ({ROUNDS}, or 1 if it is slow)"),
        ("--seconds", 2, "length of each measured load (2)"),
        ("--stream-limit", 12, "seconds after which a stream is given up (12)"),
    ):
        parser.add_argument(option, type=cli.positive, default=usual, metavar="N", help=meaning)
    parser.add_argument(
        "--release-dir",
        type=cli.absolute,
        metavar="DIR",
        help="also measure an earlier release: DIR is target/release in its checkout",
    )
    parser.add_argument("--build-only", action="store_true", help="build, and measure nothing")
    return parser.parse_args()


def _plan(options: argparse.Namespace) -> dict[str, list[str]]:
    """Who runs each row. Servers that are named run every row that is named, even another's."""
    named = options.servers or []
    if not options.release_dir and any(SERVERS[name].release for name in named):
        raise Fault("The release's servers need --release-dir.")
    plan = {}
    for row in options.rows or ROWS:
        own = [
            each for each in ROWS[row].servers if options.release_dir or not SERVERS[each].release
        ]
        plan[row] = named if options.rows and named else [n for n in own if n in (named or own)]
    return {row: names for row, names in plan.items() if names}


def main() -> int:
    options = _options()
    if options.saved:
        results = cli.load(options.saved, "samples")
    else:
        plan = _plan(options)
        if options.publish:
            _require_all(plan)
        cli.require("wrk")
        servers = [SERVERS[name] for names in plan.values() for name in names]
        ours = any(server.ours for server in servers)
        binaries = build.taskkeep(options.taskkeep_dir) if ours else Path()
        folders = {folder for server in servers for folder in (server.peers, server.needs)}
        for folder in sorted(filter(None, folders)):
            build.peers(folder, options.cache)
        if options.build_only:
            return 0
        if any(server.engine for server in servers):
            engines.leave_the_network()
        results = _measure(options, binaries, plan)
        cli.save(results, options.cache / "compare.json")
    print(f"{standings.markdown(results)}\n\n{targets.markdown(results)}".rstrip())
    picture = chart.svg(results)
    options.cache.mkdir(parents=True, exist_ok=True)
    (options.cache / "compare.svg").write_text(picture)
    if options.publish:
        _require_all(results["samples"])
        tables = standings.markdown(results, publish=True)
        page.publish("compare", f"![The first figures below, as bars](performance.svg)\n\n{tables}")
        (ROOT / "docs/performance.svg").write_text(picture)
        cli.save(results, ROOT / "bench/results/compare.json")
    return 0 if standings.faultless(results) and targets.met(results) else 1


def _require_all(measured: Mapping[str, Collection[str]]) -> None:
    for name, row in ROWS.items():
        if any(
            each not in measured.get(name, []) for each in row.servers if not SERVERS[each].release
        ):
            raise Fault("--publish needs a run of every row, with each of its servers.")


def _measure(options: argparse.Namespace, binaries: Path, plan: dict[str, list[str]]) -> Json:
    samples: Json = {row: {name: [] for name in names} for row, names in plan.items()}
    machine, rounds = cli.machine(options.cache), options.rounds or ROUNDS
    for number in range(rounds):
        for row, names in plan.items():
            # Each round starts elsewhere, so that no server always has the same place in the order.
            shift = number * len(names) // rounds
            for name in names[shift:] + names[:shift]:
                earlier, began = samples[row][name], time.monotonic()
                if earlier and not options.rounds and (ROWS[row].once or SERVERS[name].slow):
                    continue
                earlier.append(sample := _sample(options, binaries, row, name))
                cells = [standings.Cell(ROWS[row], [sample], key) for key in ROWS[row].figures]
                figures = "; ".join(cell.in_full() for cell in cells)
                place = f"round {number + 1}  {row:11} {name:19} {time.monotonic() - began:3.0f} s"
                cli.progress(f"{place}  {figures}  {sample.get('fault', '')}".rstrip())
    settings = {"rounds": rounds, "seconds": options.seconds}
    return {"machine": machine, "settings": settings, "samples": samples}


def _sample(options: argparse.Namespace, binaries: Path, row: str, name: str) -> Json:
    server, checkout = SERVERS[name], ROOT
    if server.release:
        binaries, checkout = options.release_dir, options.release_dir.parents[1]
    # The last server's unsynced writes, and the deletion of its store, must not slow this one.
    os.sync()
    with cli.scratch(options.cache) as folder, ExitStack() as lasting:
        times = options.seconds, options.stream_limit
        trial = Trial(server, binaries, checkout, options.cache, folder, *times, lasting)
        try:
            return {"tried": 1, "bad": 0} | ROWS[row].measure(trial)
        except (Fault, OSError) as fault:
            return {"tried": 1, "bad": 1, "fault": str(fault)}
