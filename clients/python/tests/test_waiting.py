"""Work that waits for children or for a person holds no slot, and a stop fails none of it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated

import pytest
from pydantic import AfterValidator
from support import AT_MOST_ONCE, attempts, failure_of, question_of, until_events, until_state

import baton
from baton import v1

CAREFUL = v1.Envelope(policy=v1.Policy(approval_required=["pay"]))
CAREFUL_ONCE = v1.Envelope(policy=CAREFUL.policy, delivery=AT_MOST_ONCE.delivery)


def decide(server, handoff, number=1, approve=True):
    asked = until_events(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED, number)[-1]
    approval_id = asked.content.tool_call.approval_id
    server.admin.call(v1.DecideApprovalRequest(approval_id=approval_id, approve=approve))


def payer(payments, **options):
    def pay(job, amount):
        job.authorize("pay", amount, **options)
        payments.append(amount)

    def handler(amounts, job):
        for number, amount in enumerate(amounts):
            job.once(f"pay {number}", partial(pay, job, amount), at_most_once=True)

    return handler


def async_payer(payments):
    async def pay(job, amount):
        await job.authorize("pay", amount)
        payments.append(amount)

    async def handler(amounts, job):
        async with asyncio.TaskGroup() as group:
            for n in amounts:
                group.create_task(job.once(f"pay {n}", partial(pay, job, n), at_most_once=True))

    return handler


@pytest.mark.parametrize("grouped", [False, True])
def test_a_childs_question_goes_to_the_parents_sender(sender, serve, grouped):
    async def parent(_, job):
        if not grouped:
            return await job.send("asker", goal="Pick")
        async with asyncio.TaskGroup() as group:
            child = group.create_task(job.send("asker", goal="Pick"))
        return child.result()

    serve(lambda _, job: job.ask("Which?"), "asker")
    serve(parent)
    handoff = sender.start("analyst", goal="Delegate")
    assert question_of(handoff) == "Which?"
    handoff.answer("this")
    assert handoff.result() == "this"
    assert not handoff.status().failures


def test_a_strangers_question_fails_the_handler(sender, serve):
    serve(lambda _, job: job.ask("Which?"), "asker")
    serve(lambda _: sender.send("asker", goal="Pick"))
    handoff = sender.start("analyst", goal="Delegate", envelope=attempts(1))
    assert failure_of(handoff).code == "NeedsInputError"


def delegate(count, job):
    children = [job.start("child", n) for n in range(count)]
    job.wait_for_children()
    return [child.result(wait=0) for child in children]


def test_a_wait_for_children_frees_the_slot(server, sender, serve):
    server.token("child")
    serve(delegate)
    handoff = sender.start("analyst", 3)
    until_state(handoff, v1.HANDOFF_STATE_WAITING)
    assert sender.start("analyst", 0).result(wait=30) == []
    serve(lambda n: n * n, "child")
    assert handoff.result(wait=30) == [0, 1, 4]
    assert handoff.status().attempt == 1


def test_a_question_gets_past_a_wait_for_children(sender, serve):
    serve(lambda _, job: job.ask("Which?"), "child")
    serve(delegate)
    handoff = sender.start("analyst", 1)
    assert question_of(handoff) == "Which?"
    handoff.answer("this")
    assert handoff.result(wait=30) == ["this"]


@pytest.mark.parametrize("envelope", [CAREFUL, CAREFUL_ONCE])
def test_equal_payments_wait_for_their_approvals_without_a_slot(server, sender, serve, envelope):
    payments = []
    serve(payer(payments, hold=False))
    handoff = sender.start("analyst", [5, 5], tools=["pay"], envelope=envelope)
    until_state(handoff, v1.HANDOFF_STATE_WAITING)
    sender.start("analyst", []).result(wait=30)
    for number in (1, 2):
        decide(server, handoff, number)
    handoff.result(wait=30)
    assert payments == [5, 5]


def test_a_denied_side_effect_has_not_run(server, sender, serve):
    def handler(amounts, job):
        with suppress(baton.DeniedError):
            payer([])(amounts, job)
        return job.once("pay 0", lambda: "a voucher", at_most_once=True)

    serve(handler)
    handoff = sender.start("analyst", [5], tools=["pay"], envelope=CAREFUL)
    decide(server, handoff, approve=False)
    assert handoff.result(wait=30) == "a voucher"


def test_a_side_effect_that_waits_after_a_tool_call_may_have_run(server, sender, serve):
    def both(job):
        job.authorize("ship")
        job.authorize("pay", hold=False)

    serve(lambda _, job: job.once("both", partial(both, job), at_most_once=True))
    handoff = sender.start("analyst", goal="Sell", tools=["ship", "pay"], envelope=CAREFUL)
    decide(server, handoff)
    assert failure_of(handoff).code == "MayHaveRunError"


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_stop_fails_neither_of_two_payments_that_wait(server, sender, serve, kind):
    payments = []

    def plain(amount, job):
        job.authorize("pay", amount)
        payments.append(amount)

    async def awaiting(amount, job):
        await job.authorize("pay", amount)
        payments.append(amount)

    stop = serve(plain if kind == "plain" else awaiting, concurrency=2)
    handoffs = [sender.start("analyst", n, tools=["pay"], envelope=CAREFUL_ONCE) for n in (5, 7)]
    for handoff in handoffs:
        until_events(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED, 1)
    stop()
    assert [handoff.status().state for handoff in handoffs] == [v1.HANDOFF_STATE_WAITING] * 2
    serve(plain)
    for handoff in handoffs:
        decide(server, handoff)
        handoff.result(wait=30)
    assert payments == [5, 7]


def test_a_stop_withdraws_side_effects_that_wait_together(server, sender, serve):
    payments = []
    stop = serve(async_payer(payments))
    handoff = sender.start("analyst", [5, 7], tools=["pay"], envelope=CAREFUL_ONCE)
    until_events(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED, 2)
    stop()
    serve(async_payer(payments))
    for number in (1, 2):
        decide(server, handoff, number)
    handoff.result(wait=30)
    assert sorted(payments) == [5, 7]


def test_an_approval_between_offer_and_acceptance_does_not_end_the_lease(server, sender, serve):
    stop = serve(async_payer([]))
    handoff = sender.start("analyst", [5, 7], tools=["pay"], envelope=CAREFUL_ONCE)
    until_events(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED, 2)
    stop()
    decide(server, handoff, 1)

    # A payload is first read while it is on offer.
    def approve(amounts):
        if handoff.status().state == v1.HANDOFF_STATE_OFFERED:
            decide(server, handoff, 2)
        return amounts

    def handler(amounts: Annotated[list[int], AfterValidator(approve)], job):
        job.sleep(0.2)
        return sum(amounts)

    serve(handler)
    assert handoff.result(wait=10) == 12


def test_a_stop_after_a_saved_payment_fails_nothing(server, sender, serve):
    payments = []
    stop = serve(payer(payments))
    handoff = sender.start("analyst", [5, 7], tools=["pay"], envelope=CAREFUL_ONCE)
    decide(server, handoff)
    until_events(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED, 2)
    stop()
    serve(payer(payments))
    decide(server, handoff, 2)
    handoff.result(wait=30)
    assert payments == [5, 7]


@pytest.mark.parametrize(("hold", "code"), [(True, "worker_stopped"), (False, "cannot_wait")])
def test_work_that_is_at_most_once_repeats_no_unsaved_call(sender, serve, hold, code):
    stop = serve(lambda _, job: job.authorize("ship") or job.authorize("pay", hold=hold))
    handoff = sender.start("analyst", goal="Sell", tools=["ship", "pay"], envelope=CAREFUL_ONCE)
    until_events(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED, 1)
    if hold:
        stop()
    assert failure_of(handoff).code == code


def test_work_that_is_at_most_once_cannot_ask_after_an_unsaved_call(sender, serve):
    serve(lambda _, job: job.authorize("pay") or job.ask("More?"))
    handoff = sender.start("analyst", goal="Pay", tools=["pay"], envelope=AT_MOST_ONCE)
    assert failure_of(handoff).code == "cannot_wait"


def test_work_that_is_at_most_once_can_ask_after_a_saved_call(sender, serve):
    serve(lambda _, job: job.once("pay", partial(job.authorize, "pay")) or job.ask("More?"))
    handoff = sender.start("analyst", goal="Pay", tools=["pay"], envelope=AT_MOST_ONCE)
    assert question_of(handoff) == "More?"


@pytest.mark.parametrize("paid_in", ["a task", "the group's body"])
@pytest.mark.parametrize("waits_for", ["an answer", "an approval"])
def test_a_wait_in_a_task_group_lets_a_payment_end(server, sender, serve, paid_in, waits_for):
    async def work(_, job):
        begun = asyncio.Event()

        async def pay():
            begun.set()
            with suppress(baton.Stopped):
                await job.sleep(600)
            return "paid"

        async def paying():
            receipts.append(await job.once("pay", pay, at_most_once=True))
            begun.set()

        async def waiting():
            await begun.wait()
            await (job.ask("More?") if is_question else job.authorize("pay", hold=False))

        async with asyncio.TaskGroup() as group:
            group.create_task(waiting())
            await (group.create_task(paying()) if paid_in == "a task" else paying())

    receipts, is_question = [], waits_for == "an answer"
    serve(work)
    handoff = sender.start("analyst", goal="Pay", tools=["pay"], envelope=CAREFUL_ONCE)
    if is_question:
        question_of(handoff)
        handoff.answer("no")
    else:
        until_state(handoff, v1.HANDOFF_STATE_WAITING)
        decide(server, handoff)
    handoff.result(wait=30)
    assert receipts == ["paid"]


def instalments(payments, call_id):
    def pay(_, job):
        for done in range(job.restore(int) or 0, 2):
            job.authorize("pay", 10, call_id=call_id(done), hold=False)
            payments.append(10)
            job.checkpoint(done + 1)

    return pay


def test_equal_approvals_across_a_checkpoint_ask_for_a_call_id(server, sender, serve):
    serve(instalments([], lambda _: ""))
    handoff = sender.start("analyst", goal="Pay", tools=["pay"], envelope=CAREFUL)
    for number in (1, 2):
        decide(server, handoff, number)
    assert "`call_id`" in failure_of(handoff).message


def test_equal_approvals_with_a_call_id_are_all_used(server, sender, serve):
    payments = []
    serve(instalments(payments, str))
    handoff = sender.start("analyst", goal="Pay", tools=["pay"], envelope=CAREFUL)
    for number in (1, 2):
        decide(server, handoff, number)
    handoff.result(wait=30)
    assert payments == [10, 10]
