"""Failed work runs again, and handles follow it."""

import pytest
from support import AT_MOST_ONCE, attempts, failure_of, question_of

import baton
from baton import v1


def fails_once(then):
    faults = [baton.TaskError("not yet", retryable=False)]

    def handler(_, job):
        outcome = then(job)
        if faults:
            raise faults.pop()
        return outcome

    return handler


@pytest.mark.parametrize(("fresh", "expected"), [(False, 1), (True, 2)])
def test_a_redrive_keeps_children_unless_it_is_fresh(sender, serve, counter, fresh, expected):
    serve(fails_once(lambda job: job.send("counter", 0)))
    handoff = sender.start("analyst", goal="Count")
    failure_of(handoff)
    assert handoff.redrive(fresh=fresh).result() == expected


def test_dismissed_work_is_redriven_only_when_that_is_asked_for(server, sender, serve):
    serve(fails_once(lambda _: "done"))
    handoff = sender.start("analyst", goal="Work")
    failure_of(handoff)
    server.admin.call(v1.DismissHandoffRequest(handoff_id=handoff.id))
    with pytest.raises(baton.ConflictError, match="dismissed"):
        handoff.redrive()
    assert handoff.redrive(include_dismissed=True).result() == "done"


@pytest.mark.parametrize("wait", [0, 30, None])
def test_a_result_is_that_of_the_newest_redrive(sender, serve, wait):
    serve(fails_once(lambda _: "done"))
    old = sender.start("analyst", goal="Work")
    failure_of(old)
    new = old.redrive()
    new.result()
    assert (old.result(wait), old.id) == ("done", new.id)


def test_a_handle_answers_the_redrive_that_asked(sender, serve):
    fail = fails_once(lambda _: None)
    serve(lambda _, job: fail(_, job) or job.ask("Which?"))
    old = sender.start("analyst", goal="Pick")
    failure_of(old)
    old.redrive()
    question_of(old)
    old.answer("this")
    assert old.result() == "this"


def test_a_handle_cancels_the_redrive_that_it_waited_for(sender, serve):
    stop = serve(fails_once(lambda _: None))
    old = sender.start("analyst", goal="Work")
    failure_of(old)
    stop()
    new = old.redrive()
    with pytest.raises(TimeoutError):
        old.result(wait=0)
    old.cancel()
    assert new.status().state == v1.HANDOFF_STATE_CANCELED


def test_a_parents_next_attempt_runs_a_failed_child_again(sender, serve):
    outcomes = [1, 0]
    serve(lambda _: 6 // outcomes.pop(), "divider")
    serve(lambda _, job: job.send("divider", goal="Divide", envelope=attempts(1)))
    assert sender.send("analyst", goal="Delegate", envelope=attempts(2)) == 6


def test_a_failed_child_that_is_at_most_once_says_how_it_runs_again(server, sender, serve):
    serve(lambda _: 1 / 0, "payer")
    serve(lambda _, job: job.send("payer", goal="Pay", envelope=AT_MOST_ONCE))
    handoff = sender.start("analyst", goal="Delegate", envelope=attempts(1))
    message = failure_of(handoff).message
    [child] = server.admin.call(v1.ListHandoffsRequest(parent_id=handoff.id)).handoffs
    assert f"runs again only by `baton redrive {child.id}`" in message


def test_a_canceled_child_that_is_at_most_once_says_how_it_runs_again(sender, serve):
    def parent(_, job):
        child = job.start("payer", goal="Pay", envelope=AT_MOST_ONCE)
        next(event for event in child.events() if event.state == v1.HANDOFF_STATE_WORKING)
        child.cancel()
        child.result()

    serve(lambda _, job: job.sleep(600), "payer")
    serve(parent)
    handoff = sender.start("analyst", goal="Delegate", envelope=attempts(1))
    assert "runs again only by `baton redrive" in failure_of(handoff).message
