"""Runs the trials, one at a time."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from . import programs
from .model import MANY, Outcome, Results, System, Trial
from .systems import a2a, baton, baton_bench, nats, restate, temporal
from .targets import BATON, BATON_BENCH, RESTATE

SYSTEMS: Mapping[str, System] = {
    BATON: baton.SYSTEM,
    BATON_BENCH: baton_bench.SYSTEM,
    RESTATE: restate.SYSTEM,
    "temporal": temporal.SYSTEM,
    "a2a": a2a.SYSTEM,
    "nats": nats.SYSTEM,
}

T = TypeVar("T")


async def run(servers: Mapping[str, Path], seconds: float) -> Results:
    """`servers` has the program of each system to measure."""

    async def trial(key: str, senders: int, measure: Callable[[Trial], Awaitable[T]]) -> T:
        print(f"Measuring {key}, {senders} at a time", file=sys.stderr)
        # Not in /tmp, which may be memory, where a sync costs nothing.
        with TemporaryDirectory(prefix="trial-", dir=programs.HOME) as folder:
            return await measure(Trial(servers[key], Path(folder), senders, seconds))

    outcomes, echo = {}, None
    for key, program in servers.items():
        system = SYSTEMS[key]
        outcomes[key] = Outcome(
            name=system.name,
            version=system.version(program),
            setup=system.setup,
            guarantees=system.guarantees,
            one=await trial(key, 1, system.measure),
            many=await trial(key, MANY, system.measure),
        )
    if BATON_BENCH in servers:
        echo = await trial(BATON_BENCH, MANY, baton_bench.round_trips_per_echo_call)
    return Results(seconds, outcomes, echo)
