"""A model behind llama-server, on a free port of loopback."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .process import ROOT, RigError, serving

SIZES = ("135M", "360M")
SCRIPT = ROOT / "scripts/model-server"
# Rounding depends on how tokens are batched, so no request may share a batch or a cache.
REPEATABLE = ("--parallel", "1", "--no-cache-prompt", "--cache-ram", "0", "--ctx-size", "4096")


@dataclass(frozen=True)
class Model:
    name: str
    url: str


def install(size: str) -> None:
    """Apart from serving, because a download needs the user's proxies and has no time limit."""
    if subprocess.run([SCRIPT, "--install", size]).returncode:
        raise RigError(f"the {size} model could not be installed")


@contextmanager
def served(size: str, *flags: str) -> Iterator[Model]:
    command = [str(SCRIPT), size, "--port", "0", *REPEATABLE, *flags]
    with serving(command, r"listening on (http://127\.0\.0\.1:\d+)") as address:
        yield Model(f"SmolLM2-{size}-Instruct", f"{address}/v1")
