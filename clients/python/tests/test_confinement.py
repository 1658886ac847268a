"""A program that a worker starts gets neither the worker's token nor the operator's."""

import sys

import pytest
from support import BINARY

PROGRAM = """
import asyncio, baton, os, signal, subprocess, sys

def operator():
    variables = {name: os.environ[name] for name in ("BATON_ADDR", "BATON_DATA")}
    done = subprocess.run([sys.argv[1], "list"], env=variables, capture_output=True, text=True)
    return done.stderr if done.returncode else "operator"

worker = baton.worker(lambda _: operator())
worker.run() if sys.argv[2] == "run" else asyncio.run(worker.serve())
print(operator())
"""


@pytest.mark.parametrize("form", ["run", "serve"])
def test_a_handlers_command_is_not_the_operator(sender, spawn, form):
    spawn("analyst", "-c", PROGRAM, BINARY, form)
    assert "runs under a worker" in sender.send("analyst", goal="List", timeout=30)


def test_a_program_is_the_operator_again_after_its_worker(sender, spawn):
    process = spawn("analyst", "-c", PROGRAM, BINARY, "run")
    sender.send("analyst", goal="List", timeout=30)
    process.terminate()
    assert process.communicate(timeout=30)[0] == "operator\n"


OUTLIVING = """
import baton, resource, threading

def stuck(_):
    print("begun")
    threading.Event().wait()

baton.worker(grace=0.1)(stuck).run()
print(resource.getrlimit(10)[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_the_mark_stays_while_a_handler_outlives_its_worker(sender, spawn):
    process = spawn("analyst", "-c", OUTLIVING)
    sender.start("analyst", goal="Stick")
    # A stop could still end the handler inside a call to its job, so the signal is no such call.
    assert process.stdout.readline() == "begun\n"
    process.terminate()
    assert int(process.communicate(timeout=30)[0]) == 2**62 + 7470


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_a_worker_runs_under_a_hard_limit_that_forbids_the_mark(sender, spawn):
    limited = "import resource; resource.setrlimit(10, (64, 64))"
    spawn("analyst", "-c", f"{limited}; import baton; baton.worker(lambda _: 'done').run()")
    assert sender.send("analyst", goal="Work", timeout=30) == "done"


INHERITING = """
import baton, os, subprocess

baton.worker(lambda _: subprocess.check_output(["env"], text=True)).run()
print(os.environ["BATON_TOKEN"])
"""


def test_a_handlers_command_inherits_no_secret(server, sender, spawn):
    spawn("analyst", "-c", INHERITING, BATON_DATABASE="postgres://baton:hunter2@localhost")
    environment = sender.send("analyst", goal="Show", timeout=30)
    assert "BATON_ADDR" in environment
    assert server.token("analyst") not in environment
    assert "hunter2" not in environment


def test_a_handlers_command_is_not_told_of_the_token_file(server, sender, spawn, tmp_path):
    file = tmp_path / "analyst.token"
    file.write_text(server.token("analyst"))
    spawn("analyst", "-c", INHERITING, BATON_TOKEN="", BATON_TOKEN_FILE=str(file))
    assert "BATON_TOKEN_FILE" not in sender.send("analyst", goal="Show", timeout=30)


def test_a_program_has_its_variables_again_after_its_worker(server, sender, spawn):
    process = spawn("analyst", "-c", INHERITING)
    sender.send("analyst", goal="Show", timeout=30)
    process.terminate()
    assert process.communicate(timeout=30)[0].strip() == server.token("analyst")


TWO_WORKERS = """
import asyncio, baton

async def work(is_inner):
    if is_inner:
        return "found"
    inner = asyncio.create_task(baton.worker(work).serve())
    try:
        return await baton.AsyncClient().send("analyst", True)
    finally:
        inner.cancel()

baton.worker(work).run()
"""


def test_clients_and_workers_beside_a_worker_find_the_token(sender, spawn):
    spawn("analyst", "-c", TWO_WORKERS)
    assert sender.send("analyst", False, timeout=30) == "found"


THROUGH_PROC = """
import baton, ctypes, os, subprocess

def is_readable():
    command = ["/bin/cat", f"/proc/{os.getpid()}/environ"]
    return b"BATON_TOKEN" in subprocess.run(command, env={}, capture_output=True).stdout

worker = baton.worker(lambda _: [before, is_readable()])
if os.getuid() == 0:
    # Another user may be unable to read the modules that these load late.
    import concurrent.futures.thread, resource
    baton.Client().call(baton.v1.ListAgentsRequest())
    os.setgid(65534)
    os.setuid(65534)
    # A change of user closes /proc, where an ordinary process has it open.
    ctypes.CDLL(None).prctl(4, ctypes.c_ulong(1), 0, 0, 0)
before = is_readable()
worker.run()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="/proc is Linux's")
def test_a_handlers_command_cannot_read_the_token_from_proc(sender, spawn):
    spawn("analyst", "-c", THROUGH_PROC)
    assert sender.send("analyst", goal="Read", timeout=30) == [True, False]
