"""The time from a server's start until it is ready, on data that it left before."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from peers.process import HOST, PATIENCE, free_port, running
from peers.systems.baton_server import Server

from .costs import Cost, cpu_seconds


async def stop(pid: int) -> None:
    """In good order, so that the next start has nothing to recover."""
    os.kill(pid, signal.SIGTERM)
    async with asyncio.timeout(PATIENCE):
        while Path(f"/proc/{pid}").exists():
            await asyncio.sleep(0.005)


async def start(stopped: Server, settings: Mapping[str, str]) -> Cost:
    # `serving` looks for the port too seldom to time a start.
    trial, server = stopped.trial, replace(stopped, http_port=free_port())
    addresses = ("--listen", f"{HOST}:0", "--http-listen", f"{HOST}:{server.http_port}")
    settings = {"BATON_DATA": str(trial.folder / "data"), **settings}
    began = time.perf_counter()
    async with running([trial.program, "serve", *addresses], trial.folder, settings) as pid:
        async with asyncio.timeout(PATIENCE):
            while not await _is_ready(server):
                await asyncio.sleep(0.002)
        cost = Cost((time.perf_counter() - began) * 1000, cpu_seconds(pid) * 1000)
        await stop(pid)
    return cost


async def _is_ready(server: Server) -> bool:
    with suppress(OSError, RuntimeError):
        await server.get("/readyz")
        return True
    return False
