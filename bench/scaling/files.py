"""A large file's trip to a worker and back, against local copies of it."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from peers import usage
from peers.process import PATIENCE, Command, running

from . import servers
from .client import Client, connected, to_agent
from .plan import Plan
from .report import Finding, Goal, progress, say, show

_BYTES, _PIECE_BYTES = 1 << 30, 1 << 20
# Up, down to the worker, up again and down to the sender.
_COPIES = 4
_PAUSE = 0.02
_MOST_SECONDS = 900
_NAME = "large.bin"
# With another digest, the server cannot answer that it has the file already.
_ADDED = "x"
_WORK = f"""
set -e
mv "$BATON_INPUTS/{_NAME}" "$BATON_OUTPUTS/{_NAME}"
printf {_ADDED} >>"$BATON_OUTPUTS/{_NAME}"
echo Done
"""


@dataclass(frozen=True)
class Result:
    trip_seconds: float
    copies_seconds: float
    peak_mib: float
    beats_ms: list[float]

    def findings(self) -> list[Finding]:
        trip = f"Seconds there and back, against {_COPIES} local copies"
        beats = f"Slowest of {len(self.beats_ms):,} heartbeats meanwhile, in ms"
        return [
            Finding(trip, self.trip_seconds, self.copies_seconds, Goal("at most", 3)),
            Finding("The server's peak MiB", self.peak_mib, goal=Goal("under", 150)),
            Finding(beats, max(self.beats_ms), goal=Goal("under", 250)),
        ]


async def measure(plan: Plan) -> bool:
    findings = (await run(plan)).findings()
    say(
        f"A file of random bytes went to a worker, and came back one byte longer, with "
        f"{plan.count(_BYTES):,} bytes and the right digest. Each local copy was hashed and synced."
    )
    show(findings)
    return all(finding.is_met for finding in findings)


async def run(plan: Plan) -> Result:
    async with servers.on_sqlite(plan) as server, connected(server) as client:
        folder = server.trial.folder
        source, saved = folder / _NAME, folder / "saved"
        progress("Making the file, and copying it")
        # What comes back is then the largest file that a server takes by default.
        digest = await asyncio.to_thread(_write, source, _random(plan.count(_BYTES) - 1))
        digest.update(_ADDED.encode())
        copies_seconds = sum([await asyncio.to_thread(_time_copy, source) for _ in range(_COPIES)])

        progress("Sending it there and back")
        sender = ("--token", await client.add("sender"))
        send = ("send", *sender, "--to", "mover", "--goal", "Add a byte", "--file", str(source))
        async with _mover(client), _beating(client) as beats_ms, asyncio.timeout(_MOST_SECONDS):
            start = time.perf_counter()
            await server.command("wait", *sender, await server.command(*send), "--save", str(saved))
            trip_seconds = time.perf_counter() - start

        with (saved / _NAME).open("rb") as returned:
            if hashlib.file_digest(returned, "sha256").digest() != digest.digest():
                raise RuntimeError("the file came back with other bytes")
        return Result(trip_seconds, copies_seconds, usage.peak_mib(server.pid), beats_ms)


@asynccontextmanager
async def _mover(client: Client) -> AsyncIterator[None]:
    trial = client.server.trial
    command: Command = [trial.program, "work", "--", "sh", "-c", _WORK]
    settings = {
        "BATON_ADDR": f"http://{client.server.address}",
        "BATON_TOKEN": await client.add("mover"),
        # So that the worker's files are on the same disk as the copies.
        "TMPDIR": str(trial.folder),
    }
    async with running(command, trial.folder, settings):
        async with asyncio.timeout(PATIENCE):
            while not (await client.agent("mover")).waiting_receivers:
                await asyncio.sleep(_PAUSE)
        yield


@asynccontextmanager
async def _beating(client: Client) -> AsyncIterator[list[float]]:
    """The ms of each heartbeat that an unrelated holder makes during the block."""
    token = await client.add("bystander")
    held = await client.hold(token, token, to_agent("bystander"))
    beats_ms: list[float] = []
    is_over = False

    async def beat() -> None:
        while not is_over:
            start = time.perf_counter()
            await client.heartbeat(held)
            beats_ms.append((time.perf_counter() - start) * 1000)
            await asyncio.sleep(_PAUSE)

    async with asyncio.TaskGroup() as group:
        group.create_task(beat())
        yield beats_ms
        is_over = True


def _random(size: int) -> Iterator[bytes]:
    return (os.urandom(min(_PIECE_BYTES, size - at)) for at in range(0, size, _PIECE_BYTES))


def _time_copy(source: Path) -> float:
    copy, start = source.with_name("copy"), time.perf_counter()
    with source.open("rb", buffering=0) as file:
        _write(copy, iter(lambda: file.read(_PIECE_BYTES), b""))
    seconds = time.perf_counter() - start
    copy.unlink()
    return seconds


def _write(path: Path, pieces: Iterable[bytes]) -> "hashlib._Hash":
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
    return digest
