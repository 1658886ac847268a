"""One stream follows a handoff and its descendants."""

import asyncio
from contextlib import closing
from http.client import HTTPConnection

import pytest
from support import Proxy

import baton


@pytest.fixture
def family(sender, serve):
    serve(lambda name, job: job.stream(name), "writer")
    serve(lambda _, job: [job.send("writer", name) for name in ("one", "two")])
    return sender.start("analyst", goal="Delegate")


def test_a_tree_has_the_text_of_each_child(family):
    items = [item for item in family.tree() if item.event.content.text]
    assert [item.event.content.text for item in items] == ["one", "two"]
    assert {item.parent_id for item in items} == {family.id}


def test_each_cursor_resumes_without_a_gap(family):
    items = list(family.tree())
    for index, item in enumerate(items):
        assert list(family.tree(item.cursor)) == items[index + 1 :]


def test_async_code_follows_the_same_tree(server, family):
    async def follow():
        async with baton.AsyncClient(server.address, token=server.token("sender")) as client:
            return [item async for item in client.handoff(family.id).tree()]

    assert asyncio.run(follow()) == list(family.tree())


def test_a_broken_tree_is_resumed(server, sender):
    handoff = sender.start("sender", goal="Wait")
    with Proxy(server) as proxy:
        items = server.client("sender", proxy.address).handoff(handoff.id).tree()
        first = next(items)
        proxy.cut()
        handoff.cancel()
        assert [first, *items] == list(handoff.tree())


def test_a_made_up_cursor_is_refused(family):
    with pytest.raises(baton.InvalidRequestError, match="after_cursor"):
        next(family.tree("nonsense"))


def test_a_watch_token_follows_its_tree(server, family):
    with closing(HTTPConnection(server.http)) as page:
        page.request("GET", f"/v1/handoff/{family.id}/tree?token={family.watch_token(60)}")
        assert b'"two"' in page.getresponse().read()


@pytest.mark.parametrize("show_notes", [False, True])
def test_a_watch_token_shows_notes_only_when_asked(server, sender, show_notes):
    handoff = sender.start("sender", goal="Report")
    lease = sender.call(baton.v1.ReceiveHandoffRequest(accept=True)).delivery.lease.token
    sender.call(baton.v1.ReportProgressRequest(lease_token=lease, note="halfway"))
    handoff.cancel()
    token = handoff.watch_token(show_notes=show_notes)
    with closing(HTTPConnection(server.http)) as page:
        page.request("GET", f"/v1/handoff/{handoff.id}/tree?token={token}")
        assert (b"halfway" in page.getresponse().read()) == show_notes


def test_a_watch_token_cannot_last_past_the_limit(family):
    with pytest.raises(baton.InvalidRequestError, match="max_watch_lifetime"):
        family.watch_token(7200)
