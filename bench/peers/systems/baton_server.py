"""A Baton server with its defaults, for either kind of client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ..model import Guarantees, Trial
from ..process import HOST, free_port, output, running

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

    async def command(self, *arguments: str) -> str:
        settings = _data(self.trial) | {"BATON_ADDR": f"http://{self.address}"}
        return await output([self.trial.program, *arguments], self.trial.folder, settings)


@asynccontextmanager
async def serving(trial: Trial) -> AsyncIterator[Server]:
    port = free_port()
    addresses = ("--listen", f"{HOST}:{port}", "--http-listen", f"{HOST}:0")
    async with running(
        [trial.program, "serve", *addresses], trial.folder, _data(trial), port
    ) as pid:
        yield Server(trial, pid, f"{HOST}:{port}")


def _data(trial: Trial) -> dict[str, str]:
    return {"BATON_DATA": str(trial.folder / "data")}
