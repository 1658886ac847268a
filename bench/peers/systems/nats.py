"""NATS JetStream: one stream of tasks, and one of results."""

import asyncio
import json
from uuid import uuid4

import nats
from nats.aio.msg import Msg

from .. import load, programs, task
from ..model import Figures, Guarantees, System, Trial
from ..process import HOST, free_port, running, worker
from ..workers.nats import KEY, RESULTS, TASKS, key_of


async def _measure(trial: Trial) -> Figures:
    port = free_port()
    url = f"nats://{HOST}:{port}"
    flags = ("--jetstream", f"--store_dir={trial.folder}", f"--addr={HOST}", f"--port={port}")
    async with (
        running([trial.program, *flags], trial.folder, port=port) as server,
        await nats.connect(url) as connection,
    ):
        streams = connection.jetstream()
        waiting: dict[str, asyncio.Future[object]] = {}

        async def on_result(message: Msg) -> None:
            # A result can be delivered twice.
            if result := waiting.pop(key_of(message), None):
                result.set_result(json.loads(message.data))

        async def round_trip() -> object:
            key = str(uuid4())
            result = waiting[key] = asyncio.get_running_loop().create_future()
            await streams.publish(TASKS, task.encode(task.TASK).encode(), headers={KEY: key})
            return await result

        for name in (TASKS, RESULTS):
            await streams.add_stream(name=name, subjects=[name])
        await streams.subscribe(RESULTS, durable="sender", cb=on_result)
        async with running(worker("nats", url), trial.folder):
            return await load.measure(trial, server, round_trip)


SYSTEM = System(
    name="NATS JetStream",
    program=programs.nats,
    version=programs.version,
    measure=_measure,
    setup="Two file streams with durable consumers, and `nats-py` on both sides",
    guarantees=Guarantees(
        syncs=False,
        gives="Drops a repeated message id for two minutes, and redelivers what is not "
        "acknowledged",
        lacks="By default it syncs every two minutes, so a power cut can lose acknowledged work. "
        "Authentication and replication are off. It has no task state, checks no result and signs "
        "no history. Work can run twice",
    ),
)
