from collections import Counter
from itertools import islice

from support import documented

from baton import v1


def test_a_killed_supervisor_collects_300_results_with_no_task_done_twice(
    server, sender, serve, spawn
):
    runs = Counter()

    def square(n: int):
        runs[n] += 1
        return n * n

    def children():
        request = v1.ListHandoffsRequest(parent_id=handoff.id, page_size=1000)
        return server.admin.call(request).handoffs

    serve(square, "squarer", concurrency=8)
    first = spawn("supervisor", "-c", documented("supervisor.py"))
    handoff = sender.start("supervisor", 300, returns=list[int])
    sends = (event for event in handoff.events() if event.reason == v1.EVENT_REASON_DELEGATED)
    next(islice(sends, 149, None))
    first.kill()
    first.wait()
    assert 150 <= len(children()) < 300
    assert runs

    spawn("supervisor", "-c", documented("supervisor.py"))
    assert handoff.result() == [n * n for n in range(300)]
    assert runs == Counter(range(300))
    assert len(children()) == 300
    assert [failure.reason for failure in handoff.status().failures] == [v1.EVENT_REASON_LEASE_LOST]
