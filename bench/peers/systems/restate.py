"""Restate: a call to a service, with an idempotency key."""

import asyncio
from uuid import uuid4

import aiohttp

from .. import load, programs, task
from ..model import Figures, Guarantees, System, Trial
from ..process import HOST, PATIENCE, free_port, running, worker


async def _measure(trial: Trial) -> Figures:
    node, ingress, admin, service = (free_port() for _ in range(4))
    settings = {
        "RESTATE_BASE_DIR": str(trial.folder / "data"),
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_IP": HOST,
        "RESTATE_BIND_PORT": str(node),
        "RESTATE_ADVERTISED_HOST": HOST,
        "RESTATE_INGRESS__BIND_ADDRESS": f"{HOST}:{ingress}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"{HOST}:{admin}",
        "RESTATE_DISABLE_TELEMETRY": "true",
        # By default it logs each invocation, which would cost it time.
        "RESTATE_LOG_FILTER": "error",
    }
    async with (
        running(worker("restate", service), trial.folder, port=service),
        running([trial.program, "--no-logo"], trial.folder, settings, ingress) as server,
        aiohttp.ClientSession(json_serialize=task.encode, raise_for_status=True) as http,
    ):
        deployment = {"uri": f"http://{HOST}:{service}"}
        await _post_when_ready(http, f"http://{HOST}:{admin}/deployments", deployment)
        url = f"http://{HOST}:{ingress}/worker/run"
        await _post_when_ready(http, url, task.TASK)

        async def round_trip() -> object:
            headers = {"idempotency-key": str(uuid4())}
            async with http.post(url, json=task.TASK, headers=headers) as reply:
                return await reply.json()

        return await load.measure(trial, server, round_trip)


async def _post_when_ready(http: aiohttp.ClientSession, url: str, body: task.Json) -> None:
    """The ports open before the node can serve."""
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                async with http.post(url, json=body):
                    return
            except aiohttp.ClientError:
                await asyncio.sleep(0.1)


SYSTEM = System(
    name="Restate",
    program=programs.restate,
    version=programs.version,
    measure=_measure,
    setup="One node. An `aiohttp` call with an idempotency key, to a service on its Python SDK",
    guarantees=Guarantees(
        syncs=True,
        gives="Idempotency keys, retries when a worker dies, and replay of a handler's journal",
        lacks="Authentication, which it leaves to a proxy. Replication, which needs a cluster. "
        "The server checks no result and signs no history. Work can run twice",
    ),
)
