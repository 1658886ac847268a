"""The kinds of greedy caller. Each sets a server up, and gives what then presses on it."""

import asyncio
import json
import resource
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import grpc
from baton import v1

from peers.process import PATIENCE
from peers.workers.baton import bearer, connect

from . import wire
from .client import Client, to_agent
from .plan import Plan

NAME = "greedy"

# Near the default limit on an envelope, and within it.
_LARGE_BYTES = 900_000
_FLOODERS = 64
# A flood ends early once the server has taken this many, which bounds the disk that it needs.
_MOST_TAKEN = 2_000
_TAKEN = ("OK", "HTTP 202")
_SPARE_FILES = 256

# How many calls or connections came to each end.
Outcomes = Counter[str]
Press = Callable[[], Awaitable[Outcomes]]
_Call = Callable[[], Coroutine[None, None, str]]


@dataclass(frozen=True)
class Caller:
    plan: Plan
    client: Client
    token: str

    @property
    def seconds(self) -> float:
        return self.plan.seconds(10)

    @property
    def grpc_port(self) -> int:
        return int(self.client.server.address.rpartition(":")[2])

    def http(self, sent: bytes, is_held: bool = False) -> _Call:
        return partial(wire.request, self.client.server.http_port, sent, is_held)

    def rpc(self, channel: grpc.aio.Channel, method: str, sent: bytes, gzip: bool = False) -> _Call:
        path = f"/baton.v1.HandoffService/{method}"
        stub: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
        compression = grpc.Compression.Gzip if gzip else None

        async def call() -> str:
            try:
                await stub(
                    sent, metadata=bearer(self.token), timeout=PATIENCE, compression=compression
                )
            except grpc.aio.AioRpcError as error:
                return error.code().name
            return "OK"

        return call

    def post(self, body: bytes) -> bytes:
        return wire.head("POST", "/v1/handoff", self.token, f"Content-Length: {len(body)}") + body


async def _none(caller: Caller) -> Press:
    return lambda: asyncio.sleep(caller.seconds, Outcomes())


async def _waits(caller: Caller) -> Press:
    client, count = caller.client, caller.plan.count(1_000)
    ids = await client.send_many(caller.token, _envelope(16_000), count)
    on_all = v1.WaitForHandoffsRequest(handoff_ids=ids)
    large = await client.send(caller.token, _envelope(_LARGE_BYTES))
    on_one = v1.GetStatusRequest(handoff_id=large, view=v1.VIEW_FULL)
    on_all.wait.FromSeconds(60)
    on_one.wait.FromSeconds(60)

    async def press() -> Outcomes:
        async with connect(client.server.address) as channel:
            calls = [
                caller.rpc(channel, "WaitForHandoffs", on_all.SerializeToString()),
                caller.rpc(channel, "GetStatus", on_one.SerializeToString()),
            ]
            return await _hold(caller, calls, 2_000)

    return press


async def _unread(caller: Caller) -> Press:
    client, token = caller.client, caller.token
    held = await client.hold(token, token, _envelope(_LARGE_BYTES))
    artifact = v1.Artifact(id="text", parts=[v1.Part(text="x" * _LARGE_BYTES)])
    report = v1.ReportProgressRequest(chunk=v1.ArtifactChunk(artifact=artifact))
    for _ in range(caller.plan.count(20)):
        await client.handoffs.ReportProgress(report, metadata=bearer(held.lease.token))
    handoff = held.handoff.id
    stream = v1.StreamProgressRequest(handoff_id=handoff).SerializeToString()
    status = v1.GetStatusRequest(handoff_id=handoff, view=v1.VIEW_FULL).SerializeToString()

    async def press() -> Outcomes:
        async with wire.http2(caller.grpc_port) as connection:
            rpcs: list[_Call] = [
                partial(connection.call, "StreamProgress", token, stream),
                partial(connection.call, "GetStatus", token, status),
            ]
            # Few of these, since the kernel buffers megabytes for each.
            events = caller.http(wire.head("GET", f"/v1/handoff/{handoff}/events", token), True)
            return await _hold(caller, [events, *rpcs * 5], 1_100)

    return press


async def _uploads(caller: Caller) -> Press:
    async def press() -> Outcomes:
        async with wire.http2(caller.grpc_port) as connection:
            send = partial(connection.call, "SendHandoff", caller.token, _send(_LARGE_BYTES))
            post = caller.post(_packet("x" * _LARGE_BYTES))
            # They stall before their last byte, or soon after their first.
            calls: list[_Call] = [
                partial(send, 1),
                caller.http(post[:-1]),
                partial(send, _LARGE_BYTES),
                caller.http(post[:-_LARGE_BYTES]),
            ]
            return await _hold(caller, calls, 1_000)

    return press


