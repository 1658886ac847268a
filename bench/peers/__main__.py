"""The command line of bench/compare."""

import argparse
import asyncio
import sys
from pathlib import Path

from . import chart, programs, report
from .process import interruptibly
from .run import SYSTEMS, run


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Measures round trips through Baton and its peers, and prints Markdown.",
        epilog="BATON_BIN names Baton's binary. Without it, a `dist` build is made.",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=10,
        metavar="S",
        help="how long each measurement lasts (default: %(default)s)",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=SYSTEMS,
        default=SYSTEMS,
        metavar="SYSTEM",
        help="measure only these, of: %(choices)s",
    )
    parser.add_argument(
        "--chart",
        type=Path,
        default=programs.HOME / "chart.svg",
        metavar="FILE",
        help="where to draw the SVG (default: target/peers/chart.svg)",
    )
    arguments = parser.parse_args()
    # Linux counts CPU time in hundredths of a second.
    if not 1 <= arguments.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    if arguments.chart.is_dir() or not arguments.chart.parent.is_dir():
        parser.error("--chart must name a file in a folder that exists")
    return arguments


def _main() -> None:
    arguments = _arguments()
    # All before the first trial, so that a missing program does not waste a run.
    servers = {key: system.program() for key, system in SYSTEMS.items() if key in arguments.only}
    results = asyncio.run(run(servers, arguments.seconds))
    print(report.markdown(results))
    arguments.chart.write_text(chart.svg(results))
    print(f"The chart is in {arguments.chart}", file=sys.stderr)


if __name__ == "__main__":
    interruptibly(_main)
