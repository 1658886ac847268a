import asyncio
import queue
import signal
import threading
import time
from enum import StrEnum
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel
from support import AT_MOST_ONCE, reasons, until_event

import baton
from baton import v1


class Count(BaseModel):
    n: int


def blocks(_):
    time.sleep(2.5)
    return "done"


async def blocks_its_loop(_):
    return blocks(_)


@pytest.mark.parametrize("handler", [blocks, blocks_its_loop])
def test_heartbeats_go_on_while_a_handler_blocks(sender, serve, handler):
    serve(handler, lease=1)
    handoff = sender.start("analyst", goal="Block")
    assert handoff.result(wait=30) == "done"
    assert handoff.status().attempt == 1


@pytest.mark.parametrize("server", [["--max-events", "60"]], indirect=True)
def test_a_chatty_handler_goes_on_when_its_notes_are_refused(sender, serve, caplog):
    def chatter(_, job):
        for step in range(100):
            job.progress(f"step {step}", step / 100)
        job.checkpoint(6)
        job.authorize("multiply")
        return job.send("multiplier", job.restore())

    serve(lambda n: n * 7, "multiplier")
    serve(chatter)
    handoff = sender.start("analyst", goal="Chat", tools=["multiply"])
    assert handoff.result(wait=30) == 42
    assert handoff.status().attempt == 1
    assert caplog.text.count("records no more progress") == 1


def test_a_retry_resumes_from_the_checkpoint(sender, serve):
    def resume(_, job):
        if saved := job.restore(Count):
            return Count(n=saved.n + job.attempt)
        job.checkpoint(Count(n=40))
        raise ValueError("the disk is full")

    serve(resume)
    handoff = sender.start("analyst", goal="Count", returns=Count)
    assert handoff.result() == Count(n=42)
    [failure] = handoff.status().failures
    assert (failure.code, failure.message) == ("ValueError", "the disk is full")


@pytest.mark.parametrize("code", ["no_order", 404])
def test_a_task_error_can_rule_out_a_retry(sender, serve, code):
    def refuse(_):
        raise baton.TaskError("no such order", code=code, retryable=False)

    serve(refuse)
    with pytest.raises(baton.FailedError, match="no such order") as failed:
        sender.send("analyst", goal="Refund")
    assert [failure.code for failure in failed.value.status.failures] == [str(code)]


def test_a_payload_that_does_not_fit_is_rejected_unrun(sender, serve):
    def count(payload: Count):
        return payload

    serve(count)
    with pytest.raises(baton.FailedError, match="/n: ") as failed:
        sender.send("analyst", {"n": "many"})
    assert not failed.value.status.rollback.work_began


def test_a_refused_result_is_repaired(sender, serve):
    def model(_, job):
        if job.refusal:
            return f"Sorry: ```json\n{{'n': {len(job.refusal.violations)},}}\n```"
        return {"n": "one"}

    serve(model)
    handoff = sender.start("analyst", goal="Count", returns=Count)
    assert handoff.result() == Count(n=1)
    assert reasons(handoff).count(v1.EVENT_REASON_RESULT_REFUSED) == 1


def test_work_that_is_at_most_once_is_not_run_again_for_a_repair(sender, serve):
    runs = []
    serve(lambda _: runs.append(1) or "no JSON")
    with pytest.raises(baton.FailedError):
        sender.send("analyst", goal="Count", returns=Count, envelope=AT_MOST_ONCE)
    assert runs == [1]


def test_questions_are_answered_in_turn(sender, serve):
    serve(lambda _, job: f"{job.ask('Which?')} {job.ask('And?')} {job.ask('And?')}")
    handoff = sender.start("analyst", goal="Pick")
    for question, answer in [("Which?", "a"), ("And?", "b"), ("And?", "c")]:
        with pytest.raises(baton.NeedsInputError) as asked:
            handoff.result()
        assert asked.value.question == question
        handoff.answer(answer)
    assert handoff.result() == "a b c"


