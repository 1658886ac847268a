"""A `baton` command that a worker starts does not fall back on the operator's token."""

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
