"""Generates `baton.v1` from the repository's proto files at each build.

scripts/package sets BATON_WHEEL_BINARY, which the wheel then carries as the script `baton`.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateContract(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if binary := os.environ.get("BATON_WHEEL_BINARY"):
            # auditwheel or delocate replaces this tag with one that it reads from the binary.
            system = "macosx_11_0" if sys.platform == "darwin" else "linux"
            build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
            build_data["pure_python"] = False
            build_data["shared_scripts"] = {binary: "baton"}
        root = Path(self.root)
        # A source distribution has no proto files, and holds the generated code instead.
        if (root / "PKG-INFO").exists():
            return
        contract, source = root.parents[1] / "proto", root / "src"
        files = sorted((contract / "baton" / "v1").glob("*.proto"))
        if not files:
            raise FileNotFoundError(f"no proto files in {contract}: build from a whole checkout")
        package = source / "baton" / "v1"
        shutil.rmtree(package, ignore_errors=True)
        outputs = [f"--{kind}_out={source}" for kind in ("python", "mypy")]
        services = [f"--{kind}_out={source}" for kind in ("grpc_python", "mypy_grpc")]
        _protoc(f"-I{contract}", *outputs, *files)
        _protoc(f"-I{contract}", *services, *(f for f in files if f.stem.endswith("_service")))
        exports = "".join(f"from .{file.stem}_pb2 import *\n" for file in files)
        (package / "__init__.py").write_text(f'"""The generated contract."""\n\n{exports}')


def _protoc(*arguments: str | Path) -> None:
    # The stub plugins are scripts of an environment that may not be activated.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    command = [sys.executable, "-m", "grpc_tools.protoc", *arguments]
    subprocess.run(command, check=True, env={**os.environ, "PATH": path})
