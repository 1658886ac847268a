"""A search among many handoffs, against the same among a tenth of them."""

import asyncio
import heapq
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import grpc
from baton import v1

from . import pages, servers
from .client import HOUR, Client, connected, many
from .plan import Plan
from .report import Finding, Goal, progress, say, show

_HANDOFFS, _TIMES, _PAGE, _CUSTOMERS = 1_000_000, 200, 100, 100
# So that no order has a customer's number.
_FIRST_ORDER = 10_000_000
_TARGET = Goal("at most", 2)


@dataclass(frozen=True)
class Query:
    text: str
    # The first page, from the newest.
    ids: Sequence[str]
    goal: Goal | None = _TARGET


async def measure(plan: Plan, database: str) -> bool:
    findings = await run(plan, database)
    say(
        f"Medians of {_times(plan)} calls of ListHandoffs in ms, with {plan.count(_HANDOFFS):,} "
        f"queued against {plan.count(_HANDOFFS // 10):,}, for pages of {_PAGE}. Goals are like "
        f'"{_goal(7)}". Every answer had the right ids. The list without a search shows how far '
        "the machine's own speed moved."
    )
    show(findings)
    return all(finding.is_met for finding in findings)


async def run(plan: Plan, database: str) -> list[Finding]:
    timings = []
    ids: dict[int, str] = {}
    async with servers.STARTS[database](plan) as server, connected(server) as client:
        await client.add("refunds")
        # With two, neither comes near the limit on a sender's backlog.
        senders = await client.add_many("shop", 2)
        for count in (plan.count(_HANDOFFS // 10), plan.count(_HANDOFFS)):
            await _fill(client, senders, ids, count)
            await _until_indexed(client)
            queries = _queries(ids)
            reads = {name: partial(_read, client, query) for name, query in queries.items()}
            timings.append(await pages.timed(reads, _times(plan)))
    before, after = timings
    return [
        Finding(
            f"{name}, {timing.rows} rows against {before[name].rows}",
            timing.median_ms,
            before[name].median_ms,
            queries[name].goal,
        )
        for name, timing in after.items()
    ]


def _times(plan: Plan) -> int:
    return max(15, plan.count(_TIMES))


def _goal(number: int) -> str:
    return f"Refund order {_FIRST_ORDER + number} for customer {number % _CUSTOMERS}"


def _queries(ids: Mapping[int, str]) -> dict[str, Query]:
    def order(number: int, beside: str = "") -> Query:
        return Query(f"{beside}{_FIRST_ORDER + number}", [ids[number]])

    last, newest = len(ids) - 1, heapq.nlargest(_PAGE, ids.values())
    of_customer = heapq.nlargest(_PAGE, (ids[n] for n in range(7, len(ids), _CUSTOMERS)))
    return {
        "The first order's number": order(0),
        "The last order's number": order(last),
        "A word that all have": Query("refund", newest),
        "That word and the first order's number": order(0, "refund "),
        "That word and the last order's number": order(last, "refund "),
        "A word that none has": Query("invoice", []),
        f"A customer's number, which 1 in {_CUSTOMERS} has": Query("7", of_customer, goal=None),
        "No search": Query("", newest, goal=None),
    }


async def _fill(client: Client, senders: Sequence[str], ids: dict[int, str], count: int) -> None:
    """Queues orders until `ids` has `count` of them, by their numbers."""
    first, began = len(ids), time.monotonic()

    async def send(offset: int) -> None:
        number = first + offset
        envelope = v1.Envelope(route=v1.Route(agent="refunds"), task=v1.Task(goal=_goal(number)))
        ids[number] = await client.send(senders[number % len(senders)], envelope)
        if len(ids) % 50_000 == 0 or len(ids) == count:
            progress(f"{len(ids):,} of {count:,} are queued after {time.monotonic() - began:.0f} s")

    await many(count - first, send)


async def _until_indexed(client: Client) -> None:
    """A search waits for the index, and fails if that is far behind."""
    began = time.monotonic()
    async with asyncio.timeout(HOUR):
        while True:
            try:
                await client.listed(v1.ListHandoffsRequest(search="refund"))
                break
            except grpc.aio.AioRpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                progress(f"Waiting for the index: {error.details()}")
                await asyncio.sleep(1)
    progress(f"The first search was answered after {time.monotonic() - began:.1f} s")


async def _read(client: Client, query: Query) -> int:
    listed = await client.listed(v1.ListHandoffsRequest(search=query.text, page_size=_PAGE))
    if [handoff.id for handoff in listed] != query.ids:
        counts = f"{len(listed)}, where {len(query.ids)} were due"
        raise RuntimeError(f"a search for {query.text!r} gave other handoffs: {counts}")
    return len(listed)
