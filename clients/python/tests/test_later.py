"""Work is sent for later, and for a tenant."""

import asyncio
import time
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from support import attempts

import baton
from baton import v1

ZONE = timezone(timedelta(hours=-5))
SOON = datetime.now(ZONE).replace(microsecond=0) + timedelta(days=2)


def between(first, second):
    return second.ToDatetime() - first.ToDatetime()


@pytest.mark.parametrize("delay", [3600, 3600.0, timedelta(hours=1)])
def test_a_timeout_counts_from_the_end_of_a_delay(sender, delay):
    status = sender.start("sender", goal="Remind", delay=delay, timeout=60).status()
    assert between(status.create_time, status.earliest_start) == timedelta(hours=1)
    assert between(status.earliest_start, status.deadline) == timedelta(seconds=60)


def test_a_time_is_read_in_its_own_zone(sender):
    status = sender.start("sender", goal="Remind", at=SOON).status()
    assert status.earliest_start.ToDatetime(UTC) == SOON


def test_a_time_that_has_passed_means_now(sender, counter):
    assert sender.start("counter", 0, at=datetime(2020, 1, 1, tzinfo=UTC)).result(wait=30) == 1


@pytest.mark.parametrize("server", [["--max-wait", "200ms"]], indirect=True)
def test_a_send_waits_through_a_delay_that_is_longer_than_its_timeout(sender, serve):
    serve(lambda _: time.time())
    sent = time.time()
    assert sender.send("analyst", goal="Tell the time", delay=2.5, timeout=2) > sent + 2.49


def test_async_code_waits_for_a_time(server, serve):
    serve(lambda _: time.time())
    at = datetime.now(UTC) + timedelta(seconds=0.5)

    async def send():
        async with baton.AsyncClient(server.address, token=server.token("sender")) as client:
            return await client.send("analyst", goal="Tell the time", at=at)

    assert asyncio.run(send()) > at.timestamp() - 0.01


def test_a_wait_that_ends_before_the_start_leaves_the_work_queued(sender, counter):
    handoff = sender.start("counter", 0, delay=3600)
    with pytest.raises(TimeoutError):
        handoff.result(wait=0.2)
    assert (handoff.status().state, counter) == (v1.HANDOFF_STATE_QUEUED, [])


@pytest.mark.parametrize(
    ("options", "task"),
    [({"delay": 3600}, {"earliest_start": SOON}), ({"at": SOON}, {"delay": timedelta(hours=1)})],
)
def test_an_argument_replaces_the_start_in_an_envelope(sender, options, task):
    envelope = v1.Envelope(task=v1.Task(**task))
    status = sender.start("sender", goal="Remind", envelope=envelope, **options).status()
    assert (status.earliest_start.ToDatetime(UTC) == SOON) == ("at" in options)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"at": datetime(2999, 1, 1)}, ValueError, "no time zone"),
        ({"at": date(2999, 1, 1)}, TypeError, "at must be a datetime"),
        ({"at": SOON, "delay": 0}, ValueError, "not both"),
        ({"delay": -1}, ValueError, "not negative"),
        ({"delay": timedelta(seconds=-1)}, ValueError, "not negative"),
        ({"delay": float("nan")}, ValueError, "finite"),
        ({"delay": "1h"}, TypeError, "seconds or a timedelta"),
        ({"fairness_key": "x" * 257}, baton.InvalidRequestError, "fairness_key"),
    ],
)
def test_a_bad_option_sends_nothing(sender, options, error, words):
    with pytest.raises(error, match=words):
        sender.start("sender", goal="Remind", **options)
    assert not sender.call(v1.ListHandoffsRequest()).handoffs


@pytest.mark.parametrize("options", [{"delay": 0.2}, {"at": datetime(2020, 1, 1, tzinfo=UTC)}])
def test_a_later_run_finds_a_child_that_was_sent_for_later(sender, serve, counter, options):
    async def parent(_, job):
        number = await job.send("counter", 0, fairness_key="acme", **options)
        if job.attempt == 1:
            raise OSError("a passing fault")
        return number

    serve(parent)
    assert sender.send("analyst", goal="Delegate", envelope=attempts(2)) == 1


def test_fairness_keys_take_turns(sender):
    for key in ["flood"] * 5 + ["quiet"]:
        sender.start("sender", goal="Work", fairness_key=key)
    taken = [sender.call(v1.ReceiveHandoffRequest(accept=True)).delivery for _ in range(2)]
    assert {delivery.handoff.fairness_key for delivery in taken} == {"flood", "quiet"}


@pytest.mark.parametrize(("options", "key"), [({}, "acme"), ({"fairness_key": "own"}, "own")])
def test_a_child_has_its_parents_fairness_key_unless_it_gives_one(sender, serve, options, key):
    serve(lambda _, job: job.delivery.handoff.fairness_key, "teller")
    serve(lambda _, job: job.send("teller", goal="Tell", **options))
    assert sender.send("analyst", goal="Delegate", fairness_key="acme") == key
