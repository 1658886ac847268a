"""A well-behaved agent, in a process of its own, so that no other load delays its clock."""

import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import grpc
from baton import v1
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub

from peers.process import HOST, PATIENCE, output
from peers.workers.baton import bearer

from .client import Client, to_agent

_NAME = "bystander"
_PAUSE = 0.02
_TIMEOUT_SECONDS = 10
# Files in the server's folder, by which the two processes signal.
_READY, _STOP = "bystander.ready", "bystander.stop"


class _Failed(RuntimeError):
    pass


@dataclass
class Calls:
    count: int = 0
    slowest: str = ""
    slowest_ms: float = 0
    failures: list[str] = field(default_factory=list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except (grpc.RpcError, OSError, HTTPException, _Failed) as error:
            self.failures.append(f"{name}: {_cause(error)}")
            raise _Failed from error
        finally:
            self.count += 1
            if (ms := (time.perf_counter() - start) * 1000) > self.slowest_ms:
                self.slowest, self.slowest_ms = name, ms


@asynccontextmanager
async def watching(client: Client) -> AsyncIterator[Calls]:
    """Makes round trips throughout the block. The calls are filled in when it ends."""
    server, calls = client.server, Calls()
    folder, settings = server.trial.folder, {"BATON_TOKEN": await client.add(_NAME)}
    command = [sys.executable, "-m", __name__, server.address, str(server.http_port)]
    async with asyncio.TaskGroup() as group:
        said = group.create_task(output(command, folder, settings))
        async with asyncio.timeout(PATIENCE):
            while not (folder / _READY).exists():
                await asyncio.sleep(_PAUSE)
        yield calls
        (folder / _STOP).touch()
    vars(calls).update(json.loads(said.result()))


def _cause(error: Exception) -> str:
    if isinstance(error, grpc.RpcError):
        return f"{error.code().name}, {error.details()}"
    return repr(error)


def _round_trip(calls: Calls, service: HandoffServiceStub, http_port: int, token: str) -> None:
    agent, timeout = bearer(token), _TIMEOUT_SECONDS
    with calls.timing("send"):
        send = v1.SendHandoffRequest(envelope=to_agent(_NAME))
        handoff = service.SendHandoff(send, timeout, agent).handoff.id
    with calls.timing("receive"):
        received = service.ReceiveHandoff(v1.ReceiveHandoffRequest(accept=True), timeout, agent)
        if not received.HasField("delivery"):
            raise _Failed("work is queued, and none came")
    lease = bearer(received.delivery.lease.token)
    with calls.timing("heartbeat"):
        service.ReportProgress(v1.ReportProgressRequest(), timeout, lease)
    with calls.timing("submit"):
        submit = v1.SubmitResultRequest(result=v1.ResultPacket(output_text="Done"))
        service.SubmitResult(submit, timeout, lease)
    # On a new connection each time, which shows that a newcomer still gets in.
    with calls.timing("HTTP status"), closing(HTTPConnection(HOST, http_port, timeout)) as http:
        http.request("GET", f"/v1/handoff/{handoff}", headers=dict(agent))
        response = http.getresponse()
        body = response.read()
        if response.status != 200:
            raise _Failed(response.status, body)


def _main(address: str, http_port: int, token: str) -> None:
    calls = Calls()
    options = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    with grpc.insecure_channel(address, options) as channel:
        service = HandoffServiceStub(channel)
        # Not counted, since it pays for the client's start.
        _round_trip(Calls(), service, http_port, token)
        Path(_READY).touch()
        while not Path(_STOP).exists():
            with suppress(_Failed):
                _round_trip(calls, service, http_port, token)
            time.sleep(_PAUSE)
    print(json.dumps(asdict(calls)))


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), os.environ["BATON_TOKEN"])
