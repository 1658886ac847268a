"""A provider's limit is waited out."""

from datetime import timedelta

import pytest
from support import attempts, until_event

import baton
from baton import v1


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (30, 30),
        (0.5, 0.5),
        (timedelta(minutes=1), 60),
        (" 30", 30),
        (0, 0),
        ("0", 0),
        (-2, 0),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        (None, None),
        ("", None),
    ],
)
def test_retry_after_is_read(given, seconds):
    assert baton.TaskError("429", retry_after=given).retry_after == seconds


@pytest.mark.parametrize("given", ["soon", float("nan"), float("inf")])
def test_retry_after_that_is_no_time_is_refused(given):
    with pytest.raises(ValueError, match="retry_after"):
        baton.TaskError("429", retry_after=given)


def test_retry_after_spends_no_attempt(sender, serve):
    pauses = [0, "0", 0.01, timedelta(0)]

    def call(_):
        if pauses:
            raise baton.TaskError("429", retry_after=pauses.pop())
        return "done"

    serve(call)
    assert sender.send("analyst", goal="Call", envelope=attempts(1)) == "done"


def limited(**options):
    def call(is_limited):
        if is_limited:
            raise baton.TaskError("429", retry_after=600, **options)
        return "done"

    return call


def test_retry_after_keeps_all_work_from_the_agent(server, sender, serve):
    serve(limited())
    released = until_event(sender.start("analyst", True), v1.EVENT_REASON_RELEASED)
    assert (released.content.note, released.content.retry_after.seconds) == ("429", 600)
    status = server.admin.call(v1.GetAgentRequest(name="analyst")).agent.status
    assert status.HasField("throttle_end_time")


def test_only_this_work_lets_other_work_go_on(sender, serve):
    serve(limited(only_this_work=True))
    until_event(sender.start("analyst", True), v1.EVENT_REASON_RELEASED)
    assert sender.start("analyst", False).result(wait=30) == "done"
