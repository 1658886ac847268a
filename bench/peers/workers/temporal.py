"""A Temporal worker with one activity. Argument: the server's address."""

import asyncio
import sys

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from .. import task

QUEUE = "tasks"


@activity.defn
async def work(payload: task.Json) -> task.Json:
    return task.answer(payload)


async def _main(address: str) -> None:
    await Worker(
        await Client.connect(address),
        task_queue=QUEUE,
        activities=[work],
        # Above the defaults, so that the worker does not hold the server back.
        max_concurrent_activities=256,
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(32),
    ).run()


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
