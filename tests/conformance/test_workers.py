"""What a handler can do. The sender here is the Python package, with no proxy in its way."""

import hashlib
from decimal import Decimal

import pytest
import simplejson

import baton
from baton import v1
from rig import attempts, order, reasons, until_event, without_file

feature = pytest.mark.feature
GUARDED = v1.Envelope(
    policy=v1.Policy(allowed_tools=v1.StringList(values=["pay"]), approval_required=["pay"])
)


def failures_of(handoff):
    with pytest.raises(baton.FailedError) as failed:
        handoff.result()
    return failed.value.status.failures


def decide(scene, handoff, approve):
    call = until_event(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call
    scene.admin.call(v1.DecideApprovalRequest(approval_id=call.approval_id, approve=approve))
    return call


@feature("Exact 64-bit integers and decimals")
@pytest.mark.parametrize("number", [2**63 - 1, -(2**63), 7])
def test_a_worker_changes_no_digit(served, language, number):
    result = served.start(order(id=number)).result()
    assert without_file(result) == order(id=number, stamps=[language])


@feature("Safe repeats")
def test_lost_replies_cost_no_attempt(served):
    cuts = served.proxy.cuts
    handoffs = [served.start(order(), envelope=attempts(1)) for _ in range(30)]
    for handoff in handoffs:
        handoff.result()
        assert reasons(handoff).count(v1.EVENT_REASON_ACCEPTED) == 1
    assert served.proxy.cuts > cuts


@feature("Errors that name the field")
@pytest.mark.parametrize(
    ("payload", "field"),
    [
        (order(id="seven"), "id"),
        (order(id=Decimal("1.5")), "id"),
        (order(stamps=[7]), "stamps"),
        ({name: value for name, value in order().items() if name != "amount"}, "amount"),
    ],
)
def test_a_payload_that_does_not_fit_is_rejected(served, payload, field):
    handoff = served.start(payload)
    rejection = until_event(handoff, v1.EVENT_REASON_REJECTED).content.acknowledgment.reject
    assert rejection.reason == v1.REJECTION_REASON_INVALID_PAYLOAD
    assert field in rejection.message.replace("valid", "")


@feature("A handler's crash fails only its attempt")
@pytest.mark.parametrize("case", ["throw", "panic"])
def test_a_handler_that_crashes_is_retried_by_a_worker_that_lives(served, case):
    failures = failures_of(served.start(order(case), envelope=attempts(2)))
    assert [(failure.reason, "boom" in failure.message) for failure in failures] == [
        (v1.EVENT_REASON_WORK_FAILED, True)
    ] * 2
    assert served.start(order()).result()["stamps"]


@feature("Typed errors")
def test_a_handler_rules_out_a_retry(served):
    [failure] = failures_of(served.start(order("refuse")))
    assert (failure.code, failure.message) == ("out_of_stock", "none left")


@feature("Repair")
def test_a_refused_result_is_repaired_in_the_same_attempt(served):
    envelope = attempts(1)
    envelope.return_contract.output_schema_json = simplejson.dumps(
        {"type": "object", "properties": {"text": {"const": "repaired"}}}
    )
    handoff = served.start(order("repair"), envelope=envelope)
    assert handoff.result()["text"] == "repaired"
    assert handoff.status().telemetry.repairs == 1


@feature("Progress")
def test_progress_is_recorded_once(served):
    events = served.start(order("report")).events()
    notes = [(it.content.note, it.content.fraction) for it in events if it.content.note]
    assert notes == [("half", 0.5)]


@feature("Streamed text")
def test_text_is_recorded_whole_before_the_result(served):
    assert "".join(piece.text for piece in served.start(order("report")).text()) == "abc"


@feature("Usage")
def test_usage_counts_once_for_its_key(served):
    handoff = served.start(order("report"))
    handoff.result()
    [used] = handoff.status().run_usage.models
    usage = v1.Usage(input_tokens=10, output_tokens=5, cost_micros=7)
    assert (used.model, used.usage) == ("tiny", usage)


@feature("Traces")
def test_a_handler_runs_in_its_handoffs_trace(served):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    envelope = v1.Envelope(
        route=v1.Route(agent=served.agent), payload_json=simplejson.dumps(order("report"))
    )
    trace = v1.TraceContext(traceparent=f"00-{trace_id}-b7ad6b7169203331-01")
    sent = served.sender.call(v1.SendHandoffRequest(envelope=envelope, trace=trace)).handoff
    assert served.sender.handoff(sent.id).result()["text"] == trace_id


@feature("Children")
@pytest.mark.parametrize("case", ["delegate", "gather"])
def test_a_worker_with_one_slot_does_its_own_child(scene, language, case):
    scene.work(language)
    assert scene.start(order(case, to=[scene.agent])).result()["stamps"] == [language] * 2


@feature("Tool calls")
@pytest.mark.parametrize("case", ["tool", "tool_later"])
def test_an_approved_call_goes_on(served, case):
    handoff = served.start(order(case), envelope=GUARDED)
    if case == "tool_later":
        until_event(handoff, v1.EVENT_REASON_RELEASED)
    call = decide(served, handoff, approve=True)
    assert simplejson.loads(call.arguments_json, use_decimal=True) == {"amount": order()["amount"]}
    assert handoff.result()["text"] == "allowed"
    assert reasons(handoff).count(v1.EVENT_REASON_TOOL_CALL_ALLOWED) == 1


@feature("Tool calls")
def test_a_denial_reaches_the_handler(served):
    handoff = served.start(order("tool"), envelope=GUARDED)
    decide(served, handoff, approve=False)
    assert handoff.result()["text"] == "APPROVAL_DENIED"


@feature("Retry-after")
def test_a_providers_limit_costs_no_attempt(served, gate):
    handoff = served.start(order("limited", text=str(gate)), envelope=attempts(1))
    handoff.result()
    released = until_event(handoff, v1.EVENT_REASON_RELEASED)
    assert released.content.retry_after.ToMilliseconds() == 200


@feature("Files")
def test_a_handler_reads_returns_and_attaches_files(roomy):
    content = hashlib.shake_128().hexdigest(600_000).encode()
    handoff = roomy.start(order("file", file=baton.File(content, name="lower.txt")))
    assert handoff.result()["text"] == "1"
    files = {file.name: file.read() for file in handoff.files()}
    assert files == {"note.txt": b"noted", "upper.txt": content.upper()}


@feature("The lease's token stays secret")
def test_a_leases_token_is_never_stored(served):
    handoff = served.start(order("leak"), envelope=attempts(1))
    assert failures_of(handoff)[0].code == "result_not_taken"
    assert until_event(handoff, v1.EVENT_REASON_PROGRESS).content.note == "[secret]"
