"""A worker names its instance and its build."""

import asyncio

import pytest

import baton
from baton import v1


def names(message):
    return message.instance, message.build


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("pod-1", "v1")),
        ({"instance": "pod-2"}, ("pod-2", "v1")),
        ({"build": "v2"}, ("pod-1", "v2")),
        ({"instance": "", "build": ""}, ("", "")),
    ],
)
def test_arguments_win_over_variables(sender, serve, monkeypatch, options, expected):
    monkeypatch.setenv("BATON_INSTANCE", "pod-1")
    monkeypatch.setenv("BATON_BUILD", "v1")
    serve(lambda _: "done", **options)
    handoff = sender.start("analyst", goal="Work")
    *_, last = handoff.events()
    assert names(last) == names(handoff.status()) == expected


def test_a_lent_slot_has_the_same_names(server, sender, serve):
    serve(lambda n, job: n and job.send("analyst", n - 1), instance="pod-1", build="v1")
    handoff = sender.start("analyst", 1)
    handoff.result(wait=30)
    [child] = server.admin.call(v1.ListHandoffsRequest(parent_id=handoff.id)).handoffs
    assert names(child) == ("pod-1", "v1")


def test_a_name_that_is_too_long_ends_the_worker(sender):
    with pytest.raises(baton.InvalidRequestError, match="build"):
        asyncio.run(baton.worker(build="x" * 257)(lambda _: None).serve(sender))
