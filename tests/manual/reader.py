"""Follows a page as its reader would, in a shell that is kept apart from the user's settings."""

import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from shlex import quote

from pages import ROOT, Block, missing_lines

# How long one block may take, in seconds.
PATIENCE = 120
# What a page may use of the checkout, under the same relative paths.
LINKED = (".tools", "bench", "clients", "deploy", "examples", "proto", "releases", "scripts")
# Baton's gRPC and HTTP ports, those of a second server, and the model's.
PORTS = ("7470", "7471", "7480", "7481", "8080")
# How the variables begin that would change what a page does, or where it sends data.
SETTINGS = ("BATON_", "LANGCHAIN_", "LANGSMITH_", "LLAMA_", "OPENAI_", "OTEL_", "XDG_")
SERVE = re.compile(r"^[^#\n]*\bbaton serve\b(?! --help)", re.M)


class PageError(Exception):
    """The page does not do what it says."""


def free_ports() -> dict[str, str]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
        return {port: str(s.getsockname()[1]) for port, s in zip(PORTS, sockets, strict=True)}


def follow(blocks: list[Block], scratch: Path) -> None:
    if not any(b.mark in ("run", "background") and SERVE.search(b.text) for b in blocks):
        blocks = [Block(0, "sh", "background", "baton serve\n"), *blocks]
    reader = Reader(scratch)
    try:
        for block in blocks:
            try:
                reader.take(block)
            except PageError as error:
                raise PageError(f"line {block.line}: {error}\n{block.text}") from None
    finally:
        reader.close()


class Reader:
    def __init__(self, scratch: Path) -> None:
        self.folder, self.logs = scratch.resolve() / "work", scratch / "logs"
        home, programs = scratch / "home", scratch / "bin"
        for folder in (self.folder, self.logs, home, programs):
            folder.mkdir()
        for name in LINKED:
            (self.folder / name).symlink_to(ROOT / name)
        (programs / "baton").symlink_to(os.environ.get("BATON_BIN", ROOT / "target/debug/baton"))
        self.ports = free_ports()
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(SETTINGS) and not name.lower().endswith("_proxy")
        } | {
            "HOME": str(home),
            "PATH": f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "BATON_ADDR": self.localize("http://127.0.0.1:7470"),
            "BATON_LISTEN": self.localize("127.0.0.1:7470"),
            "BATON_HTTP_LISTEN": self.localize("127.0.0.1:7471"),
            "LLAMA_ARG_THREADS": "1",  # Threads that wait for each other crawl on a busy machine.
            "PYTHONUNBUFFERED": "1",
        }
        self.shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.groups = [self.shell.pid]
        self.last: tuple[Block, Path] | None = None
        # A block that ends the shell leaves its output redirected, so replies have their own file.
        self.ask("""exec 9>&1; trap 'echo "exit $?" >&9' EXIT; echo >&9""")

    def localize(self, text: str) -> str:
        return re.sub(
            rf"(127\.0\.0\.1:|localhost:|--port )({'|'.join(PORTS)})\b",
            lambda found: found[1] + self.ports[found[2]],
            text,
        )

    def take(self, block: Block) -> None:
        text = self.localize(block.text)
        match block.language, block.mark:
            case "sh", "run":
                self.ask(f"{self.source(block, text)}; echo >&9")
            case "sh", "background":
                # Job control gives it a process group, so that its children end with it.
                job = self.ask(f"set -m; ({self.source(block, text)}) & set +m; echo $! >&9")
                self.groups.append(int(job))
                if SERVE.search(text):
                    self.expect("serving")
            case "text", "output":
                self.expect(text)
            case _, mark if mark.startswith("file="):
                self.write(mark.removeprefix("file="), text)
            case _:
                raise PageError(f"`{block.language} {block.mark}` is no mark")

    def source(self, block: Block, text: str) -> str:
        script, log = self.logs / f"{block.line:04}.sh", self.logs / f"{block.line:04}.log"
        script.write_text(text)
        log.touch()
        self.last = block, log
        return f". {quote(str(script))} </dev/null >>{quote(str(log))} 2>&1"

    def ask(self, command: str) -> str:
        self.shell.stdin.write(f"{command}\n".encode())
        if not select.select([self.shell.stdout], [], [], PATIENCE)[0]:
            raise PageError(f"the block did not end in {PATIENCE} s")
        reply = self.shell.stdout.readline().decode()
        if not reply or reply.startswith("exit"):
            raise PageError(f"the block ended the shell: {reply.strip()}")
        return reply

    def expect(self, expected: str) -> None:
        if not self.last:
            raise PageError("no command comes before this output")
        block, log = self.last
        deadline = time.monotonic() + PATIENCE
        while True:
            # Asked first, so that a job's last words are read.
            may_write = block.mark == "background" and send(self.groups[-1], 0)
            if not (missing := missing_lines(expected, log.read_text(errors="replace"))):
                return
            if not may_write or time.monotonic() > deadline:
                raise PageError(f"the output of line {block.line} lacks {missing}")
            time.sleep(0.02)

    def write(self, name: str, text: str) -> None:
        path = (self.folder / name).resolve()
        if not path.is_relative_to(self.folder):
            raise PageError(f"{name} is outside the page's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)

    def close(self) -> None:
        # SIGTERM first, on which `baton work` ends its commands. Those have their own groups.
        for group in reversed(self.groups):
            send(group, signal.SIGTERM)
        # All that the shell started holds its reply pipe, which closes when the last has ended.
        with suppress(subprocess.TimeoutExpired):
            self.shell.communicate(timeout=3)
        for group in self.groups:
            send(group, signal.SIGKILL)
        self.shell.wait()
        for log in sorted(self.logs.glob("*.log")):
            print(f"--- line {int(log.stem)}\n{log.read_text(errors='replace')}")


def send(group: int, number: int) -> bool:
    """Signals a process group, and says whether it still exists."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for zombies.
        return False
    return True
