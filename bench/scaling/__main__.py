"""The command line of bench/scale."""

import argparse
import asyncio
import os
import platform
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path

from peers import programs
from peers.model import MANY
from peers.process import interruptibly

from . import (
    crowded,
    databases,
    files,
    footprint,
    greedy,
    history,
    memory,
    payload,
    postgres,
    search,
    servers,
    soak,
    stalls,
    streams,
    throughput,
    unrelated,
)
from .plan import Plan
from .report import say

_MEASURES: Mapping[str, Callable[[Plan], Awaitable[None]]] = {
    "databases": databases.measure,
    "sqlite-history": history.measure,
    "postgres-history": crowded.on_postgres,
    "footprint": footprint.measure,
    "postgres-soak": soak.measure,
    "payload": payload.measure,
    "memory": memory.measure,
}
# These run on each database in turn, and say whether they met their targets.
_CHECKS: Mapping[str, Callable[[Plan, str], Awaitable[bool]]] = {
    "stalls": stalls.measure,
    "unrelated": unrelated.measure,
    "throughput": throughput.measure,
    "streams": streams.measure,
    "search": search.measure,
}
# These say so too, but run once, on a server with its defaults.
_DEFAULT_CHECKS: Mapping[str, Callable[[Plan], Awaitable[bool]]] = {
    "greedy": greedy.measure,
    "files": files.measure,
}
_NAMES = (*_MEASURES, *_CHECKS, *_DEFAULT_CHECKS)
_ON_POSTGRES = {"databases", "postgres-history", "postgres-soak"}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/scale",
        description="Measures how Baton holds up as its load grows, and prints Markdown.",
        epilog="BATON_BIN names Baton's binary. Without it, a `dist` build is made. "
        "The status is 1 if stalls, unrelated, throughput, streams, search, greedy or files "
        "misses a target.",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=_NAMES,
        metavar="NAME",
        help="measure only these, in this order, of: %(choices)s",
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        metavar="F",
        help="shrink counts and times to this share, such as 0.01 (default: %(default)s)",
    )
    parser.add_argument(
        "--database",
        nargs="+",
        choices=servers.STARTS,
        default=list(servers.STARTS),
        metavar="NAME",
        help="run stalls, unrelated, throughput, streams and search only on these, of: %(choices)s",
    )
    parser.add_argument(
        "--against",
        type=lambda path: Path(path).absolute(),
        metavar="BINARY",
        help="the Baton that throughput compares with; without it, throughput is left out",
    )
    arguments = parser.parse_args()
    against = arguments.against
    if against and not (against.is_file() and os.access(against, os.X_OK)):
        parser.error(f"--against is {against}, which is not a program")
    if not arguments.only:
        arguments.only = [name for name in _NAMES if against or name != "throughput"]
    if "throughput" in arguments.only and not against:
        parser.error("throughput needs --against")
    if not 0.001 <= arguments.scale <= 1:
        parser.error("--scale must be from 0.001 to 1")
    return arguments


async def _run(plan: Plan, names: Iterable[str], on: Sequence[str]) -> list[str]:
    """Gives the checks that missed a target."""
    missed = []
    for name in dict.fromkeys(names):
        if name in _MEASURES:
            say(f"### {name}")
            await _MEASURES[name](plan)
            continue
        if name in _DEFAULT_CHECKS:
            say(f"### {name}")
            if not await _DEFAULT_CHECKS[name](plan):
                missed.append(name)
            continue
        for database in dict.fromkeys(on):
            say(f"### {name} on {database}")
            if not await _CHECKS[name](plan, database):
                missed.append(f"{name} on {database}")
    return missed


def _main() -> None:
    arguments = _arguments()
    plan = Plan(programs.baton(), arguments.scale, arguments.against)
    say(
        f"Baton {programs.version(plan.program)}. Rates are round trips a second under "
        f"`baton bench` with {MANY} senders. Servers and clients shared "
        f"{len(os.sched_getaffinity(0))} {platform.machine()} cores."
    )
    # Before the first measure, so that a missing PostgreSQL does not waste a run.
    on_postgres = _ON_POSTGRES.union(_CHECKS if "postgres" in arguments.database else ())
    if on_postgres.intersection(arguments.only):
        say(asyncio.run(postgres.setup()))
    if plan.scale != 1:
        say(f"**Counts and times are at {plan.scale:g} of their size, which proves no target.**")
    if missed := asyncio.run(_run(plan, arguments.only, arguments.database)):
        sys.exit(f"bench: a target was missed in {', '.join(missed)}")


if __name__ == "__main__":
    interruptibly(_main)
