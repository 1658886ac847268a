"""Rates under `baton bench`, taken in turns because a machine's speed drifts."""

import statistics
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from peers.model import figure
from peers.systems.baton_server import Server

from .plan import Plan
from .report import progress
from .servers import Start

TURNS = 5


@dataclass(frozen=True)
class Rate:
    per_second: float
    p99_ms: float


async def over(server: Server, seconds: float) -> Rate:
    figures = await server.bench(seconds, "--no-echo")
    return Rate(figures["round_trips_per_second"], figures["p99_ms"])


async def warmed(server: Server) -> Rate:
    await over(server, server.trial.warm_up)
    return await over(server, server.trial.seconds)


async def when_empty(plan: Plan, start: Start) -> Rate:
    async with start(plan) as server:
        return await warmed(server)


async def in_turns(*sides: Callable[[], Awaitable[Rate]]) -> list[Rate]:
    """Each side's medians."""
    turns = []
    for turn in range(1, TURNS + 1):
        turns.append([await side() for side in sides])
        rates = " against ".join(figure(rate.per_second) for rate in turns[-1])
        progress(f"Turn {turn} of {TURNS}: {rates} a second")
    return [
        Rate(
            statistics.median(rate.per_second for rate in side),
            statistics.median(rate.p99_ms for rate in side),
        )
        for side in zip(*turns, strict=True)
    ]
