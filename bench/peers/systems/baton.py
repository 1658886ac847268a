"""Baton, with a sender and a worker that use the generated Python messages."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import uuid4

from baton import v1
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub

from .. import load, programs, task
from ..model import Figures, System, Trial
from ..process import running, worker
from ..workers.baton import bearer, connect
from .baton_server import GUARANTEES, Server, serving

WORKER = "worker"
_WAIT = timedelta(seconds=60)
_SCHEMA = task.encode(
    {
        "type": "object",
        "required": ["read", "answer"],
        "additionalProperties": False,
        "properties": {"read": {"type": "integer", "minimum": 0}, "answer": {"type": "string"}},
    }
)


@asynccontextmanager
async def exchange(
    server: Server, concurrency: int
) -> AsyncIterator[Callable[[str], Awaitable[object]]]:
    """Starts a worker, and gives a function that hands it a payload and decodes the result."""
    headers = bearer(await server.command("agent", "add", "sender"))
    settings = {"BATON_TOKEN": await server.command("agent", "add", WORKER)}
    async with (
        running(worker("baton", server.address, concurrency), server.trial.folder, settings),
        connect(server.address) as channel,
    ):
        service = HandoffServiceStub(channel)

        async def round_trip(payload: str) -> object:
            envelope = v1.Envelope(
                route=v1.Route(agent=WORKER),
                payload_json=payload,
                return_contract=v1.ReturnContract(output_schema_json=_SCHEMA),
            )
            request = v1.SendHandoffRequest(envelope=envelope, idempotency_key=str(uuid4()))
            request.wait.FromTimedelta(_WAIT)
            handoff = (await service.SendHandoff(request, metadata=headers)).handoff
            if handoff.state != v1.HANDOFF_STATE_COMPLETED:
                raise RuntimeError(f"a handoff is {v1.HandoffState.Name(handoff.state)}")
            return json.loads(handoff.result.output_json)

        yield round_trip


async def _measure(trial: Trial) -> Figures:
    async with serving(trial) as server, exchange(server, trial.senders) as round_trip:
        return await load.measure(trial, server.pid, lambda: round_trip(task.encode(task.TASK)))


SYSTEM = System(
    name="Baton",
    program=programs.baton,
    version=programs.version,
    measure=_measure,
    setup="SQLite, default settings. `grpc.aio` and the generated messages on both sides",
    guarantees=GUARANTEES,
)
