"""What a handler sees when its work waits for a person."""

import pytest
from support import until_event

import baton
from baton import v1

CAREFUL = v1.Envelope(policy=v1.Policy(approval_required=["refund"]))
SHORT_DEFAULT = pytest.mark.parametrize("server", [["--default-timeout", "3s"]], indirect=True)


def pending(handoff):
    return until_event(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call.approval_id


def outlast_the_default_deadline(server, sender):
    server.token("idle")
    with pytest.raises(baton.FailedError, match="DEADLINE_PASSED"):
        sender.send("idle", goal="Wait")


def test_an_approvers_note_reaches_the_handler(server, sender, serve):
    def refund(_, job):
        with pytest.raises(baton.DeniedError) as denied:
            job.authorize("refund")
        return str(denied.value)

    serve(refund)
    handoff = sender.start("analyst", goal="Refund", tools=["refund"], envelope=CAREFUL)
    denial = v1.DecideApprovalRequest(approval_id=pending(handoff), note="Offer a voucher")
    server.admin.call(denial)
    assert "Offer a voucher" in handoff.result()


@SHORT_DEFAULT
def test_a_handler_waits_for_an_approval_past_the_default_deadline(server, sender, serve):
    serve(lambda _, job: job.authorize("refund") or "refunded")
    handoff = sender.start("analyst", goal="Refund", tools=["refund"], envelope=CAREFUL)
    approval_id = pending(handoff)
    outlast_the_default_deadline(server, sender)
    server.admin.call(v1.DecideApprovalRequest(approval_id=approval_id, approve=True))
    assert handoff.result() == "refunded"


@SHORT_DEFAULT
def test_a_parent_waits_for_a_childs_answer_past_the_default_deadline(server, sender, serve):
    def parent(_, job):
        child = job.start("asker", goal="Pick")
        until_event(child, v1.EVENT_REASON_RESULT_ACCEPTED)
        return child.result()

    serve(lambda _, job: job.ask("Which?"), "asker")
    serve(parent)
    handoff = sender.start("analyst", goal="Delegate")
    until_event(handoff, v1.EVENT_REASON_DELEGATED)
    [listed] = server.admin.call(v1.ListHandoffsRequest(parent_id=handoff.id)).handoffs
    child = server.admin.handoff(listed.id)
    with pytest.raises(baton.NeedsInputError):
        child.result()
    outlast_the_default_deadline(server, sender)
    child.answer("the first")
    assert handoff.result() == "the first"
