"""Tokens that are renewed in a file, and work that outlasts its agent's token."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from issuers import Issuer, store
from load import run_through_renewals
from support import logged, until_event, until_expired, until_state

import baton
from baton import v1


@pytest.fixture
def issuer(server, tmp_path):
    return Issuer(server, tmp_path)


@pytest.fixture
def file(server, tmp_path):
    return store(tmp_path / "token", server.token("first"))


def caller(client):
    return client.start("first", goal="Tell who sent this").status().sender


def test_each_call_uses_the_token_that_the_file_holds(server, file):
    client = server.connect(token_file=file)
    assert caller(client) == "first"
    store(file, server.token("second"))
    assert caller(client) == "second"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_white_space_are_no_part_of_the_token(server, file, encoding):
    store(file, f" {server.token('first')}\r\n".encode(encoding))
    assert caller(server.connect(token_file=file)) == "first"


@pytest.mark.parametrize(
    "content",
    [None, b"", b"\n", b"\xff\x00", b"two\nlines", pytest.param(b"x" * 70_000, id="long")],
)
def test_a_file_with_no_token_keeps_the_last(server, file, content):
    client = server.connect(token_file=file)
    file.unlink() if content is None else store(file, content)
    assert caller(client) == "first"


def test_a_client_cannot_begin_with_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        baton.Client(token_file=tmp_path / "token")


def test_a_client_that_is_made_while_the_file_is_written_waits_for_the_token(server, file):
    pipe = file.with_name("pipe")
    os.mkfifo(pipe)

    def renew():
        # The pipe opens when the client reads it, so the token lands just after that.
        with pipe.open("w"):
            file.replace(pipe)

    threading.Thread(target=renew).start()
    assert caller(server.connect(token_file=pipe)) == "first"


def test_a_client_cannot_begin_with_an_empty_file(tmp_path):
    with pytest.raises(ValueError, match="must hold one token"):
        baton.Client(token_file=store(tmp_path / "token", "\n"))


def test_a_relative_path_outlasts_a_change_of_folder(server, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    client = server.connect(token_file=file.name)
    monkeypatch.chdir(server.data)
    store(file, server.token("second"))
    assert caller(client) == "second"


@pytest.mark.parametrize(
    "sources",
    [
        ["BATON_TOKEN_FILE"],
        ["BATON_TOKEN", "BATON_TOKEN_FILE"],
        ["token", "BATON_TOKEN_FILE"],
        ["token_file", "BATON_TOKEN"],
        ["token", "token_file"],
    ],
    ids=" over ".join,
)
def test_one_source_of_a_token_wins(server, tmp_path, monkeypatch, sources):
    options = {}
    for source, agent in zip(sources, ["first", "second"], strict=False):
        token = server.token(agent)
        value = str(store(tmp_path / agent, token)) if "file" in source.lower() else token
        monkeypatch.setenv(source, value) if source.isupper() else options.update({source: value})
    assert caller(server.connect(**options)) == "first"


def test_a_refused_token_is_an_error_if_the_file_has_no_other(server, file):
    with pytest.raises(baton.DeniedError):
        caller(server.connect(token_file=store(file, "wrong")))


def test_a_wait_goes_on_with_the_renewed_token(server, issuer, serve):
    server.token("analyst")
    file = issuer.renew("sender", life=2)
    old = server.connect(token=file.read_text())
    handoff = server.connect(token_file=file, patience=0).start("analyst", goal="Work")

    async def wait():
        waiting = asyncio.create_task(handoff._async.result())
        await asyncio.sleep(0.2)
        issuer.renew("sender")
        await asyncio.to_thread(until_expired, old)
        serve(lambda _: "done")
        return await waiting

    assert asyncio.run(wait()) == "done"


def test_a_stream_goes_on_with_the_renewed_token(server, issuer):
    file = issuer.renew("sender", life=2)
    old = server.connect(token=file.read_text())
    handoff = server.connect(token_file=file, patience=0).start("sender", goal="Work")
    events = handoff.events()
    next(events)
    issuer.renew("sender")
    until_expired(old)
    handoff.cancel()
    assert [event.state for event in events] == [v1.HANDOFF_STATE_CANCELED]


def test_a_worker_waits_for_a_late_renewal(server, issuer, sender, serve):
    with logged("until the token file is renewed"):
        serve(lambda _: "done", client=server.connect(token_file=issuer.renew("analyst", life=2)))
    issuer.renew("analyst")
    assert sender.send("analyst", goal="Work", timeout=30) == "done"


@pytest.fixture
def outlasting(server, issuer, sender):
    """Starts a handoff, whose handler goes on once the server has refused its agent's token."""

    def start(handler, **options):
        refused = threading.Event()

        def late(_, job):
            refused.wait(30)
            return handler(job)

        token = issuer.token("analyst", life=2.5)
        handoff = sender.start("analyst", goal="Work", **options)
        with logged("taking no more work"):
            worker = baton.worker(concurrency=2, grace=0.1)(late)
            serving = pool.submit(asyncio.run, worker.serve(server.connect(token=token)))
        refused.set()
        return handoff, serving

    with ThreadPoolExecutor() as pool:
        yield start


def test_work_goes_on_to_its_end_after_the_agents_token_has_expired(outlasting, counter):
    def work(job):
        job.sleep(0.3)
        job.progress("going on")
        return [job.once("saved", lambda: 7), job.send("counter", goal="Count")]

    handoff, _ = outlasting(work)
    assert handoff.result(wait=30) == [7, 1]


def test_a_result_is_repaired_after_the_agents_token_has_expired(outlasting):
    handoff, _ = outlasting(lambda job: 7 if job.refusal else ["seven"], returns=int)
    assert handoff.result(wait=30) == 7


def test_an_approval_arrives_after_the_agents_token_has_expired(server, outlasting):
    careful = v1.Envelope(policy=v1.Policy(approval_required=["refund"]))
    handoff, _ = outlasting(
        lambda job: job.authorize("refund") or "done", tools=["refund"], envelope=careful
    )
    asked = until_event(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call
    server.admin.call(v1.DecideApprovalRequest(approval_id=asked.approval_id, approve=True))
    assert handoff.result(wait=30) == "done"


def test_a_cancel_is_noticed_after_the_agents_token_has_expired(outlasting):
    stopped = threading.Event()

    def work(job):
        try:
            job.sleep(30)
        except baton.Stopped:
            stopped.set()

    handoff, _ = outlasting(work)
    until_state(handoff, v1.HANDOFF_STATE_WORKING)
    handoff.cancel()
    # The first heartbeat is 20 seconds off.
    assert stopped.wait(5)


def test_a_worker_with_an_expired_token_says_so_once_its_work_is_done(outlasting):
    _, serving = outlasting(lambda _: "done")
    with pytest.raises(baton.DeniedError, match="expired"):
        serving.result(30)


def test_workers_under_load_go_through_three_tokens(server, issuer, serve, tmp_path):
    def client_of(agent):
        return server.connect(token_file=tmp_path / f"{agent}.token")

    run_through_renewals(server, serve, client_of, issuer.renew)
