"""A Baton server with its defaults, for either kind of client."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from ..model import Guarantees, Trial
from ..process import HOST, PATIENCE, Command, free_port, output, running

GUARANTEES = Guarantees(
    syncs=True,
    gives="Idempotency keys, and redelivery when a worker dies. Every call is authenticated, the "
    "result is checked against a schema, and events join a signed hash chain",
    lacks="Replication, which needs PostgreSQL. It resumes from checkpoints and does not replay "
    "code. Work can run twice",
)


@dataclass(frozen=True)
class Server:
    trial: Trial
    pid: int
    address: str
    http_port: int

    @property
    def admin_token(self) -> str:
        return (_data(self.trial) / "admin.token").read_text().strip()

    async def get(self, path: str, headers: Mapping[str, str] | None = None) -> bytes:
        def fetch() -> bytes:
            with closing(HTTPConnection(HOST, self.http_port, timeout=PATIENCE)) as connection:
                connection.request("GET", path, headers=headers or {})
                response = connection.getresponse()
                if response.status != 200:
                    raise RuntimeError(f"{path} gave status {response.status}")
                return response.read()

        return await asyncio.to_thread(fetch)

    async def command(self, *arguments: str) -> str:
        settings = {"BATON_DATA": str(_data(self.trial)), "BATON_ADDR": f"http://{self.address}"}
        return await output([self.trial.program, *arguments], self.trial.folder, settings)

    async def bench(self, seconds: float, *flags: str) -> dict[str, float]:
        load = ("--senders", str(self.trial.senders), "--seconds", str(seconds))
        figures: dict[str, float] = json.loads(await self.command("bench", "--json", *load, *flags))
        return figures


@asynccontextmanager
async def serving(trial: Trial, settings: Mapping[str, str] | None = None) -> AsyncIterator[Server]:
    port = http_port = free_port()
    while http_port == port:
        http_port = free_port()
    addresses = ("--listen", f"{HOST}:{port}", "--http-listen", f"{HOST}:{http_port}")
    settings = {"BATON_DATA": str(_data(trial)), **(settings or {})}
    command: Command = [trial.program, "serve", *addresses]
    async with running(command, trial.folder, settings, http_port) as pid:
        server = Server(trial, pid, f"{HOST}:{port}", http_port)
        # It listens before it has written admin.token, and answers only afterwards.
        await server.get("/readyz")
        yield server


def _data(trial: Trial) -> Path:
    return trial.folder / "data"
