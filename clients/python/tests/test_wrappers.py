"""Async handlers behind plain functions."""

import asyncio
import functools
import threading

import pytest
from support import failure_of

import baton


async def add_one(n: int, job: baton.AsyncJob) -> int:
    await job.progress("adding")
    job.attach(baton.File(b"sum", name="sum.txt"))
    return n + 1


def decorated(function):
    return functools.wraps(function)(lambda *given: function(*given))


async def without_await(n, job):
    return add_one(n, job)


@pytest.mark.parametrize(
    "handler",
    [
        decorated(add_one),
        functools.partial(decorated(decorated(add_one))),
        lambda n, job: add_one(n, job),
        without_await,
    ],
)
def test_a_wrapped_handler_is_awaited_with_an_async_job(sender, serve, handler):
    serve(handler)
    handoff = sender.start("analyst", 1, returns=int, attempts=1)
    assert handoff.result() == 2
    assert [file.name for file in handoff.files()] == ["sum.txt"]


def test_a_plain_decorator_has_a_blocking_job(sender, serve):
    @functools.wraps(add_one)
    def guarded(n, job):
        job.authorize("add")
        return add_one(n, job)

    serve(guarded)
    assert sender.send("analyst", 1, tools=["add"]) == 2
    assert failure_of(sender.start("analyst", 1, attempts=1)).code == "DeniedError"


def test_a_decorator_may_run_the_coroutine_itself(sender, serve):
    async def double(n: int) -> int:
        return 2 * n

    serve(functools.wraps(double)(lambda n: asyncio.run(double(n))))
    assert sender.send("analyst", 2) == 4


def test_a_wrapped_handler_is_cancelled_with_its_handoff(sender, serve):
    began, ended = threading.Event(), threading.Event()

    async def wait():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    serve(lambda _: wait())
    handoff = sender.start("analyst", 0)
    assert began.wait(30)
    handoff.cancel()
    assert ended.wait(30)
