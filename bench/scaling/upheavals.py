"""Large pieces of work that one call or one moment sets off."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from baton import v1

from peers.workers.baton import bearer

from .client import Client, to_agent, to_capability
from .plan import QUEUED, Plan

_TREE, _AGENTS, _DEADLINES = 10_000, 200, 30_000
_TOOLS = [f"mcp__some_server__a_tool_named_{number:04}" for number in range(100)]
# An agent's status counts no further.
_MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Upheaval:
    name: str
    begin: Callable[[], Awaitable[object]]
    has_ended: Callable[[], Awaitable[bool]]
    # Then `begin` only waits for the moment.
    is_timer: bool = False


async def canceling(plan: Plan, client: Client) -> AsyncIterator[Upheaval]:
    sender, root, children = await _tree(plan, client)
    yield Upheaval(
        f"A tree of {len(children) + 1:,} is canceled",
        lambda: client.cancel(sender, root.handoff.id),
        lambda: _has_queued(client, "worker-0", 0),
    )


async def narrowing(plan: Plan, client: Client) -> AsyncIterator[Upheaval]:
    _, root, children = await _tree(plan, client)
    await client.add("successor")
    request = v1.TransferHandoffRequest(
        routes=[v1.Route(agent="successor")], policy=_allowing(_TOOLS[1:])
    )
    children.sort()
    watched = [*children[:: max(1, len(children) // 10)], children[-1]]

    async def has_ended() -> bool:
        for child in watched:
            if _TOOLS[0] in (await client.status(child)).policy.allowed_tools.values:
                return False
        return True

    if await has_ended():
        raise RuntimeError("the children lack the tool before the tree has narrowed")
    yield Upheaval(
        f"A tree of {len(children) + 1:,} narrows",
        lambda: client.handoffs.TransferHandoff(request, metadata=bearer(root.lease.token)),
        has_ended,
    )


async def joining(plan: Plan, client: Client) -> AsyncIterator[Upheaval]:
    agents, queued = plan.count(_AGENTS), plan.count(QUEUED)
    await client.add_many("worker", agents, "work")
    role = v1.Role(name="lacking", tools=v1.StringList(values=_TOOLS[1:2]))
    await client.admin.PutRole(v1.PutRoleRequest(role=role), metadata=client.operator)
    envelope = to_capability("work")
    envelope.task.required_tools.append(_TOOLS[0])
    envelope.policy.CopyFrom(_allowing(_TOOLS[:1]))
    await client.send_many(await client.add("sender"), envelope, queued)

    name = f"An agent joins {agents:,} over {queued:,} queued"
    yield Upheaval(
        f"{name}, and is like them",
        lambda: client.add("alike", "work"),
        lambda: _has_queued(client, "alike", min(queued, _MOST_COUNTED)),
    )
    yield Upheaval(
        f"{name}, and lacks a required tool",
        lambda: client.add("unlike", "work", role.name),
        lambda: _has_queued(client, "unlike", 0),
    )


async def falling_due(plan: Plan, client: Client) -> AsyncIterator[Upheaval]:
    count, sender = plan.count(_DEADLINES), await client.add("sender")
    await client.add("absent")
    await client.add("pacer")
    # The deadline must be chosen before the sends, so a tenth as many show how long they take.
    start = time.monotonic()
    await client.send_many(sender, to_agent("pacer"), count // 10)
    due = time.time() + 2 * 10 * (time.monotonic() - start) + 3
    envelope = to_agent("absent")
    envelope.task.deadline.FromMilliseconds(round(due * 1000))
    await client.send_many(sender, envelope, count)
    await asyncio.sleep(due - 1.5 - time.time())

    async def begin() -> None:
        if time.time() > due:
            raise RuntimeError("the deadlines fell due before the measure began")
        await asyncio.sleep(due - time.time())

    yield Upheaval(
        f"{count:,} deadlines fall due",
        begin,
        lambda: _has_queued(client, "absent", 0),
        is_timer=True,
    )


async def _tree(plan: Plan, client: Client) -> tuple[str, v1.Delivery, list[str]]:
    """The sender's token, the held root, and its queued children, which inherit its tools."""
    sender, lead = await client.add("sender"), await client.add("lead")
    await client.add_many("worker", plan.count(50), "work")
    envelope = to_agent("lead")
    envelope.policy.CopyFrom(_allowing(_TOOLS))
    root = await client.hold(sender, lead, envelope)
    count = plan.count(_TREE) - 1
    return sender, root, await client.send_many(root.lease.token, to_capability("work"), count)


def _allowing(tools: list[str]) -> v1.Policy:
    return v1.Policy(allowed_tools=v1.StringList(values=tools))


async def _has_queued(client: Client, agent: str, count: int) -> bool:
    return (await client.agent(agent)).queued == count
