"""No part of the lease token or the end user's is recorded or logged."""

import pytest
from pydantic import TypeAdapter

import baton
from baton import v1
from baton._attempt import MESSAGE_BYTES

AT_MOST_ONCE = v1.Envelope(delivery=v1.DeliveryPlan(retry=v1.RetryPolicy(at_most_once=True)))
USER_TOKEN = "Zq7vK2mXw9Rb4TnY8cLd3HfJ6sPg1VaE5uWk0NxC7iOy2BtM9rDz4GhQ8lSe3FjU"


def fail(error):
    raise error


def cancel_a_child(job, note):
    job.start("idle", goal="Wait").cancel(note)


LEAKS = {
    "output": lambda job, token: {"token": token},
    "question": lambda job, token: job.ask(token),
    "checkpoint": lambda job, token: job.checkpoint(token),
    "tool call": lambda job, token: job.authorize("fetch", {"token": token}),
    "note": lambda job, token: job.progress(token),
    "note, across the cut": lambda job, token: job.progress("x" * (16 * 1024 - 20) + token),
    "note of a call": lambda job, token: job.call(v1.ReportProgressRequest(note=token)).stop,
    "note of a cancel": cancel_a_child,
    "error": lambda job, token: fail(ValueError(token)),
    "error, across the cut": lambda job, token: fail(
        ValueError("x" * (MESSAGE_BYTES - 20) + token)
    ),
    "error that Pydantic cut": lambda job, token: TypeAdapter(int).validate_python(token),
    "code": lambda job, token: fail(baton.TaskError("failed", code=token)),
}


@pytest.mark.parametrize("field", ["token", "user_token"])
def test_no_piece_of_a_token_is_recorded_or_logged(server, sender, serve, caplog, subtests, field):
    tokens = []

    def leak(name, job):
        tokens.append(getattr(job.delivery.lease, field))
        return LEAKS[name](job, tokens[-1])

    server.token("idle")
    serve(leak)
    for name in LEAKS:
        with subtests.test(name):
            options = {"user_token": USER_TOKEN, "tools": ["fetch"], "envelope": AT_MOST_ONCE}
            handoff = sender.start("analyst", name, timeout=10, **options)
            record = str(list(handoff.events())) + str(handoff.status()) + caplog.text
            for child in server.admin.call(v1.ListHandoffsRequest(parent_id=handoff.id)).handoffs:
                record += str(list(server.admin.handoff(child.id).events()))
            token = tokens.pop()
            assert token[:16] not in record
            assert token[-16:] not in record


def test_a_note_that_is_too_long_is_cut(sender, serve):
    serve(lambda _, job: job.progress("引" * 6000))
    notes = [event.content.note for event in sender.start("analyst", goal="Report").events()]
    assert "引" * (16 * 1024 // 3) in notes
