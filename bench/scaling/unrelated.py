"""Each operation's cost beside some unrelated work, and beside ten times as much."""

import statistics
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from peers.model import figure
from peers.report import table

from . import crowds, operations, postgres, restarts, servers
from .client import NothingReceived, connected
from .costs import MOST_GROWTH, Cost, Growth
from .operations import Operation
from .plan import Plan
from .report import progress, say

_SAMPLES, _WARM_UP, _STARTS = 40, 3, 7

# None where the operation did not do what it should.
_Column = dict[str, Growth | None]


async def measure(plan: Plan, database: str) -> bool:
    columns: dict[str, _Column] = {}
    for kind, (crowd, full) in crowds.KINDS.items():
        count = plan.count(full)
        progress(f"{kind}: {count:,} and {10 * count:,}")
        async with _two_databases(database) as settings:
            columns[f"{kind}, {count:,}"] = await _beside(plan, settings, crowd, count)

    say(
        "Median latency beside ten times the amount named, to that beside the amount. In brackets "
        f"is the same for the server's CPU, where that is steady. The target is {MOST_GROWTH} or "
        "less, and a miss is bold. The ms are a median over the smaller amounts."
    )
    rows = []
    for name in next(iter(columns.values())):
        growths = [column[name] for column in columns.values()]
        usual = [growth.medians_ms[0] for growth in growths if growth]
        cells = (growth.cell() if growth else "**got no work**" for growth in growths)
        rows.append([name, figure(statistics.median(usual)) if usual else "", *cells])
    say(table(["Operation", "ms", *columns], rows))
    return all(it and it.is_met for column in columns.values() for it in column.values())


@asynccontextmanager
async def _two_databases(database: str) -> AsyncIterator[list[Mapping[str, str]]]:
    """The settings of two servers."""
    if database == "sqlite":
        yield [crowds.SETTINGS, crowds.SETTINGS]
        return
    async with postgres.cluster() as cluster:
        urls = [await cluster.create_database(name) for name in ("little", "much")]
        yield [{**crowds.SETTINGS, "BATON_DATABASE": url} for url in urls]


async def _beside(
    plan: Plan, settings: Sequence[Mapping[str, str]], crowd: crowds.Crowd, count: int
) -> _Column:
    samples = max(9, plan.count(_SAMPLES))
    async with AsyncExitStack() as stack:
        pair = [await stack.enter_async_context(servers.with_settings(plan, it)) for it in settings]
        async with AsyncExitStack() as work:
            sides = []
            for server, amount in zip(pair, (count, 10 * count), strict=True):
                client = await work.enter_async_context(connected(server))
                scene = await operations.prepare(client, _WARM_UP + samples)
                await work.enter_async_context(crowd(client, scene, amount))
                sides.append(scene.operations)
            little, much = sides
            column = {
                name: await _in_turns(little[name], much[name], _WARM_UP, samples)
                for name in little
            }

        for server in pair:
            await restarts.stop(server.pid)
        column["Start to ready"] = await _in_turns(
            lambda _: restarts.start(pair[0], settings[0]),
            lambda _: restarts.start(pair[1], settings[1]),
            warm_up=0,
            samples=max(3, plan.count(_STARTS)),
        )
    return column


async def _in_turns(
    little: Operation, much: Operation, warm_up: int, samples: int
) -> Growth | None:
    costs: tuple[list[Cost], list[Cost]] = ([], [])
    sides = list(zip((little, much), costs, strict=True))
    try:
        for number in range(warm_up + samples):
            # Neither is always the first.
            sides.reverse()
            for operation, found in sides:
                found.append(await operation(number))
    except NothingReceived:
        return None
    return Growth(costs[0][warm_up:], costs[1][warm_up:])
