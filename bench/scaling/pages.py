"""Reads and times the console's pages and `baton stats`."""

import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from peers.systems.baton_server import Server

# Reads once, and gives the number of rows.
Read = Callable[[], Awaitable[int]]


@dataclass(frozen=True)
class Timing:
    median_ms: float
    rows: int


def readers(server: Server, agent: str, handoff: str) -> Mapping[str, Read]:
    paths = ("", "?state=completed", "?state=failed", f"?agent={agent}", f"/handoffs/{handoff}")
    pages: dict[str, Read] = {
        f"/console{path}".replace(handoff, "ID"): partial(_page, server, f"/console{path}")
        for path in (*paths, "/waiting", "/agents", "/trends")
    }
    return pages | {"baton stats": partial(_stats, server)}


async def timed(reads: Mapping[str, Read], times: int) -> dict[str, Timing]:
    # Round by round, so that a slow moment does not fall on one page alone.
    rows = {name: await read() for name, read in reads.items()}
    taken: dict[str, list[float]] = {name: [] for name in reads}
    for _ in range(times):
        for name, read in reads.items():
            began = time.monotonic()
            await read()
            taken[name].append((time.monotonic() - began) * 1000)
    return {name: Timing(statistics.median(taken[name]), rows[name]) for name in reads}


async def _page(server: Server, path: str) -> int:
    page = await server.get(path, {"Authorization": f"Bearer {server.admin_token}"})
    return page.count(b"<tr") - page.count(b"<table")


async def _stats(server: Server) -> int:
    return len((await server.command("stats")).splitlines())
