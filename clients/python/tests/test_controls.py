"""Pauses, breakers and bulk actions, through `call`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from support import Proxy, attempts, failure_of

import baton
from baton import v1

BREAKS_AT_ONCE = ["--breaker-failures", "1", "--breaker-cooldown", "1h"]


def status_of(server, agent):
    return server.admin.call(v1.GetAgentRequest(name=agent)).agent.status


def test_a_paused_agent_gets_its_work_once_it_is_resumed(server, sender, counter):
    assert server.admin.call(v1.PauseAgentRequest(name="counter", note="bad deploy")).changed
    handoff = sender.start("counter", 0)
    with pytest.raises(TimeoutError):
        handoff.result(wait=0.3)
    assert status_of(server, "counter").pause.note == "bad deploy"
    assert server.admin.call(v1.ResumeAgentRequest(name="counter")).changed
    assert handoff.result(wait=30) == 1


@pytest.mark.parametrize("server", [BREAKS_AT_ONCE], indirect=True)
def test_a_reset_breaker_lets_held_work_go(server, sender, serve):
    serve(lambda n: 6 // n)
    failure_of(sender.start("analyst", 0, envelope=attempts(1)))
    handoff = sender.start("analyst", 2)
    with pytest.raises(TimeoutError):
        handoff.result(wait=0.3)
    assert server.admin.call(v1.ResetBreakerRequest(name="analyst")).changed
    assert handoff.result(wait=30) == 3


def test_a_pause_whose_reply_was_lost_does_not_undo_a_resume(server, sender):
    token = (server.data / "admin.token").read_text()
    with Proxy(server, last_words=b"bad deploy") as proxy, ThreadPoolExecutor() as pool:
        request = v1.PauseAgentRequest(name="sender", note="bad deploy")
        pausing = pool.submit(server.connect(proxy.address, token=token).call, request)
        while not server.admin.call(v1.ResumeAgentRequest(name="sender")).changed:
            assert not pausing.done()
        proxy.last_words = None
        proxy.cut()
        assert pausing.result().changed
    assert not status_of(server, "sender").HasField("pause")


def test_a_bulk_cancel_changes_only_what_is_confirmed(sender):
    inside, outside = (sender.start("sender", 0, labels={"batch": n}) for n in "78")
    batch = v1.ListHandoffsRequest(labels={"batch": "7"})
    request = v1.ChangeHandoffsRequest(action=v1.BULK_ACTION_CANCEL, filter=batch)
    for request.confirm in (False, True):
        assert [handoff.id for handoff in sender.call(request).handoffs] == [inside.id]
        assert (inside.status().is_final, outside.status().is_final) == (request.confirm, False)


def test_a_bulk_redrive_follows_its_preview(sender, serve):
    outcomes = [1, 0]
    serve(lambda _: 6 // outcomes.pop())
    handoff = sender.start("analyst", goal="Refund order 4711", envelope=attempts(1))
    failure_of(handoff)
    request = v1.ChangeHandoffsRequest(
        action=v1.BULK_ACTION_REDRIVE,
        filter=v1.ListHandoffsRequest(search="4711"),
        rate=v1.Rate(count=100, period=timedelta(seconds=1)),
    )
    request.filter.page_token, request.confirm = sender.call(request).first_page_token, True
    assert len(sender.call(request).handoffs) == 1
    assert handoff.result(wait=30) == 6


def test_a_bulk_action_needs_a_filter(sender):
    with pytest.raises(baton.InvalidRequestError, match="filter"):
        sender.call(v1.ChangeHandoffsRequest(action=v1.BULK_ACTION_CANCEL, confirm=True))
