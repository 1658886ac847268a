"""Fills a database through the server's own calls, and reads back what it holds."""

import asyncio
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from baton import v1
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub

from peers import task
from peers.model import MANY
from peers.process import PATIENCE
from peers.systems.baton_server import Server
from peers.workers.baton import bearer, connect

from .report import progress

if TYPE_CHECKING:
    from baton.v1.handoff_service_pb2_grpc import HandoffServiceAsyncStub


async def ended(server: Server) -> int:
    statistics = json.loads(await server.command("stats", "--json"))
    return int(statistics.get("total", {}).get("completed", 0))


async def end(server: Server, count: int, per_second: float) -> int:
    """Makes round trips until at least `count` have ended, and gives how many have."""
    while (stored := await ended(server)) < count:
        seconds = max(0.1, (count - stored) / per_second)
        progress(f"{stored:,} of {count:,} have ended. Filling for {seconds:.0f} s")
        per_second = (await server.bench(seconds, "--no-echo"))["round_trips_per_second"]
    return stored


async def register(server: Server, prefix: str, count: int) -> dict[str, str]:
    """Gives the new agents' tokens by their names."""
    names = (f"{prefix}-{number}" for number in range(count))
    return {name: await server.command("agent", "add", name) for name in names}


async def queue(server: Server, token: str, agents: Sequence[str], count: int) -> list[str]:
    """Sends to the agents in turn without waiting, and gives the handoffs' ids."""
    progress(f"Queueing {count:,}")
    ids, numbers, payload = [], iter(range(count)), task.encode(task.TASK)

    async def send(service: "HandoffServiceAsyncStub") -> None:
        for number in numbers:
            route = v1.Route(agent=agents[number % len(agents)])
            request = v1.SendHandoffRequest(envelope=v1.Envelope(route=route, payload_json=payload))
            sent = await service.SendHandoff(request, metadata=bearer(token), timeout=PATIENCE)
            ids.append(sent.handoff.id)

    async with connect(server.address) as channel, asyncio.TaskGroup() as group:
        for _ in range(MANY):
            group.create_task(send(HandoffServiceStub(channel)))
    return ids


async def total(server: Server, status: str) -> int:
    """The sum of one field of every agent's status."""
    listed = await server.command("agent", "list", "--json")
    return sum(agent.get("status", {}).get(status, 0) for agent in json.loads(listed)["agents"])