def test_a_question_gets_out_of_a_task_group(sender, serve):
    async def ask(_, job):
        async with asyncio.TaskGroup() as group:
            answer = group.create_task(job.ask("Which?"))
        return answer.result()

    serve(ask)
    with pytest.raises(baton.NeedsInputError):
        sender.send("analyst", goal="Pick")


def test_a_packet_gives_a_partial_result_or_a_draft(sender, serve):
    serve(lambda status: v1.ResultPacket(status=status, output_text="half", confidence=0.5))
    with pytest.raises(baton.PartialError) as partial:
        sender.send("analyst", v1.RESULT_STATUS_PARTIAL)
    assert partial.value.status.result.output_text == "half"

    sure = v1.Envelope(return_contract=v1.ReturnContract(min_confidence=0.9))
    handoff = sender.start("analyst", v1.RESULT_STATUS_COMPLETED, envelope=sure)
    with pytest.raises(baton.NeedsInputError):
        handoff.result()
    handoff.accept_draft()
    assert handoff.result() == "half"


def test_a_handler_may_return_nothing(sender, serve):
    serve(lambda _: None)
    assert sender.send("analyst", goal="Tidy") is None


class Label(StrEnum):
    SPAM = "spam"
    HAM = "ham"


def test_a_string_is_the_value_where_the_schema_wants_a_string(sender, serve):
    serve(lambda text: Label.HAM if text is None else text)
    for text, returns, expected in [
        ("spam", Literal["spam", "ham"], "spam"),
        ("spam", Label | None, Label.SPAM),
        ('It is\n```json\n"spam"\n```', Label, Label.SPAM),
        (None, Label, Label.HAM),
        (None, str, "ham"),
        ('say "hi"', str | None, 'say "hi"'),
        ("42", str | None, "42"),
        ('"quoted"', str | None, "quoted"),
        ("42", int, 42),
    ]:
        assert sender.send("analyst", text, goal="Label", returns=returns) == expected


def test_a_lazy_output_may_call_the_job(sender, serve):
    serve(lambda n: n * n, "squarer")
    serve(lambda count, job: (job.send("squarer", n) for n in range(count)))
    assert sender.start("analyst", 3).result(wait=30) == [0, 1, 4]


def test_a_handler_may_be_any_callable(sender, serve):
    class Adder:
        async def __call__(self, count: "Count"):
            return count.n + 1

    def add(count: "Count", job: "OnlyForTypeCheckers", more):  # noqa: F821
        return count.n + more

    serve(Adder(), "object")
    serve(partial(add, more=2), "partial")
    assert [sender.send(agent, Count(n=1)) for agent in ("object", "partial")] == [2, 3]


def test_a_handler_that_could_never_run_is_refused():
    def streams(_):
        yield "part"

    for handler in [streams, lambda: 1, lambda payload, *, job: 1]:
        with pytest.raises(TypeError, match="a handler"):
            baton.worker(handler)


def test_an_agent_delegates_to_itself_with_one_slot(sender, serve):
    def factorial(n: int, job):
        return 1 if n == 0 else n * job.send("analyst", n - 1, returns=int)

    serve(factorial)
    assert sender.send("analyst", 5, returns=int) == 120


def test_two_workers_that_send_each_other_a_child_both_complete(sender, serve):
    both_busy = threading.Barrier(2, timeout=30)

    def delegate(other, job):
        if other is None:
            return "leaf"
        both_busy.wait()
        return job.send(other, goal="Leaf")

    serve(delegate, "left")
    serve(delegate, "right")
    handoffs = [sender.start("left", "right"), sender.start("right", "left")]
    assert [handoff.result(wait=20) for handoff in handoffs] == ["leaf", "leaf"]


