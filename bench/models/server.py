"""A private Baton server, driven through the command line."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from .process import PATIENCE, ROOT, RigError, environment, serving
from .tasks import Task, compact

SENDER = "supervisor"


@dataclass(frozen=True)
class Server:
    binary: Path
    folder: Path
    address: str

    def run(
        self, *arguments: str, stdin: str = "", **variables: str
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command of `baton` as the operator."""
        connection = {"BATON_ADDR": self.address, "BATON_DATA": str(self.folder / "data")}
        return subprocess.run(
            [self.binary, *arguments],
            env=environment() | connection | variables,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )

    def output(self, *arguments: str, stdin: str = "") -> str:
        done = self.run(*arguments, stdin=stdin)
        if done.returncode:
            raise RigError(f"baton {arguments[0]} failed: {done.stderr}")
        return done.stdout.strip()

    def new_agent(self) -> str:
        name = f"extractor-{uuid4().hex[:8]}"
        self.output("agent", "add", name)
        return name

    def send(self, task: Task, agent: str) -> str:
        packet = {
            "packet_schema": "handoff/v1",
            "task": {"goal": task.goal},
            "payload": task.payload,
            "return_contract": {"output_schema": task.schema},
            # One attempt has its repairs, and no backoff to wait out.
            "delivery": {"retry": {"max_attempts": 1}},
        }
        return self.output("send", "--as", SENDER, "--to", agent, "-", stdin=compact(packet))

    def handoff(self, id: str) -> dict[str, Any]:
        return dict(json.loads(self.output("status", id, "--json", "--full"))["handoff"])

    def schema_file(self, task: Task) -> str:
        path = self.folder / "schema.json"
        path.write_text(compact(task.schema), encoding="utf-8")
        return str(path)


def find_binary() -> Path:
    binary = Path(os.environ.get("BATON_BIN") or ROOT / "target/debug/baton").absolute()
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise RigError(f"there is no server at {binary}: run cargo build, or set BATON_BIN")
    return binary


@contextmanager
def private(binary: Path) -> Iterator[Server]:
    with TemporaryDirectory(prefix="baton-models-") as folder:
        flags = ["--listen", "127.0.0.1:0", "--data", f"{folder}/data", "--log-format", "json"]
        with serving([binary, "serve", *flags], r'"serving".*"address":"([^"]+)"') as address:
            server = Server(binary, Path(folder), f"http://{address}")
            server.output("agent", "add", SENDER)
            yield server
