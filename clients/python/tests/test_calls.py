"""How many calls a handoff takes."""

import threading

import pytest
from support import until_event

from baton import _lease, v1
from baton._connection import Connection


@pytest.fixture
def calls(monkeypatch):
    names, call, follow = [], Connection.call, Connection.follow

    def noting(method):
        return lambda self, request: names.append(type(request).__name__) or method(self, request)

    monkeypatch.setattr(Connection, "call", noting(call))
    monkeypatch.setattr(Connection, "follow", noting(follow))
    return names


@pytest.fixture
def all_work_is_short(monkeypatch):
    monkeypatch.setattr(_lease, "_UNWATCHED", 600)


def test_short_work_needs_no_status_and_no_stream(sender, serve, calls, all_work_is_short):
    serve(lambda _, job: job.attempt)
    sender.start("sender", 0)
    assert sender.send("analyst", 0) == 1
    assert not {"GetStatusRequest", "StreamProgressRequest"} & set(calls)


def test_a_result_brings_the_next_offer(server, sender, serve, calls):
    server.token("analyst")
    handoffs, seen = [sender.start("analyst", n) for n in range(5)], []
    serve(lambda _: seen.append(calls.count("ReceiveHandoffRequest")))
    for handoff in handoffs:
        handoff.result()
    assert seen == [1] * 5


def test_a_send_lends_its_slot_at_once(sender, serve, all_work_is_short):
    serve(lambda n, job: n and job.send("analyst", n - 1) + 1)
    assert sender.send("analyst", 2, timeout=30) == 2


def test_an_offer_that_comes_during_a_stop_is_declined(server, sender, serve, monkeypatch):
    server.token("analyst")
    _, second = sender.start("analyst", 1), sender.start("analyst", 2)
    offered, submit, seen = threading.Event(), _lease.Lease.submit, []

    async def submit_until_stopped(lease, request):
        response = await submit(lease, request)
        offered.set()
        await lease.stop.wait()
        return response

    monkeypatch.setattr(_lease.Lease, "submit", submit_until_stopped)
    monkeypatch.setattr(_lease, "_UNWATCHED", 600)
    stop = serve(lambda n: seen.append(n))
    assert offered.wait(30)
    stop()
    until_event(second, v1.EVENT_REASON_BUSY)
    assert (seen, second.state()) == ([1], "queued")
