"""What a sender can do. The worker is in the same language."""

import hashlib

import pytest
import simplejson

import baton
from baton import v1
from rig import order

feature = pytest.mark.feature


def taken(scene):
    """The next delivery, and a client under its lease."""
    receiver = scene.cleanup.enter_context(scene.server.client(scene.token))
    request = v1.ReceiveHandoffRequest(accept=True, wait={"seconds": 50})
    delivery = receiver.call(request).delivery
    return delivery, scene.cleanup.enter_context(scene.server.client(delivery.lease.token))


@feature("Exact 64-bit integers and decimals")
def test_a_sender_changes_no_digit(served, language):
    assert served.send(language, "send", order()).result() == order(stamps=[language])


@feature("A typed send")
def test_the_results_type_becomes_its_schema(scene, language):
    scene.send(language, "send", order())
    _, holder = taken(scene)
    reply = holder.call(v1.SubmitResultRequest(raw_text=simplejson.dumps(order(stamps="none"))))
    assert [violation.pointer for violation in reply.refusal.violations] == ["/stamps"]


@feature("Errors that name the field")
def test_a_result_that_does_not_fit_its_type_is_an_error(scene, language):
    sender = scene.send(language, "loose", order())
    packet = v1.ResultPacket(output_json=simplejson.dumps(order(stamps="none")))
    taken(scene)[1].call(v1.SubmitResultRequest(result=packet))
    kind, _, message = sender.says("error").partition(" ")
    assert (kind, "stamps" in message) == ("output", True)


@feature("Safe repeats")
def test_lost_replies_make_no_second_handoff(scene, language):
    scene.work(language, concurrency=2)
    sender = scene.send(language, "flood", order(), 20, 2)
    sender.says("rate")
    assert (len(sender.said("done")), sender.said("error")) == (20, [])
    assert len(scene.sender.call(v1.ListHandoffsRequest()).handoffs) == 20
    assert scene.proxy.cuts > 0


@feature("Resumed streams")
def test_a_stream_that_is_cut_has_no_gap_or_repeat(scene, language):
    sender = scene.send(language, "follow", order(), "key")
    _, holder = taken(scene)
    for sequence in range(3, 43):
        holder.call(v1.ReportProgressRequest(note="." * 500))
        while sender.says("event") != str(sequence):
            pass
    holder.call(v1.SubmitResultRequest(raw_text=simplejson.dumps(order())))
    assert sender.result() == order()
    assert sender.said("event") == [str(sequence) for sequence in range(1, 44)]
    assert scene.proxy.cuts > 0


@feature("Streamed text")
def test_a_sender_reads_the_text(served, language):
    assert served.send(language, "read", order("report")).says("text") == '"abc"'


@feature("Questions")
def test_a_sender_answers_a_question(served, language, gate):
    gate.touch()
    sender = served.send(language, "read", order("pipeline", text=str(gate), to=[served.agent]))
    assert sender.says("question") == "Which region?"
    assert sender.result()["text"] == "/Europe"


@feature("Cancel")
def test_a_sender_cancels(scene, language):
    assert scene.send(language, "cancel", order()).says("error").startswith("canceled CANCELED")


@feature("Files")
def test_a_sender_uploads_and_downloads(roomy, language, tmp_path):
    content = hashlib.shake_128(language.encode()).hexdigest(600_000).encode()
    (tmp_path / "lower.txt").write_bytes(content)
    sender = roomy.send(language, "upload", order("file"), tmp_path / "lower.txt")
    sender.wait()
    files = {"note.txt": b"noted", "upper.txt": content.upper()}
    assert sorted(sender.said("file")) == [f"{k} {baton.File(v).sha256}" for k, v in files.items()]


@feature("Traces")
def test_a_send_joins_the_current_trace(served, language):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    parent = f"00-{trace_id}-00f067aa0ba902b7-01"
    sender = served.send(language, "send", order("report"), TRACEPARENT=parent)
    assert sender.result()["text"] == trace_id


@feature("Typed errors")
def test_an_unknown_agent_is_not_found(scene, language):
    sender = scene.send(language, "send", order(), to="nobody")
    assert sender.says("error").startswith("not_found UNKNOWN_AGENT")
    assert sender.said("field") == ["envelope.route.agent"]


@feature("Typed errors")
def test_a_wrong_token_is_denied(scene, language):
    sender = scene.send(language, "send", order(), BATON_TOKEN="bt_wrong")
    assert sender.says("error").startswith("denied UNAUTHENTICATED")


@feature("Typed errors")
def test_a_failed_handoff_says_why(served, language):
    error = served.send(language, "send", order("refuse")).says("error")
    assert error.startswith("failed WORK_FAILED") and "none left" in error
