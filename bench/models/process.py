"""Child processes, kept apart from the user's own settings."""

import os
import re
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# How long a server may take to start, or a model to finish a task.
PATIENCE = 300.0


class RigError(Exception):
    """A fault of the setup, which must not be counted as a model's wrong answer."""


def environment() -> dict[str, str]:
    """The user's tokens, keys and proxies must not reach what is measured."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("BATON_", "LLAMA_", "OPENAI_", "OTEL_"))
        and not name.lower().endswith("_proxy")
    }


@contextmanager
def serving(command: Sequence[str | Path], announcement: str) -> Iterator[str]:
    """Runs a server, and gives the address that `announcement` captures from its log."""
    server = subprocess.Popen(
        command,
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    assert server.stdout
    # The kill closes the log, which ends the loop below.
    watchdog = threading.Timer(PATIENCE, server.kill)
    watchdog.start()
    try:
        tail: deque[str] = deque(maxlen=20)
        for line in server.stdout:
            if found := re.search(announcement, line):
                break
            tail.append(line)
        else:
            raise RigError(f"{command[0]} did not start. It last wrote:\n{''.join(tail)}")
        watchdog.cancel()
        # A full pipe would stall the server.
        threading.Thread(target=server.stdout.read, daemon=True).start()
        yield found[1]
    finally:
        watchdog.cancel()
        server.kill()
        server.wait()
