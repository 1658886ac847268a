"""SQLite as its history grows: the console, the writer beside it, and the rate."""

import asyncio
import json
from collections.abc import Mapping

from peers import task
from peers.model import figure
from peers.systems.baton import WORKER, exchange
from peers.systems.baton_server import Server

from . import crowded, fill, pages, rates, servers
from .plan import ENDED, Plan
from .report import Finding, Goal, say, show

# More than a page of the list holds.
_OLDEST = 60


async def measure(plan: Plan) -> None:
    async with servers.on_sqlite(plan) as server:
        reads = pages.readers(server, WORKER, await _oldest(server))
        per_second = (await rates.warmed(server)).per_second
        say(f"The empty rate is {figure(per_second)}.")

        times = max(5, plan.count(200))
        few = await fill.end(server, plan.count(ENDED // 10), per_second)
        before = await pages.timed(reads, times)
        many = await fill.end(server, plan.count(ENDED), per_second)
        after = await pages.timed(reads, times)
        say(
            f"Medians of {times} reads in ms, with {many:,} ended against {few:,}. The agent and "
            "the handoff are the oldest, and none has failed. The statistics gain a row for each "
            "run of `baton bench`, which has agents of its own."
        )
        show(
            Finding(
                f"`{name}`, {timing.rows} rows against {before[name].rows}",
                timing.median_ms,
                before[name].median_ms,
                Goal("at most", 2),
            )
            for name, timing in after.items()
        )

        await _writer(server, reads)
        await crowded.compare(plan, server, per_second, servers.on_sqlite)


async def _oldest(server: Server) -> str:
    """Ends handoffs for an agent that stays, so that its filter fills a page at any size."""
    async with exchange(server, 1) as round_trip:
        for _ in range(_OLDEST):
            task.check(await round_trip(task.encode(task.TASK)))
    return str(json.loads(await server.command("list", "--json"))["handoffs"][-1]["id"])


async def _writer(server: Server, reads: Mapping[str, pages.Read]) -> None:
    done = 0

    async def while_reading() -> rates.Rate:
        nonlocal done
        async with asyncio.TaskGroup() as group:
            load = group.create_task(rates.over(server, server.trial.seconds))
            while not load.done():
                for read in reads.values():
                    await read()
                    done += 1
        return load.result()

    busy, alone = await rates.in_turns(
        while_reading, lambda: rates.over(server, server.trial.seconds)
    )
    say(
        f"One client read all of these in a loop, {done:,} reads in all, on the writer's cores. "
        "A stall is taken to be half the rate, or twice the p99."
    )
    name = "while they are read, against while they are not"
    show(
        [
            Finding(f"Rate {name}", busy.per_second, alone.per_second, Goal("at least", 0.5)),
            Finding(f"p99 in ms {name}", busy.p99_ms, alone.p99_ms, Goal("at most", 2)),
        ]
    )
