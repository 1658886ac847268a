"""The slowest heartbeat of an unrelated holder, while the server does a large piece of work."""

import asyncio
import time

import grpc
from baton import v1

from peers.model import figure
from peers.report import table

from . import servers, upheavals
from .client import Client, connected, to_agent
from .costs import cpu_seconds
from .plan import Plan
from .report import progress, say
from .upheavals import Upheaval

_TARGET_MS = 250
_PAUSE = 0.02
_MOST_SECONDS = 300
# The share of a core, over that of the heartbeats alone, below which a server is at rest.
_RESTING = 0.05


async def measure(plan: Plan, database: str) -> bool:
    rows, are_met = [], []
    for prepare in (
        upheavals.canceling,
        upheavals.narrowing,
        upheavals.joining,
        upheavals.falling_due,
    ):
        progress(f"Preparing for {prepare.__name__.replace('_', ' ')}")
        async with (
            servers.STARTS[database](plan) as server,
            connected(server) as client,
            connected(server) as bystander,
        ):
            token = await bystander.add("bystander")
            held = await bystander.hold(token, token, to_agent("bystander"))
            async for upheaval in prepare(plan, client):
                beats, seconds, faults = await _during(upheaval, bystander, held)
                are_met.append(max(beats) < _TARGET_MS and not faults)
                verdict = ", ".join(["yes" if are_met[-1] else "**no**", *sorted(faults)])
                figures = [figure(seconds), f"{len(beats):,}", figure(max(beats))]
                rows.append([upheaval.name, *figures, verdict])
    head = ("While", "Seconds", "Heartbeats", "Slowest in ms", f"Under {_TARGET_MS} ms")
    say(table(head, rows))
    return all(are_met)


async def _during(
    upheaval: Upheaval, bystander: Client, held: v1.Delivery
) -> tuple[list[float], float, set[str]]:
    """Each heartbeat's ms, about how long the work took, and what went wrong."""
    beats: list[float] = []
    faults: set[str] = set()
    pid, is_over = bystander.server.pid, False

    async def beat() -> None:
        while not is_over:
            start = time.perf_counter()
            try:
                await asyncio.wait_for(bystander.heartbeat(held), _MOST_SECONDS)
            except (grpc.aio.AioRpcError, TimeoutError):
                faults.add("a heartbeat failed")
            beats.append((time.perf_counter() - start) * 1000)
            await asyncio.sleep(_PAUSE)

    async with asyncio.TaskGroup() as group:
        group.create_task(beat())
        # Capped, in case the server is still busy with what filled it.
        resting = min(await _busy(pid, 0.5), 2 * _RESTING) + _RESTING
        start = end = time.monotonic()
        try:
            async with asyncio.timeout(_MOST_SECONDS):
                await upheaval.begin()
                if upheaval.is_timer:
                    start = time.monotonic()
                while not await upheaval.has_ended():
                    await asyncio.sleep(0.25)
                end = time.monotonic()
                # Work that changes nothing, such as reading a whole queue, shows only as CPU.
                while await _busy(pid, 1) > resting:
                    end = time.monotonic()
        except (grpc.aio.AioRpcError, TimeoutError) as error:
            progress(f"{upheaval.name}: {error!r}")
            faults.add("the work did not finish")
            end = time.monotonic()
        is_over = True
    return beats, end - start, faults


async def _busy(pid: int, seconds: float) -> float:
    before = cpu_seconds(pid)
    await asyncio.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds
