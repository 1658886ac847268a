"""A handler that outlives its lease keeps neither its slot nor its process."""

import asyncio
import logging
import queue
import signal
import threading
from contextlib import suppress

import pytest
from support import until_event

from baton import v1


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def logged():
    """Gives a function that waits for a log message with these words."""
    messages, handler = queue.Queue(), logging.Handler()
    handler.emit = lambda record: messages.put(record.getMessage())

    def wait_for(words):
        while words not in (message := messages.get(timeout=20)):
            pass
        return message

    logging.getLogger("baton").addHandler(handler)
    yield wait_for
    logging.getLogger("baton").removeHandler(handler)


def plain(release):
    def handler(sticks, job):
        if sticks:
            job.progress("begun")
            release.wait()
        return "done"

    return handler


def swallowing(release):
    async def handler(sticks, job):
        while sticks and not release.is_set():
            with suppress(BaseException):
                await job.progress("begun")
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return "done"

    return handler


def cancel_once_begun(sender):
    handoff = sender.start("analyst", True)
    until_event(handoff, v1.EVENT_REASON_PROGRESS)
    handoff.cancel()
    return handoff


@pytest.mark.parametrize("kind", [plain, swallowing])
def test_a_stuck_handler_gives_up_its_slot(sender, serve, release, kind):
    serve(kind(release), grace=0.1)
    cancel_once_begun(sender)
    assert sender.start("analyst", False).result(wait=20) == "done"


@pytest.mark.parametrize(
    ("kind", "line"), [(plain, "release.wait()"), (swallowing, "Event().wait")]
)
def test_the_log_says_where_a_handler_is_stuck(sender, serve, release, logged, kind, line):
    serve(kind(release), grace=0.1)
    handoff = sender.start("analyst", True, timeout=1)
    assert line in logged(f"{handoff.id} is over")


def test_at_the_bound_a_slot_waits_for_a_stuck_handler_to_end(sender, serve, release, logged):
    serve(plain(release), grace=0.01)
    handoffs = [cancel_once_begun(sender) for _ in range(17)]
    assert handoffs[-1].id in logged("16 stuck handlers are abandoned already")
    waiting = sender.start("analyst", False)
    assert waiting.status().attempt == 0
    release.set()
    assert waiting.result(wait=20) == "done"


def test_a_blocked_loop_takes_no_work_that_it_could_not_begin(sender, serve, release, logged):
    has_begun = threading.Event()

    async def blocking(_):
        has_begun.set()
        release.wait(30)
        return "done"

    serve(blocking, grace=0.01)
    stuck = sender.start("analyst", goal="Block")
    assert has_begun.wait(20)
    stuck.cancel()
    waiting = sender.start("analyst", goal="Wait")
    logged("the event loop is blocked")
    assert waiting.status().attempt == 0
    release.set()
    assert waiting.result(wait=20) == "done"


PROGRAM = """
import asyncio, baton, sys, time
from concurrent.futures import ThreadPoolExecutor

def stick():
    print("stuck")
    time.sleep(600)

def in_a_thread(_):
    stick()

def in_a_pool(_):
    ThreadPoolExecutor().submit(stick).result()

async def swallowing_everything(_):
    print("stuck")
    while True:
        try:
            await asyncio.sleep(600)
        except BaseException:
            pass

async def blocking_the_loop(_):
    stick()

async def in_the_loops_pool(_):
    await asyncio.to_thread(stick)

baton.worker(grace=0.1)(globals()[sys.argv[1]]).run()
"""


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        ("in_a_thread", 0),
        ("swallowing_everything", 0),
        ("in_a_pool", 1),
        ("blocking_the_loop", 1),
        ("in_the_loops_pool", 1),
    ],
)
def test_a_stuck_handler_lets_the_process_exit(sender, spawn, handler, status):
    process = spawn("analyst", "-c", PROGRAM, handler)
    sender.start("analyst", goal="Stick")
    assert process.stdout.readline() == "stuck\n"
    process.send_signal(signal.SIGTERM)
    assert process.wait(timeout=30) == status
