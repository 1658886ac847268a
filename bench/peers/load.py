"""Drives Python senders, each of which starts a round trip when its last one ends."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable

from . import task, usage
from .model import Figures, Trial
from .process import PATIENCE

# Hands over the task under a new key, and gives the decoded result.
RoundTrip = Callable[[], Awaitable[object]]


async def measure(trial: Trial, server: int, round_trip: RoundTrip) -> Figures:
    # The first result shows that the worker is up, so that the warm-up is not spent waiting for it.
    await _drive(round_trip, senders=1, seconds=0)
    await _drive(round_trip, trial.senders, trial.warm_up)
    cpu, start = usage.cpu_seconds(server), time.monotonic()
    times = await _drive(round_trip, trial.senders, trial.seconds)
    return Figures(
        per_second=len(times) / (time.monotonic() - start),
        p50_ms=statistics.median(times) * 1000,
        cpu_ms=(usage.cpu_seconds(server) - cpu) / len(times) * 1000,
        peak_mib=usage.peak_mib(server),
    )


async def _drive(round_trip: RoundTrip, senders: int, seconds: float) -> list[float]:
    times: list[float] = []
    end = time.monotonic() + seconds

    async def send() -> None:
        while not times or time.monotonic() < end:
            began = time.monotonic()
            task.check(await round_trip())
            times.append(time.monotonic() - began)

    async with asyncio.timeout(seconds + PATIENCE), asyncio.TaskGroup() as group:
        for _ in range(senders):
            group.create_task(send())
    return times
