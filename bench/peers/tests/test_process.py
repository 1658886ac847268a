import asyncio
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from peers import usage
from peers.process import HOST, free_port, output, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")

PARENT = """
import asyncio, pathlib, sys
from peers.process import HOST, free_port, running

async def main():
    port = free_port()
    server = [sys.executable, "-m", "http.server", "--bind", HOST, str(port)]
    async with running(server, pathlib.Path(sys.argv[1]), port=port) as pid:
        print(pid, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


def test_a_server_is_measured_and_then_ended(tmp_path):
    async def serve():
        port = free_port()
        server = [sys.executable, "-m", "http.server", "--bind", HOST, str(port)]
        async with running(server, tmp_path, port=port) as pid:
            assert b"http.server" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[2]
            assert 1 < usage.peak_mib(pid) < 100
            return pid

    assert not Path(f"/proc/{asyncio.run(serve())}").exists()


def test_cpu_time_is_what_the_process_itself_counts():
    assert usage.cpu_seconds(os.getpid()) == pytest.approx(sum(os.times()[:2]), abs=0.03)


def test_a_server_ends_when_the_benchmark_is_killed(tmp_path):
    command, bench = [sys.executable, "-c", PARENT, tmp_path], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=bench, stdout=subprocess.PIPE) as parent:
        try:
            server = os.pidfd_open(int(parent.stdout.readline()))
        finally:
            parent.kill()
    assert select.select([server], [], [], 30)[0] == [server]
    os.close(server)


def test_a_server_that_cannot_start_is_quoted(tmp_path):
    async def serve():
        async with running(["sh", "-c", "echo no $0; exit 3", "disk"], tmp_path, port=free_port()):
            pass

    with pytest.raises(RuntimeError, match="status 3") as failure:
        asyncio.run(serve())
    assert "no disk" in failure.value.__notes__[0]


def test_the_users_settings_do_not_reach_a_child(tmp_path, monkeypatch):
    monkeypatch.setenv("BATON_ADDR", "theirs")
    seen = asyncio.run(output(["env"], tmp_path, {"BATON_DATA": "ours"}))
    assert "BATON_DATA=ours" in seen
    assert "theirs" not in seen
