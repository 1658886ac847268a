"""A `baton serve` on free loopback ports, with a data folder of its own."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

_SECONDS_TO_START = 60.0
_FLAGS = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--log-format", "json"]


def _carried() -> str | None:
    """The binary that came in the wheel. It is not on PATH unless the environment is activated."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("baton-client") or []:
            if file.name == "baton":
                return shutil.which(str(file.locate()))
    return None


@contextmanager
def serving(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Gives its address and the operator's token."""
    name = os.environ.get("BATON_BIN") or _carried() or "baton"
    if not (binary := shutil.which(name)):
        raise FileNotFoundError(f"cannot run {name!r}: put `baton` on PATH, or set BATON_BIN")
    # A variable such as BATON_DATABASE would point the test at real data.
    variables = {key: value for key, value in os.environ.items() if not key.startswith("BATON_")}
    with TemporaryDirectory(prefix="baton-") as data:
        process = subprocess.Popen(
            [binary, "serve", *_FLAGS, *flags],
            env={**variables, "BATON_DATA": data},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert process.stdout
        draining = threading.Thread(target=_drain, args=[process.stdout], daemon=True)
        impatience = threading.Timer(_SECONDS_TO_START, process.kill)
        try:
            impatience.start()
            address = _address_in(process.stdout)
            impatience.cancel()
            draining.start()
            yield address, Path(data, "admin.token").read_text()
        finally:
            impatience.cancel()
            process.kill()
            process.wait()
            if draining.is_alive():
                draining.join()
            process.stdout.close()


def _address_in(log: IO[str]) -> str:
    lines = []
    for line in log:
        if found := re.search(r'"serving".*"address":"([^"]+)"', line):
            return f"http://{found[1]}"
        lines.append(line)
    raise RuntimeError(f"the server did not start:\n{''.join(lines)}")


def _drain(log: IO[str]) -> None:
    """A full pipe would stop the server."""
    for _ in log:
        pass