async def _idle(caller: Caller) -> Press:
    http_port, probe = caller.client.server.http_port, b"GET /livez HTTP/1.1\r\nHost: localhost\r\n"
    openings = [
        (http_port, b""),
        (http_port, probe + b"Padding: " + b"x" * 16_000),
        (http_port, probe + b"\r\n"),
        (caller.grpc_port, b""),
        (caller.grpc_port, wire.PREFACE),
    ]

    async def press() -> Outcomes:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        try:
            # More than the server's default cap, if this process may open so many.
            count = min(10_000, limits[1] - _SPARE_FILES)
            return await _hold(caller, [partial(wire.sit, *it) for it in openings], count)
        finally:
            # So that no later server inherits the raised limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    return press


async def _intricate_grpc(caller: Caller) -> Press:
    def with_items(count: int) -> bytes:
        # envelope.state.artifacts, all empty. Protobuf merges this into the envelope before it.
        return _send(0) + _field(1, _field(5, _field(4, b"") * count))

    # Far past the limit on items, and just within it, where the message has to be decoded.
    messages = with_items(2_000_000), with_items(49_000)
    return partial(_flood_rpcs, caller, messages, (False, True))


async def _intricate_json(caller: Caller) -> Press:
    # Far past the limit on an envelope, and within it, where the text has to be parsed.
    lists: list[object] = [[0] * 2_000_000, [0] * 450_000, [{}] * 300_000]
    return partial(_flood, caller, [caller.http(caller.post(_packet(it))) for it in lists])


async def _chunked(caller: Caller) -> Press:
    head = wire.head("POST", "/v1/handoff", caller.token, "Transfer-Encoding: chunked")
    return partial(_flood, caller, [caller.http(head + wire.chunked(_packet("x" * _LARGE_BYTES)))])


async def _compressed(caller: Caller) -> Press:
    return partial(_flood_rpcs, caller, [_send(_LARGE_BYTES)], [True])


KINDS: Mapping[str, Callable[[Caller], Awaitable[Press]]] = {
    "None": _none,
    "Waits on large handoffs": _waits,
    "Unread streams and replies": _unread,
    "Stalled uploads": _uploads,
    "Idle connections": _idle,
    "Intricate gRPC messages": _intricate_grpc,
    "Intricate JSON": _intricate_json,
    "Large chunked sends": _chunked,
    "Large compressed sends": _compressed,
}


async def _hold(caller: Caller, calls: Sequence[_Call], full_count: int) -> Outcomes:
    """Begins the calls in turn over half the time, and holds them for the rest."""
    count, start, begun = max(caller.plan.count(full_count), len(calls)), time.monotonic(), []
    async with asyncio.TaskGroup() as group:
        # In one burst, most would be shed on arrival, and the server would hold less.
        for number, call in enumerate(islice(cycle(calls), count)):
            await _until(start + caller.seconds / 2 * number / count)
            begun.append(group.create_task(call()))
        await asyncio.sleep(caller.seconds / 2)
        outcomes = Outcomes(task.result() if task.done() else "held" for task in begun)
        for task in begun:
            task.cancel()
    return outcomes


async def _flood(caller: Caller, calls: Sequence[_Call]) -> Outcomes:
    """Makes the calls in turn, many at a time, and never backs off."""
    outcomes, turns, end = Outcomes(), cycle(calls), time.monotonic() + caller.seconds

    async def repeat() -> None:
        for call in turns:
            outcome = await call()
            outcomes[outcome] += 1
            if time.monotonic() > end or sum(outcomes[it] for it in _TAKEN) >= _MOST_TAKEN:
                return

    async with asyncio.TaskGroup() as group:
        for _ in range(max(caller.plan.count(_FLOODERS), len(calls))):
            group.create_task(repeat())
    return outcomes


async def _flood_rpcs(caller: Caller, sends: Sequence[bytes], gzips: Sequence[bool]) -> Outcomes:
    async with connect(caller.client.server.address) as channel:
        calls = [caller.rpc(channel, "SendHandoff", it, gzip) for it in sends for gzip in gzips]
        return await _flood(caller, calls)


async def _until(moment: float) -> None:
    await asyncio.sleep(max(0, moment - time.monotonic()))


def _envelope(payload_bytes: int) -> v1.Envelope:
    envelope = to_agent(NAME)
    envelope.payload_json = json.dumps("x" * payload_bytes)
    return envelope


def _send(payload_bytes: int) -> bytes:
    return v1.SendHandoffRequest(envelope=_envelope(payload_bytes)).SerializeToString()


def _field(number: int, content: bytes) -> bytes:
    return wire.varint(number << 3 | 2) + wire.varint(len(content)) + content


def _packet(content: object) -> bytes:
    task = {"context": {"content": content}}
    packet = {"type": "handoff_request", "receiver_agent_id": NAME, "task_payload": task}
    return json.dumps(packet, separators=(",", ":")).encode()
