"""Answers each message of one JetStream stream on another. Argument: the server's URL."""

import asyncio
import json
import sys

import nats
from nats.aio.msg import Msg

from .. import task

TASKS, RESULTS = "tasks", "results"
# JetStream drops a message that repeats this header.
KEY = "Nats-Msg-Id"


def key_of(message: Msg) -> str:
    headers: dict[str, str] = message.headers or {}
    return headers[KEY]


async def _main(url: str) -> None:
    streams = (await nats.connect(url)).jetstream()

    async def work(message: Msg) -> None:
        result = task.encode(task.answer(json.loads(message.data)))
        await streams.publish(RESULTS, result.encode(), headers={KEY: key_of(message)})
        # Only now, or a worker that died would lose the task.
        await message.ack()

    subscription = await streams.subscribe(TASKS, durable="worker", manual_ack=True)
    async with asyncio.TaskGroup() as group:
        async for message in subscription.messages:
            group.create_task(work(message))


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
