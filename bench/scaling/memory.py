"""The server's memory with many streams and polls open."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle
from typing import TYPE_CHECKING

import grpc
from baton import v1
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub

from peers import usage
from peers.process import PATIENCE
from peers.systems.baton_server import Server
from peers.workers.baton import bearer, connect

from . import fill, servers
from .plan import Plan
from .report import Finding, Goal, say, show

if TYPE_CHECKING:
    from baton.v1.handoff_service_pb2_grpc import HandoffServiceAsyncStub

_CONNECTIONS, _AGENTS = 100, 20
_WAIT_SECONDS = 600


async def measure(plan: Plan) -> None:
    each = plan.count(5_000)
    # One caller has all the streams, and may take only as much as it leaves.
    limits = {"BATON_MAX_WAITS": str(4 * each), "BATON_MAX_WAIT": f"{_WAIT_SECONDS}s"}
    async with servers.with_settings(plan, limits) as server, _waits(server, each):
        resident = usage.resident_mib(server.pid)
    say(
        f"A new server on SQLite had {each:,} streams open, each on a handoff of its own, and "
        f"{each:,} polls, over {_CONNECTIONS} connections, with `--max-waits {4 * each}`."
    )
    name = f"Resident MiB with {2 * each:,} streams and polls"
    show([Finding(name, resident, goal=Goal("under", 400))])


@asynccontextmanager
async def _waits(server: Server, each: int) -> AsyncIterator[None]:
    sender = await server.command("agent", "add", "sender")
    absent = await fill.register(server, "absent", _AGENTS)
    idle = cycle((await fill.register(server, "idle", _AGENTS)).values())
    ids = await fill.queue(server, sender, list(absent), each)
    poll = v1.ReceiveHandoffRequest()
    poll.wait.FromSeconds(_WAIT_SECONDS)

    async with AsyncExitStack() as stack:
        channels = [
            await stack.enter_async_context(connect(server.address)) for _ in range(_CONNECTIONS)
        ]
        services = cycle(HandoffServiceStub(channel) for channel in channels)
        # A call that is dropped is canceled.
        calls: list[grpc.aio.Call] = []

        async def open_stream(handoff: str, service: "HandoffServiceAsyncStub") -> None:
            request = v1.StreamProgressRequest(handoff_id=handoff)
            stream = service.StreamProgress(request, metadata=bearer(sender))
            await stream.read()
            calls.append(stream)

        for handoff, service, token in zip(ids, services, idle, strict=False):
            calls.append(service.ReceiveHandoff(poll, metadata=bearer(token)))
            await asyncio.wait_for(open_stream(handoff, service), PATIENCE)
        async with asyncio.timeout(PATIENCE):
            while await fill.total(server, "waitingReceivers") < each:
                await asyncio.sleep(0.05)
        yield
        if any(call.done() for call in calls):
            raise RuntimeError("a stream or a poll ended before the memory was read")
