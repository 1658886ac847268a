"""Takes handoffs from Baton. Arguments: the address, and how many at a time."""

import asyncio
import json
import os
import sys
from datetime import timedelta

import grpc
from baton import v1
from baton.v1.handoff_service_pb2_grpc import HandoffServiceStub

from .. import task


def connect(address: str) -> grpc.aio.Channel:
    # With a pool of its own, each channel is a connection of its own.
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.aio.insecure_channel(address, options=options)


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {token}"),)


async def _work(channel: grpc.aio.Channel) -> None:
    service, headers = HandoffServiceStub(channel), bearer(os.environ["BATON_TOKEN"])
    receive = v1.ReceiveHandoffRequest(accept=True)
    receive.wait.FromTimedelta(timedelta(seconds=25))
    while True:
        received = await service.ReceiveHandoff(receive, metadata=headers)
        if received.HasField("delivery"):
            delivery = received.delivery
            answer = task.answer(json.loads(delivery.envelope.payload_json))
            result = v1.ResultPacket(output_json=task.encode(answer))
            submit = v1.SubmitResultRequest(lease_token=delivery.lease.token, result=result)
            await service.SubmitResult(submit, metadata=headers)


async def _main(address: str, concurrency: int) -> None:
    async with connect(address) as channel:
        await asyncio.gather(*(_work(channel) for _ in range(concurrency)))


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1], int(sys.argv[2])))
