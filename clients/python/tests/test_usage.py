"""What a run consumed."""

import asyncio
import threading

import pytest
from support import attempts, failure_of

import baton
from baton import v1


def test_usage_is_counted_by_model(sender, serve):
    def call(_, job):
        for model in ("small", "large", "small"):
            job.add_usage(model=model, input_tokens=500, output_tokens=50, cost_micros=7)

    serve(call)
    handoff = sender.start("analyst", goal="Call")
    handoff.result()
    run = handoff.status().run_usage
    assert run.total == v1.Usage(input_tokens=1500, output_tokens=150, cost_micros=21)
    assert {it.model: it.usage.cost_micros for it in run.models} == {"small": 14, "large": 7}


def test_a_key_counts_once_over_attempts(sender, serve):
    serve(lambda _, job: job.add_usage(cost_micros=7, key="reply-1") or 1 / (job.attempt - 1))
    handoff = sender.start("analyst", goal="Call", envelope=attempts(2))
    handoff.result()
    assert handoff.status().run_usage.total.cost_micros == 7


def test_the_usage_in_each_repairs_packet_counts(sender, serve):
    outputs, usage = ["3", "[]", "[]"], v1.Usage(input_tokens=550)
    serve(lambda _: v1.ResultPacket(output_json=outputs.pop(), usage=usage))
    handoff = sender.start("analyst", goal="Count", returns=int)
    handoff.result()
    assert handoff.status().run_usage.total.input_tokens == 1650


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_usage_counts_while_the_worker_stops(sender, serve, kind):
    begun = threading.Event()

    def plain(_, job):
        try:
            begun.set()
            job.sleep(600)
        finally:
            job.add_usage(cost_micros=7)

    async def awaiting(_, job):
        try:
            begun.set()
            await asyncio.sleep(600)
        finally:
            await job.add_usage(cost_micros=7)

    stop = serve(plain if kind == "plain" else awaiting)
    handoff = sender.start("analyst", goal="Call")
    assert begun.wait(30)
    stop()
    assert handoff.status().run_usage.total.cost_micros == 7


def test_a_cost_that_is_a_float_is_refused(sender, serve):
    serve(lambda _, job: job.add_usage(cost_micros=0.25))
    failure = failure_of(sender.start("analyst", goal="Call", envelope=attempts(1)))
    assert failure.code == "TypeError"
    assert "millionths" in failure.message


def test_a_budget_that_is_a_float_is_refused(sender):
    with pytest.raises(TypeError, match="millionths"):
        sender.start("analyst", goal="Call", max_cost=2.0)


def test_a_spent_max_cost_allows_no_child(sender, serve, counter):
    def spend(_, job):
        job.add_usage(cost_micros=100)
        with pytest.raises(baton.ConflictError) as refused:
            job.send("counter", 0)
        return refused.value.reason

    serve(spend)
    assert sender.send("analyst", goal="Spend", max_cost=100) == "BUDGET_SPENT"
