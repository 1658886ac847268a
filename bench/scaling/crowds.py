"""The kinds of unrelated work. Each lasts as long as its context."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from itertools import cycle

from baton import v1

from peers.process import PATIENCE
from peers.workers.baton import bearer

from .client import HOUR, Client, connected, many, to_agent, to_capability
from .operations import CONVERSATION, LABELS, LENDER, Scene

Crowd = Callable[[Client, Scene, int], AbstractAsyncContextManager[None]]

_AGENTS, _WAITS_PER_CONNECTION = 10, 100


@asynccontextmanager
async def _queued(client: Client, _: Scene, count: int) -> AsyncIterator[None]:
    sender = await _others(client)
    await many(
        count,
        lambda n: client.send(
            sender, to_agent(f"other-{n // 2 % _AGENTS}") if n % 2 else to_capability("other")
        ),
    )
    yield


@asynccontextmanager
async def _ended(client: Client, _: Scene, count: int) -> AsyncIterator[None]:
    await _cancel_many(client, await _others(client), to_agent("other-0"), count)
    yield


@asynccontextmanager
async def _leases(client: Client, _: Scene, count: int) -> AsyncIterator[None]:
    sender = await client.add("other")
    holders = await client.add_many("other", _AGENTS, "other")
    await many(count, lambda n: client.hold(sender, holders[n % _AGENTS], to_capability("other")))
    yield


@asynccontextmanager
async def _idle(client: Client, _: Scene, count: int) -> AsyncIterator[None]:
    tokens = await client.add_many("idle", count, "other")
    request = v1.ReceiveHandoffRequest()
    request.wait.FromSeconds(HOUR)

    async def until_waiting(number: int) -> None:
        while not (await client.agent(f"idle-{number}")).waiting_receivers:
            await asyncio.sleep(0.05)

    async with AsyncExitStack() as stack:
        connections = [
            await stack.enter_async_context(connected(client.server))
            for _number in range(0, count, _WAITS_PER_CONNECTION)
        ]
        calls = [
            connection.handoffs.ReceiveHandoff(request, metadata=bearer(token))
            for token, connection in zip(tokens, cycle(connections))
        ]
        await asyncio.wait_for(many(count, until_waiting), PATIENCE)
        yield
        if any(call.done() for call in calls):
            raise RuntimeError("an idle agent stopped waiting")


@asynccontextmanager
async def _children(client: Client, scene: Scene, count: int) -> AsyncIterator[None]:
    root = await client.hold(await client.add("other"), scene.lender_token, to_agent(LENDER))
    await client.send_many(root.lease.token, to_agent(LENDER), count)
    yield


@asynccontextmanager
async def _one_filter(client: Client, _: Scene, count: int) -> AsyncIterator[None]:
    sender = await _others(client)
    labeled, in_conversation = to_agent("other-0"), to_agent("other-0")
    labeled.metadata.labels.update(LABELS)
    in_conversation.metadata.conversation_id = CONVERSATION
    for envelope in (labeled, in_conversation):
        await _cancel_many(client, sender, envelope, count // 3)
    await client.send_many(sender, to_agent("other-0"), count - count // 3 * 2)
    yield


# Each with the smaller of its two amounts.
KINDS: Mapping[str, tuple[Crowd, int]] = {
    "Queued": (_queued, 1_000),
    "Ended": (_ended, 1_000),
    "Leases": (_leases, 1_000),
    "Idle agents": (_idle, 200),
    "Children": (_children, 1_000),
    "One filter": (_one_filter, 1_000),
}
# What the servers must allow for these.
SETTINGS = {"BATON_MAX_WAIT": f"{HOUR}s", "BATON_MAX_TREE_HANDOFFS": "20000"}


async def _others(client: Client) -> str:
    """Adds agents that never receive, and gives the token of one that sends to them."""
    await client.add_many("other", _AGENTS, "other")
    return await client.add("other")


async def _cancel_many(client: Client, sender: str, envelope: v1.Envelope, count: int) -> None:
    ids = await client.send_many(sender, envelope, count)
    await many(count, lambda number: client.cancel(sender, ids[number]))
