"""The calls with which a measure sets a server up, and those that it times."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import grpc
from baton import v1
from baton.v1.admin_service_pb2_grpc import AdminServiceStub
from baton.v1.agent_service_pb2_grpc import AgentServiceStub
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub

from peers.model import MANY
from peers.systems.baton_server import Server
from peers.workers.baton import bearer, connect

if TYPE_CHECKING:
    from baton.v1.admin_service_pb2_grpc import AdminServiceAsyncStub
    from baton.v1.agent_service_pb2_grpc import AgentServiceAsyncStub
    from baton.v1.handoff_service_pb2_grpc import HandoffServiceAsyncStub

_T = TypeVar("_T")

# Longer than any measure, so that no lease or wait runs out during one.
HOUR = 3600


class Client:
    def __init__(self, server: Server, channel: grpc.aio.Channel) -> None:
        self.server = server
        self.operator = bearer(server.admin_token)
        self.admin: AdminServiceAsyncStub = AdminServiceStub(channel)
        self.agents: AgentServiceAsyncStub = AgentServiceStub(channel)
        self.handoffs: HandoffServiceAsyncStub = HandoffServiceStub(channel)

    async def add(self, name: str, capability: str = "", role: str = "") -> str:
        """Gives the new agent's token."""
        agent = v1.Agent(name=name, capabilities=[capability] if capability else [], role=role)
        request = v1.CreateAgentRequest(agent=agent)
        return (await self.admin.CreateAgent(request, metadata=self.operator)).secret

    async def add_many(self, prefix: str, count: int, capability: str = "") -> list[str]:
        return await many(count, lambda number: self.add(f"{prefix}-{number}", capability))

    async def agent(self, name: str) -> v1.AgentStatus:
        request = v1.GetAgentRequest(name=name)
        return (await self.agents.GetAgent(request, metadata=self.operator)).agent.status

    async def send(self, token: str, envelope: v1.Envelope) -> str:
        """Gives the handoff's id. With a lease's token, it is a child."""
        request = v1.SendHandoffRequest(envelope=envelope)
        return (await self.handoffs.SendHandoff(request, metadata=bearer(token))).handoff.id

    async def send_many(self, token: str, envelope: v1.Envelope, count: int) -> list[str]:
        return await many(count, lambda _: self.send(token, envelope))

    async def take(self, token: str, handoff: str = "", ancestor: str = "") -> v1.Delivery:
        request = v1.ReceiveHandoffRequest(accept=True, handoff_id=handoff, ancestor_id=ancestor)
        request.lease_period.FromSeconds(HOUR)
        request.wait.FromSeconds(0 if handoff else 2)
        received = await self.handoffs.ReceiveHandoff(request, metadata=bearer(token))
        if not received.HasField("delivery"):
            raise NothingReceived("work is queued, and a receiver got none")
        return received.delivery

    async def hold(self, sender: str, receiver: str, envelope: v1.Envelope) -> v1.Delivery:
        return await self.take(receiver, handoff=await self.send(sender, envelope))

    async def heartbeat(self, held: v1.Delivery) -> None:
        request = v1.ReportProgressRequest()
        await self.handoffs.ReportProgress(request, metadata=bearer(held.lease.token))

    async def finish(self, held: v1.Delivery) -> None:
        request = v1.SubmitResultRequest(result=v1.ResultPacket(output_text="Done"))
        await self.handoffs.SubmitResult(request, metadata=bearer(held.lease.token))

    async def cancel(self, token: str, handoff: str) -> None:
        request = v1.CancelHandoffRequest(handoff_id=handoff)
        await self.handoffs.CancelHandoff(request, metadata=bearer(token))

    async def status(self, handoff: str) -> v1.Handoff:
        request = v1.GetStatusRequest(handoff_id=handoff)
        return (await self.handoffs.GetStatus(request, metadata=self.operator)).handoff

    async def listed(self, request: v1.ListHandoffsRequest) -> Sequence[v1.Handoff]:
        return (await self.handoffs.ListHandoffs(request, metadata=self.operator)).handoffs


class NothingReceived(RuntimeError):
    pass


@asynccontextmanager
async def connected(server: Server) -> AsyncIterator[Client]:
    async with connect(server.address) as channel:
        yield Client(server, channel)


def to_agent(name: str) -> v1.Envelope:
    return v1.Envelope(route=v1.Route(agent=name), task=v1.Task(goal="Do it"))


def to_capability(name: str) -> v1.Envelope:
    return v1.Envelope(route=v1.Route(capabilities=[name]), task=v1.Task(goal="Do it"))


async def many(count: int, call: Callable[[int], Awaitable[_T]]) -> list[_T]:
    """Calls with each number below `count`, several at a time. The results are in no order."""
    results, numbers = [], iter(range(count))

    async def work() -> None:
        for number in numbers:
            results.append(await call(number))

    async with asyncio.TaskGroup() as group:
        for _ in range(2 * MANY):
            group.create_task(work())
    return results