def test_a_later_run_finds_the_same_children(sender, serve):
    runs = []
    serve(lambda _: runs.append(1) or len(runs), "counter")
    serve(lambda _, job: [job.send("counter", 0), job.send("counter", 0), job.ask("More?")])
    handoff = sender.start("analyst", goal="Count twice")
    with pytest.raises(baton.NeedsInputError):
        handoff.result()
    handoff.answer("no")
    assert handoff.result() == [1, 2, "no"]


@pytest.mark.parametrize("kind", ["sleeping", "waiting", "async"])
def test_a_cancel_stops_the_handler_and_frees_the_slot(server, sender, serve, kind):
    stopped = queue.Queue()

    def plain(is_long, job):
        try:
            if is_long:
                job.progress("begun")
                job.sleep(600) if kind == "sleeping" else job.send("idle", goal="Never")
            return "short"
        except BaseException as error:
            stopped.put(type(error))
            raise

    async def awaiting(is_long, job):
        try:
            if is_long:
                await job.progress("begun")
                await asyncio.sleep(600)
            return "short"
        except BaseException as error:
            stopped.put(type(error))
            raise

    server.token("idle")
    serve(awaiting if kind == "async" else plain)
    handoff = sender.start("analyst", True)
    until_event(
        handoff, v1.EVENT_REASON_DELEGATED if kind == "waiting" else v1.EVENT_REASON_PROGRESS
    )
    handoff.cancel()
    assert stopped.get(timeout=10) in (baton.Stopped, asyncio.CancelledError)
    assert sender.send("analyst", False) == "short"


STOPPABLE = """
import baton, time

@baton.worker(grace=0.5)
def work(heeds, job):
    try:
        job.progress("begun")
        job.sleep(600) if heeds else time.sleep(600)
    except baton.Stopped:
        job.checkpoint("at the stop")

work.run()
"""


@pytest.mark.parametrize("heeds", [True, False])
def test_sigterm_gives_the_work_back(sender, spawn, serve, heeds):
    process = spawn("analyst", "-c", STOPPABLE)
    handoff = sender.start("analyst", heeds)
    until_event(handoff, v1.EVENT_REASON_PROGRESS)
    process.send_signal(signal.SIGTERM)
    assert process.wait(timeout=20) == 0
    assert handoff.status().reason == v1.EVENT_REASON_RELEASED
    serve(lambda _, job: [job.attempt, job.restore()])
    attempt, saved = handoff.result()
    assert attempt == 1
    assert saved == "at the stop" or not heeds


def test_a_stop_fails_work_that_is_at_most_once(sender, serve):
    stop = serve(lambda _, job: job.progress("begun") or job.sleep(600))
    handoff = sender.start("analyst", goal="Pay", envelope=AT_MOST_ONCE)
    until_event(handoff, v1.EVENT_REASON_PROGRESS)
    stop()
    assert [failure.code for failure in handoff.status().failures] == ["worker_stopped"]


def test_concurrency_runs_handlers_together(sender, serve):
    together = threading.Barrier(3, timeout=30)
    serve(lambda _: together.wait(), concurrency=3)
    handoffs = [sender.start("analyst", goal="Meet") for _ in range(3)]
    assert sorted(handoff.result() for handoff in handoffs) == [0, 1, 2]


def test_tools_are_authorized_and_approvals_awaited(server, sender, serve):
    def refund(_, job):
        job.authorize("refund", {"order": 5531})
        with pytest.raises(baton.DeniedError) as denied:
            job.authorize("delete")
        return denied.value.reason

    serve(refund)
    careful = v1.Envelope(policy=v1.Policy(approval_required=["refund"]))
    handoff = sender.start("analyst", goal="Refund", tools=["refund"], envelope=careful)
    asked = until_event(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call
    server.admin.call(v1.DecideApprovalRequest(approval_id=asked.approval_id, approve=True))
    assert handoff.result() == "NOT_IN_POLICY"


def test_a_worker_with_a_bad_token_says_so(server):
    with baton.Client(server.address, token="wrong") as client, pytest.raises(baton.DeniedError):
        baton.worker(blocks).run(client)
