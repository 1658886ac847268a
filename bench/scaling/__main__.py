"""The command line of bench/scale."""

import argparse
import asyncio
import os
import platform
from collections.abc import Awaitable, Callable, Iterable, Mapping

from peers import programs
from peers.model import MANY
from peers.process import interruptibly

from . import databases, history, memory, payload, postgres, soak
from .plan import Plan
from .report import say

_MEASURES: Mapping[str, Callable[[Plan], Awaitable[None]]] = {
    "databases": databases.measure,
    "sqlite-history": history.measure,
    "postgres-soak": soak.measure,
    "payload": payload.measure,
    "memory": memory.measure,
}
_ON_POSTGRES = {"databases", "postgres-soak"}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/scale",
        description="Measures how Baton holds up as its load grows, and prints Markdown.",
        epilog="BATON_BIN names Baton's binary. Without it, a `dist` build is made.",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=_MEASURES,
        default=list(_MEASURES),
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
    arguments = parser.parse_args()
    if not 0.001 <= arguments.scale <= 1:
        parser.error("--scale must be from 0.001 to 1")
    return arguments


async def _run(plan: Plan, names: Iterable[str]) -> None:
    for name in dict.fromkeys(names):
        say(f"### {name}")
        await _MEASURES[name](plan)


def _main() -> None:
    arguments = _arguments()
    plan = Plan(programs.baton(), arguments.scale)
    say(
        f"Baton {programs.version(plan.program)}. Rates are round trips a second under "
        f"`baton bench` with {MANY} senders. Servers and clients shared "
        f"{len(os.sched_getaffinity(0))} {platform.machine()} cores."
    )
    # Before the first measure, so that a missing PostgreSQL does not waste a run.
    if _ON_POSTGRES.intersection(arguments.only):
        say(asyncio.run(postgres.setup()))
    if plan.scale != 1:
        say(f"**Counts and times are at {plan.scale:g} of their size, which proves no target.**")
    asyncio.run(_run(plan, arguments.only))


if __name__ == "__main__":
    interruptibly(_main)
