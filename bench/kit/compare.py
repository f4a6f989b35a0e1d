"""Measures taskkeep beside other A2A servers, in fresh processes, round by round."""

import argparse
import os
from pathlib import Path

from . import ROOT, Fault, Json, build, chart, cli, page, standings
from .rows import ROWS, Timing
from .servers import SERVERS, Launch

OURS = [name for name, server in SERVERS.items() if not server.peers]


def _options() -> argparse.Namespace:
    parser = cli.parser(__doc__)
    parser.epilog = "Exits with 1 if taskkeep gave a bad reply, or a ratio is under its must."
    for option, known in (("--rows", ROWS), ("--servers", SERVERS)):
        parser.add_argument(
            option,
            nargs="+",
            choices=known,
            default=list(known),
            metavar="NAME",
            help=f"of {', '.join(known)} (default: all)",
        )
    for option, default, meaning in (
        ("--rounds", 3, "times that each server runs each row"),
        ("--seconds", 3, "length of each measured load"),
        ("--stream-limit", 12, "seconds after which a stream is given up"),
    ):
        parser.add_argument(
            option, type=cli.positive, default=default, metavar="N", help=f"{meaning} ({default})"
        )
    parser.add_argument("--build-only", action="store_true", help="build, and measure nothing")
    return parser.parse_args()


def main() -> int:
    options = _options()
    if options.saved:
        results = cli.load(options.saved, "samples")
    else:
        if options.publish:
            _require_all(dict.fromkeys(options.rows, options.servers))
        cli.require("wrk")
        ours = any(name in OURS for name in options.servers)
        binaries = build.taskkeep(options.taskkeep_dir) if ours else Path()
        for language in sorted({SERVERS[name].peers or "" for name in options.servers} - {""}):
            build.peers(language, options.cache)
        if options.build_only:
            return 0
        results = _measure(options, binaries)
        cli.save(results, options.cache / "compare.json")
    report, picture = standings.markdown(results), chart.svg(results)
    print(report)
    options.cache.mkdir(parents=True, exist_ok=True)
    (options.cache / "compare.svg").write_text(picture)
    if options.publish:
        _require_all({row: list(servers) for row, servers in results["samples"].items()})
        page.publish("compare", f"![The medians below, as bars](performance.svg)\n\n{report}")
        (ROOT / "docs/performance.svg").write_text(picture)
        cli.save(results, ROOT / "bench/results/compare.json")
    return 0 if standings.passed(results) else 1


def _require_all(measured: dict[str, list[str]]) -> None:
    if any(set(measured.get(row, [])) != set(SERVERS) for row in ROWS):
        raise Fault("--publish needs a run of every row and every server.")


def _measure(options: argparse.Namespace, binaries: Path) -> Json:
    rows = [row for row in ROWS if row in options.rows]
    names = [name for name in SERVERS if name in options.servers]
    samples: dict[str, dict[str, list[Json]]] = {row: {name: [] for name in names} for row in rows}
    machine = cli.machine(options.cache)
    for number in range(options.rounds):
        # Each round starts elsewhere, so that no server always has the same place in the order.
        shift = number * len(names) // options.rounds
        for row in rows:
            for name in names[shift:] + names[:shift]:
                earlier = samples[row][name]
                if name not in OURS and earlier and all("over" in each for each in earlier):
                    continue
                earlier.append(_sample(options, binaries, row, name))
                figure = standings.Cell(ROWS[row], earlier[-1:]).in_full()
                fault = earlier[-1].get("fault", "")
                cli.progress(f"round {number + 1}  {row:10}  {name:15}  {figure}  {fault}".rstrip())
    settings = {"rounds": options.rounds, "seconds": options.seconds}
    return {"machine": machine, "settings": settings, "samples": samples}


def _sample(options: argparse.Namespace, binaries: Path, row: str, name: str) -> Json:
    server = SERVERS[name]
    timing = Timing(options.seconds, server.warm_up_seconds, options.stream_limit)
    # The last server's unsynced writes, and the deletion of its store, must not slow this one.
    os.sync()
    with (
        cli.scratch(options.cache) as folder,
        server.start(Launch(binaries, options.cache, folder, ROWS[row].chunks)) as process,
    ):
        try:
            return ROWS[row].measure(process.url, timing)
        except (Fault, OSError) as fault:
            cli.progress("".join(process.log))
            return {"tried": 1, "bad": 1, "fault": str(fault)}
