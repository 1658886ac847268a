"""The a2a-sdk server: a blocking SendMessage over JSON-RPC."""

import json
from importlib import metadata
from uuid import uuid4

import aiohttp

from .. import load, programs, task
from ..model import Figures, Guarantees, System, Trial
from ..process import HOST, free_port, running, worker


async def _measure(trial: Trial) -> Figures:
    port = free_port()
    settings = {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}
    async with (
        running(worker("a2a", port), trial.folder, settings, port) as server,
        aiohttp.ClientSession(headers={"A2A-Version": "1.0"}, raise_for_status=True) as http,
    ):

        async def round_trip() -> object:
            parts = [{"text": task.encode(task.TASK)}]
            params = {"message": {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": parts}}
            call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
            async with http.post(f"http://{HOST}:{port}/", json=call) as reply:
                body = await reply.json()
            done = body.get("result", {}).get("task")
            if not done or done["status"]["state"] != "TASK_STATE_COMPLETED":
                raise RuntimeError(f"a task did not complete: {body}")
            return json.loads(done["artifacts"][0]["parts"][0]["text"])

        return await load.measure(trial, server, round_trip)


SYSTEM = System(
    name="a2a-sdk server",
    program=programs.python,
    version=lambda _: metadata.version("a2a-sdk"),
    measure=_measure,
    setup="A SQLite task store, set to sync each commit, and an `aiohttp` sender. The agent runs "
    "inside the server, so there is one hop fewer, and the server's CPU includes the agent's",
    guarantees=Guarantees(
        syncs=True,
        gives="A task's state and result can be read after a restart",
        lacks="Work under way is not resumed after a crash, and a repeated send makes a new task. "
        "Authentication is left to the application. It checks no result and signs no history",
    ),
)
