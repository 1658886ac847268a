"""The manual's sender and worker, on packages that are installed outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, documented


def run(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True)


@pytest.fixture
def checkout(tmp_path):
    """What git would keep of the package and the contract, changes included."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output([*listing, "proto", "clients/python"], cwd=ROOT, text=True)
    for name in names.splitlines():
        if (ROOT / name).exists():
            (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    assert not (tmp_path / "checkout/clients/python/src/baton/v1").exists()
    return tmp_path / "checkout"


def wheel(checkout):
    # By way of a source distribution, which has no proto files beside it.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout / "clients/python")
    [built] = checkout.glob("clients/python/dist/*.whl")
    assert {"baton/py.typed", "baton/v1/envelope_pb2.pyi"} <= set(zipfile.ZipFile(built).namelist())
    return built


def git_url(checkout):
    run("git", "init", "--quiet", cwd=checkout)
    run("git", "add", ".", cwd=checkout)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run("git", *author, "commit", "--quiet", "--no-gpg-sign", "--message=Test", cwd=checkout)
    requirement = re.search(r'pip install "(.* @ git.*)"', (ROOT / "docs/python.md").read_text())[1]
    return requirement.replace("$PWD", str(checkout)).replace("[openai-agents]", "")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_manuals_sender_and_worker_run_as_written(tmp_path, checkout, spawn, source):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--quiet", "--no-compile", source(checkout), cwd=tmp_path)
    shutil.rmtree(checkout)
    # So this also shows that the package works without its optional imports.
    assert not list(tmp_path.glob("venv/lib/*/site-packages/opentelemetry*"))
    assert not list(tmp_path.glob("venv/lib/*/site-packages/pytest*"))
    run(python, "-c", "import baton.testing", cwd=tmp_path)

    for name in ["models.py", "worker.py", "sender.py"]:
        assert len(documented(name).splitlines()) <= 10
        example = Path(shutil.copy(ROOT / "examples/python" / name, tmp_path))
        assert example.read_text() == documented(name)
    worker = spawn("analyst", "worker.py", python=python)
    assert spawn("supervisor", "sender.py", python=python).communicate()[0] == "2\n"
    worker.terminate()
    assert worker.wait() == 0
