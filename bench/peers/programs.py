"""Finds each server's program, and puts under target/ those that are missing."""

import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOME = ROOT / "target" / "peers"

_RESTATE = "1.8.1"
_TEMPORAL_CLI = "1.7.0"


@cache
def baton() -> Path:
    if given := os.environ.get("BATON_BIN"):
        if not (Path(given).is_file() and os.access(given, os.X_OK)):
            sys.exit(f"bench: BATON_BIN is {given}, which is not a program")
        return Path(given).absolute()
    cargo = _tool("cargo", "Install Rust, or set BATON_BIN")
    _run(cargo, "build", "--profile=dist", "--locked", "--target-dir", ROOT / "target")
    return ROOT / "target" / "dist" / "baton"


def restate() -> Path:
    # The native package: with @restatedev/restate-server, a Node wrapper would be measured.
    processor = "arm64" if platform.machine() == "aarch64" else "x64"
    package, prefix = f"@restatedev/restate-server-linux-{processor}", HOME / f"restate-{_RESTATE}"
    program = prefix / "node_modules" / package / "bin" / "restate-server"
    if not program.exists():
        npm = _tool("npm", "Install Node.js, or leave Restate out with --only")
        quietly = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
        _run(npm, "install", *quietly, "--prefix", prefix, f"{package}@{_RESTATE}")
    return program


def temporal() -> Path:
    prefix = HOME / f"temporal-{_TEMPORAL_CLI}"
    program = prefix / "bin" / "temporal"
    if not program.exists():
        micromamba = _tool("micromamba", "Install it, or leave Temporal out with --only")
        place = ("--root-prefix", HOME / "mamba", "--prefix", prefix)
        source = ("--override-channels", "--channel", "conda-forge")
        package = f"temporalio-cli={_TEMPORAL_CLI}"
        _run(micromamba, "create", "--yes", "--quiet", *place, *source, package)
    return program


def nats() -> Path:
    return _tool("nats-server", "Run apt-get install nats-server, or leave NATS out with --only")


def python() -> Path:
    return Path(sys.executable)


def version(program: Path, after: str = "") -> str:
    said = subprocess.run([program, "--version"], check=True, capture_output=True, text=True).stdout
    found = re.search(rf"{after}(\d+\.\d+\.\d+)", said)
    return found[1] if found else said.strip()


def _tool(name: str, remedy: str) -> Path:
    # Debian puts servers in /usr/sbin, which a user's PATH lacks.
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return Path(found).absolute()
    sys.exit(f"bench: {name} is not installed. {remedy}.")


def _run(program: Path, *arguments: str | Path) -> None:
    # Standard output is for the report alone.
    if subprocess.run([program, *arguments], cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit(f"bench: {program.name} failed")
