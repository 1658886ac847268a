"""Child processes that listen on loopback and never outlive the benchmark."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryFile

HOST = "127.0.0.1"
# How long anything may take to start, or to finish what it has begun.
PATIENCE = 120.0

Command = Sequence[str | Path]


def interruptibly(main: Callable[[], None]) -> None:
    # asyncio cancels the run at an interrupt, which ends the children and removes their data.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def worker(name: str, *arguments: object) -> Command:
    return [sys.executable, "-m", f"peers.workers.{name}", *map(str, arguments)]


@asynccontextmanager
async def running(
    command: Command,
    folder: Path,
    settings: Mapping[str, str] | None = None,
    port: int | None = None,
) -> AsyncIterator[int]:
    """Gives the process's id, once it listens on `port`."""
    with TemporaryFile(dir=folder) as log:
        async with _child(command, folder, settings, log.fileno(), log.fileno()) as child:
            try:
                if port is not None:
                    await _listening(child, port)
                yield child.pid
            except Exception as error:
                tail = os.pread(log.fileno(), 2000, max(0, log.tell() - 2000))
                error.add_note(f"{_name(command)} last wrote:\n{tail.decode(errors='replace')}")
                raise


async def output(command: Command, folder: Path, settings: Mapping[str, str] | None = None) -> str:
    async with _child(command, folder, settings, subprocess.PIPE, subprocess.PIPE) as child:
        stdout, stderr = await child.communicate()
    if child.returncode:
        raise RuntimeError(f"{_name(command)} failed: {stderr.decode(errors='replace')}")
    return stdout.decode().strip()


@asynccontextmanager
async def _child(
    command: Command, folder: Path, settings: Mapping[str, str] | None, stdout: int, stderr: int
) -> AsyncIterator[asyncio.subprocess.Process]:
    # The user's own settings, proxies and configuration files must not reach what is measured.
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(folder),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "DO_NOT_TRACK": "1",
        **(settings or {}),
    }
    # setpriv becomes the command, which the kernel then kills even if this process gets SIGKILL.
    child = await asyncio.create_subprocess_exec(
        *("setpriv", "--pdeathsig", "KILL", *command),
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
    try:
        yield child
    finally:
        if child.returncode is None:
            child.kill()
        await child.wait()


async def _listening(child: asyncio.subprocess.Process, port: int) -> None:
    async with asyncio.timeout(PATIENCE):
        while child.returncode is None:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    return
            await asyncio.sleep(0.05)
    raise RuntimeError(f"a process ended with status {child.returncode} before it listened")


def _name(command: Command) -> str:
    return " ".join([Path(command[0]).name, *map(str, command[1:3])])
