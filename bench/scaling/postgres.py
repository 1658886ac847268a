"""A private PostgreSQL that syncs every commit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from peers.process import HOST, PATIENCE, Command, free_port, output, running
from peers.programs import ROOT

from .plan import scratch

_RUN = ROOT / "scripts" / "postgres"


@dataclass(frozen=True)
class Postgres:
    url: str
    folder: Path

    def _psql(self, *statements: str) -> Command:
        commands = (f"--command={statement}" for statement in statements)
        return _tied("psql", "--no-psqlrc", "--no-align", "--tuples-only", *commands, self.url)

    async def query(self, statement: str) -> str:
        return await output(self._psql(statement), self.folder)

    async def create_database(self, name: str) -> str:
        """Gives its URL."""
        await self.query(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"

    async def until_true(self, statement: str) -> None:
        async with asyncio.timeout(PATIENCE):
            while True:
                # It listens a moment before it takes queries.
                with suppress(RuntimeError):
                    if await self.query(statement) == "t":
                        return
                await asyncio.sleep(0.05)

    @asynccontextmanager
    async def long_transaction(self) -> AsyncIterator[None]:
        """Holds a snapshot and a transaction id, so that vacuum can remove nothing newer."""
        hold = self._psql(
            "SET application_name = 'holder'",
            "BEGIN ISOLATION LEVEL REPEATABLE READ",
            "SELECT pg_current_xact_id()",
            "SELECT pg_sleep(86400)",
        )
        holder = "FROM pg_stat_activity WHERE application_name = 'holder'"
        holding = f"{holder} AND backend_xid IS NOT NULL AND backend_xmin IS NOT NULL"
        async with running(hold, self.folder):
            await self.until_true(f"SELECT count(*) = 1 {holding}")
            yield
            # A sleeping backend would not notice that its client has gone.
            if await self.query(f"SELECT pg_terminate_backend(pid) {holding}") != "t":
                raise RuntimeError("the long transaction ended early")
            await self.until_true(f"SELECT count(*) = 0 {holder}")


@asynccontextmanager
async def cluster() -> AsyncIterator[Postgres]:
    with scratch() as folder:
        data, port = f"--pgdata={folder / 'data'}", free_port()
        await output([_RUN, "own", folder], folder)
        made = ("--username=baton", "--auth=trust", "--encoding=UTF8", "--no-locale")
        await output([_RUN, "initdb", data, *made], folder)
        place = (f"--port={port}", f"--listen_addresses={HOST}", "--unix_socket_directories=")
        durable = ("--fsync=on", "--synchronous_commit=on")
        command = _tied("postgres", "-D", folder / "data", *place, *durable)
        async with running(command, folder, port=port):
            try:
                postgres = Postgres(f"postgres://baton@{HOST}:{port}/postgres", folder)
                await postgres.until_true("SELECT true")
                yield postgres
            finally:
                # Killed, it would leave its shared memory behind.
                await output([_RUN, "pg_ctl", "stop", data, "--mode=immediate"], folder)


async def setup() -> str:
    """How PostgreSQL is set up, by its own account."""
    listed = "SELECT string_agg(format('`%s=%s`', name, current_setting(name)), ', ' ORDER BY name)"
    async with cluster() as postgres:
        version = await postgres.query("SHOW server_version")
        kept = await postgres.query(
            f"{listed} FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit', "
            "'full_page_writes', 'autovacuum', 'shared_buffers', 'max_wal_size')"
        )
        changed = await postgres.query(
            f"{listed} FROM pg_settings "
            "WHERE source = 'command line' AND setting <> boot_val AND name <> 'port'"
        )
    return (
        f"PostgreSQL {version} has {kept}. Its settings are those of `initdb --no-locale` in UTF-8 "
        f"with trust authentication, but for its port and {changed}."
    )


def _tied(*command: str | Path) -> Command:
    # Becoming another user, as root must, clears the signal that ends a child with its parent.
    return [_RUN, "setpriv", "--pdeathsig", "KILL", _RUN, *command]
