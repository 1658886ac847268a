"""Handlers that use pools of processes."""

import pytest

WORKER = """
import baton, multiprocessing, signal, sys

def is_as_usual(_):
    stops = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return stops == (signal.SIG_DFL, signal.default_int_handler) and not blocked

@baton.worker
def check(count: int) -> bool:
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        return all(pool.map(is_as_usual, range(count)))

signal.signal(signal.SIGINT, signal.default_int_handler)
check.run()
"""


@pytest.mark.parametrize(("method", "tasks"), [("fork", 50), ("spawn", 1), ("forkserver", 1)])
def test_a_pool_inherits_nothing_of_the_worker(tmp_path, sender, spawn, monkeypatch, method, tasks):
    (tmp_path / "worker.py").write_text(WORKER)
    # This process has set it for itself.
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)
    worker = spawn("analyst", "worker.py", method)
    for _ in range(tasks):
        assert sender.send("analyst", 3, returns=bool, timeout=30)
    worker.terminate()
    assert worker.wait() == 0
