"""The operations whose cost must not grow, with the few agents and handoffs that they need."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from baton import v1

from . import costs
from .client import Client, to_agent, to_capability
from .costs import Cost

# The list's filters, beside the state of being queued.
LABELS, CONVERSATION = {"team": "listed"}, "listed"
LENDER = "lender"
_LISTED, _CHILDREN = 10, 5

# Takes the number of the sample.
Operation = Callable[[int], Awaitable[Cost]]


@dataclass(frozen=True)
class Scene:
    operations: Mapping[str, Operation]
    lender_token: str


async def prepare(client: Client, samples: int) -> Scene:
    """Comes before the unrelated work, so that what is looked for is the oldest."""
    timed = partial(costs.of, client.server.pid)
    sender, newcomers = await client.add("sender"), await client.add_many("newcomer", samples)
    worker, lender = await client.add("worker", "work"), await client.add(LENDER)
    await client.add("absent")
    await client.add("watched")
    held = await client.hold(sender, worker, to_agent("worker"))
    lent = await client.hold(sender, lender, to_agent(LENDER))
    observer = {"Authorization": f"Bearer {await _observer(client)}"}
    listed = to_agent("watched")
    listed.metadata.CopyFrom(v1.EnvelopeMetadata(labels=LABELS, conversation_id=CONVERSATION))
    await client.send_many(sender, listed, _LISTED)
    filters = v1.ListHandoffsRequest(
        labels=LABELS, conversation_id=CONVERSATION, states=[v1.HANDOFF_STATE_QUEUED]
    )

    async def round_trip(envelope: v1.Envelope) -> None:
        await client.send(sender, envelope)
        await client.finish(await client.take(worker))

    async def lend(_: int) -> Cost:
        child = await client.send(lent.lease.token, to_agent(LENDER))
        cost = await timed(lambda: client.take(lender, ancestor=lent.handoff.id))
        await client.cancel(lent.lease.token, child)
        return cost

    async def cancel(_: int) -> Cost:
        root = await client.hold(sender, worker, to_agent("worker"))
        await client.send_many(root.lease.token, to_agent("absent"), _CHILDREN)
        return await timed(lambda: client.cancel(sender, root.handoff.id))

    async def list_filtered() -> None:
        if (found := len(await client.listed(filters))) != _LISTED:
            raise RuntimeError(f"the list has {found} handoffs, and not {_LISTED}")

    operations: Mapping[str, Operation] = {
        "First send": lambda n: timed(lambda: client.send(newcomers[n], to_agent("absent"))),
        "Round trip by name": lambda _: timed(lambda: round_trip(to_agent("worker"))),
        "Round trip by capability": lambda _: timed(lambda: round_trip(to_capability("work"))),
        "Heartbeat": lambda _: timed(lambda: client.heartbeat(held)),
        "Lent slot's receive": lend,
        "Cancel a small tree": cancel,
        "Status": lambda _: timed(lambda: client.status(held.handoff.id)),
        "List with three filters": lambda _: timed(list_filtered),
        "`GetAgent`": lambda _: timed(lambda: client.agent("watched")),
        "`/metrics`": lambda _: timed(lambda: client.server.get("/metrics", observer)),
        # Last, since what it sets off can outlast the call.
        "Add an agent": lambda n: timed(lambda: client.add(f"added-{n}", "novel")),
    }
    return Scene(operations, lender)


async def _observer(client: Client) -> str:
    """The token of an observer of another namespace."""
    namespace = v1.PutNamespaceRequest(namespace=v1.Namespace(name="elsewhere"))
    await client.admin.PutNamespace(namespace, metadata=client.operator)
    there = (*client.operator, ("baton-namespace", "elsewhere"))
    role = v1.Role(name="observer", rights=[v1.RIGHT_OBSERVE])
    await client.admin.PutRole(v1.PutRoleRequest(role=role), metadata=there)
    agent = v1.CreateAgentRequest(agent=v1.Agent(name="observer", role=role.name))
    return (await client.admin.CreateAgent(agent, metadata=there)).secret
