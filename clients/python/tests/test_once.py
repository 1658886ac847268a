"""Saved results."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr
from support import attempts, failure_of, question_of, until_event

import baton
from baton import v1


class Receipt(BaseModel):
    amount: Decimal
    day: date


RECEIPT = Receipt(amount=Decimal("19.90"), day=date(2026, 1, 2))


def receipt() -> Receipt:
    return RECEIPT


async def receipt_later() -> "Receipt":
    return RECEIPT


@pytest.fixture(params=["Job", "AsyncJob"])
def run_twice(request, sender, serve):
    """Calls `once` in two attempts of a handler, and gives what each call gave or raised."""

    def run(function, **options):
        outcomes = []

        def plain(_, job):
            try:
                outcomes.append(job.once("work", function, **options))
            except Exception as error:
                outcomes.append(error)
            return 1 / (job.attempt - 1)

        async def awaiting(_, job):
            try:
                outcomes.append(await job.once("work", function, **options))
            except Exception as error:
                outcomes.append(error)
            return 1 / (job.attempt - 1)

        serve(plain if request.param == "Job" else awaiting)
        sender.start("analyst", goal="Work", envelope=attempts(2)).result(wait=30)
        return outcomes

    return run


def test_a_later_attempt_gets_the_saved_result(run_twice):
    assert run_twice(iter([None, "again"]).__next__) == [None, None]


@pytest.mark.parametrize(
    ("function", "returns"),
    [(receipt, None), (partial(receipt_later), None), (lambda: receipt_later(), Receipt)],
)
def test_a_result_has_its_type_in_every_run(run_twice, function, returns):
    assert run_twice(function, returns=returns) == [RECEIPT, RECEIPT]


@pytest.mark.parametrize(
    ("value", "returns"), [(RECEIPT, None), ([Decimal("1.5")], None), ("3", int), ("x", int)]
)
def test_a_value_that_would_change_is_an_error_in_every_run(run_twice, value, returns):
    errors = run_twice(iter([value]).__next__, returns=returns)
    assert [error.code for error in errors] == ["result_not_read"] * 2


def test_a_value_that_would_change_is_kept_for_a_mended_handler(sender, serve):
    kinds, values = [Receipt, None], [RECEIPT]
    serve(lambda _, job: job.once("pay", values.pop, returns=kinds.pop()).day.year)
    handoff = sender.start("analyst", goal="Pay")
    assert "`returns`" in failure_of(handoff).message
    assert handoff.redrive().result() == 2026


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: "x" * (1 << 20), "max_result_bytes"),
        (lambda _: "x" * (20 << 20), "cannot be saved"),
        (lambda _: "half an emoji: \ud83d", "surrogate"),
        (lambda _: 10**5000, "cannot be saved"),
        (lambda _: SecretStr("hunter2"), "secret"),
        (lambda job: job.delivery.lease.token, "secret"),
    ],
)
def test_a_value_that_cannot_be_saved_is_not_retried(sender, serve, make, cause):
    serve(lambda _, job: job.once("work", lambda: make(job)))
    assert cause in failure_of(sender.start("analyst", goal="Work")).message


def test_a_name_that_is_used_twice_is_not_retried(sender, serve):
    serve(lambda _, job: [job.once("pay", lambda: "paid") for _ in range(3)])
    assert "used already" in failure_of(sender.start("analyst", goal="Pay")).message


def test_a_name_may_be_used_again_after_its_function_raised(sender, serve):
    def retry(_, job):
        with suppress(ZeroDivisionError):
            job.once("divide", lambda: 6 // 0)
        return job.once("divide", lambda: 6 // 2)

    serve(retry)
    assert sender.send("analyst", goal="Divide") == 3


def test_a_repair_gets_the_saved_result(sender, serve):
    values = [7]
    serve(lambda _, job: [job.once("work", values.pop), "no number"][job.refusal is None])
    assert sender.send("analyst", goal="Work", returns=int) == 7


def raises_first(error):
    errors = [error]

    def function():
        if errors:
            raise errors.pop()
        return "done"

    return function


def test_a_side_effect_that_raised_may_have_run(run_twice):
    outcomes = run_twice(raises_first(TimeoutError()), at_most_once=True)
    assert [type(outcome) for outcome in outcomes] == [TimeoutError, baton.MayHaveRunError]


@pytest.mark.parametrize("says", [{"retryable": True}, {"retry_after": 0}])
def test_a_side_effect_that_says_nothing_happened_runs_again(run_twice, says):
    assert run_twice(raises_first(baton.TaskError("no", **says)), at_most_once=True)[1] == "done"


def test_an_inner_function_cannot_say_that_the_outer_did_nothing(sender, serve):
    payments, mail = [], raises_first(baton.TaskError("429", retry_after=0))

    def sell(job):
        payments.append(5)
        return job.once("mail", mail)

    serve(lambda _, job: job.once("sell", partial(sell, job), at_most_once=True))
    assert failure_of(sender.start("analyst", goal="Sell")).code == "MayHaveRunError"
    assert payments == [5]


def test_a_side_effect_is_not_run_again_after_a_crash(sender, spawn, serve):
    crash = "lambda _, job: job.once('pay', lambda: os._exit(1), at_most_once=True)"
    process = spawn("analyst", "-c", f"import baton, os; baton.worker(lease=1)({crash}).run()")
    handoff = sender.start("analyst", goal="Pay", envelope=attempts(5))
    process.wait(timeout=30)
    serve(lambda _, job: job.once("pay", lambda: "paid twice", at_most_once=True))
    with pytest.raises(baton.FailedError, match="may have run") as failed:
        handoff.result(wait=30)
    assert failed.value.status.attempt == 2


def test_threads_save_results_together(sender, serve):
    together = threading.Barrier(8, timeout=30)

    def work(_, job):
        with ThreadPoolExecutor(8) as pool:
            return sorted(pool.map(lambda n: job.once(str(n), together.wait), range(8)))

    serve(work)
    assert sender.send("analyst", goal="Meet") == list(range(8))


def test_plain_functions_do_not_block_the_loop(sender, serve):
    together = threading.Barrier(40, timeout=30)

    async def work(_, job):
        return sorted(await asyncio.gather(*(job.once(str(n), together.wait) for n in range(40))))

    serve(work)
    assert sender.send("analyst", goal="Meet") == list(range(40))


def test_a_timeout_cancels_an_async_function(sender, serve):
    async def work(_, job):
        with suppress(TimeoutError):
            await asyncio.wait_for(job.once("call", asyncio.Event().wait), 0.1)
        return await job.once("call", lambda: "second try")

    serve(work)
    assert sender.start("analyst", goal="Call").result(wait=30) == "second try"


def test_a_cancel_reaches_an_async_function(sender, serve):
    cancelled = threading.Event()

    async def call(job):
        try:
            await job.progress("begun")
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def work(_, job):
        await job.once("call", partial(call, job))

    serve(work)
    handoff = sender.start("analyst", goal="Call")
    until_event(handoff, v1.EVENT_REASON_PROGRESS)
    handoff.cancel()
    assert cancelled.wait(30)


@pytest.mark.parametrize("kind", ["plain", "async", "plain under async"])
def test_a_result_is_saved_while_the_worker_stops(sender, serve, kind):
    begun = threading.Event()

    async def pay(job):
        begun.set()
        with suppress(baton.Stopped):
            await job.sleep(600)
        return "paid"

    async def awaiting(_, job):
        function = partial(pay, job) if kind == "async" else lambda: asyncio.run(pay(job))
        await job.once("pay", function, at_most_once=True)
        await job.sleep(600)

    def plain(_, job):
        job.once("pay", partial(pay, job._async), at_most_once=True)
        job.sleep(600)

    stop = serve(plain if kind == "plain" else awaiting)
    handoff = sender.start("analyst", goal="Pay")
    assert begun.wait(30)
    stop()
    serve(lambda _, job: job.once("pay", lambda: "paid twice", at_most_once=True))
    assert handoff.result(wait=30) == "paid"


def test_a_result_is_saved_although_another_task_ends_the_handler(sender, serve):
    async def work(_, job):
        begun = asyncio.Event()

        async def pay():
            begun.set()
            with suppress(baton.Stopped):
                await job.sleep(600)
            return "paid"

        async def ask():
            if not job.delivery.handoff.dialogue:
                await begun.wait()
            return await job.ask("More?")

        return await asyncio.gather(job.once("pay", pay, at_most_once=True), ask())

    serve(work)
    handoff = sender.start("analyst", goal="Pay")
    question_of(handoff)
    handoff.answer("no")
    assert handoff.result(wait=30) == ["paid", "no"]
