"""Temporal's development server: a standalone activity, which needs no workflow."""

import asyncio
from datetime import timedelta
from functools import partial
from uuid import uuid4

from temporalio.client import Client
from temporalio.service import RPCError

from .. import load, programs, task
from ..model import Figures, Guarantees, System, Trial
from ..process import HOST, PATIENCE, free_port, running, worker
from ..workers.temporal import QUEUE, work

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")
_SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    # Standalone activities need these three.
    "activity.enableStandalone=true",
    "history.enableChasm=true",
    "history.enableTransitionHistory=true",
    # A rate limit must not be what is measured.
    "frontend.rps=100000",
    "frontend.namespaceRPS=100000",
)


async def _measure(trial: Trial) -> Figures:
    port = free_port()
    command = [
        *(str(trial.program), "server", "start-dev", "--headless"),
        *(f"--ip={HOST}", f"--port={port}", f"--db-filename={trial.folder / 'temporal.db'}"),
        *(f"--sqlite-pragma={pragma}" for pragma in _PRAGMAS),
        *(f"--dynamic-config-value={setting}" for setting in _SETTINGS),
    ]
    settings = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    async with running(command, trial.folder, settings, port) as server:
        client = await _connect_when_ready(f"{HOST}:{port}")

        async def round_trip() -> object:
            return await client.execute_activity(
                work,
                task.TASK,
                id=str(uuid4()),
                task_queue=QUEUE,
                start_to_close_timeout=timedelta(seconds=30),
            )

        async with running(worker("temporal", f"{HOST}:{port}"), trial.folder):
            return await load.measure(trial, server, round_trip)


async def _connect_when_ready(address: str) -> Client:
    """The port opens before the namespace can be used."""
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                client = await Client.connect(address)
                await client.count_activities()
                return client
            except (RPCError, RuntimeError):
                await asyncio.sleep(0.1)


SYSTEM = System(
    name="Temporal dev server",
    program=programs.temporal,
    version=partial(programs.version, after="Server "),
    measure=_measure,
    setup="A SQLite file, set to sync each commit. A standalone activity, with its Python SDK on "
    "both sides. Temporal does not mean this server for production",
    guarantees=Guarantees(
        syncs=True,
        gives="One activity for each id, and retries when a worker dies. Workflows, which are not "
        "measured, replay code",
        lacks="Authentication and replication, which a production cluster can have. The server "
        "checks no result and signs no history. Work can run twice",
    ),
)
