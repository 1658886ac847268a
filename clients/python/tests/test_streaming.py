"""A handler streams text, and its sender reads it."""

import asyncio
import threading
import time

import pytest
from support import Proxy, attempts, documented, logged

import baton
from baton import v1
from baton._secrets import Secrets, StreamRedactor


def text_of(handoff):
    return "".join(piece.text for piece in handoff.text())


def runs_of(handoff):
    runs = []
    for piece in handoff.text():
        if piece.starts_text:
            runs.append("")
        runs[-1] += piece.text
    return runs


def test_the_manuals_example_prints_the_text(spawn):
    spawn("writer", "-c", documented("writer.py"))
    assert spawn("sender", "-c", documented("reader.py")).stdout.read() == "All about owls\ndone\n"


def test_text_arrives_while_the_handler_runs(sender, serve):
    was_read = threading.Event()
    serve(lambda _, job: job.stream("Hello") or was_read.wait(30))
    handoff = sender.start("analyst", goal="Write")
    assert next(handoff.text()).text == "Hello"
    was_read.set()
    assert handoff.result() is True


def test_tokens_are_gathered_in_order(sender, serve):
    def write(_, job):
        began = time.monotonic()
        for number in range(300):
            job.stream(f"{number} ")
            job.sleep(0.001)
        return time.monotonic() - began

    serve(write)
    handoff = sender.start("analyst", goal="Write")
    assert text_of(handoff) == "".join(f"{number} " for number in range(300))
    assert len(list(handoff.text())) <= handoff.result() / 0.1 + 3


def test_async_code_streams_in_the_same_way(server, serve):
    async def write(_, job):
        job.stream("one ")
        job.stream("two")

    async def read():
        async with baton.AsyncClient(server.address, token=server.token("sender")) as client:
            handoff = await client.start("analyst", goal="Write")
            return "".join([piece.text async for piece in handoff.text()])

    serve(write)
    assert asyncio.run(read()) == "one two"


def test_a_text_past_the_size_of_a_report_is_split(sender, serve):
    serve(lambda _, job: job.stream("🙂" * 300_000))
    assert text_of(sender.start("analyst", goal="Write")) == "🙂" * 300_000


def test_a_lone_surrogate_is_replaced(sender, serve):
    serve(lambda _, job: job.stream("a\ud83db"))
    assert text_of(sender.start("analyst", goal="Write")) == "a?b"


def fail(job):
    raise baton.TaskError("broken")


def release(job):
    raise baton.TaskError("429", retry_after=0)


def transfer(job):
    job.call(v1.TransferHandoffRequest(routes=[v1.Route(agent="other")]))


def misfit(job):
    return "no number"


@pytest.mark.parametrize("ending", [fail, release, transfer, misfit])
def test_each_run_has_its_whole_text(sender, serve, ending):
    endings = [lambda job: 1, ending]

    def write(_, job):
        for token in ["run ", "number ", str(3 - len(endings))]:
            job.stream(token)
            job.sleep(0.001)
        return endings.pop()(job)

    serve(write)
    serve(write, "other")
    handoff = sender.start("analyst", goal="Write", returns=int, envelope=attempts(2))
    assert runs_of(handoff) == ["run number 1", "run number 2"]


def ask(_, job):
    job.stream("Thinking")
    job.stream(job.ask("Which?"))


def test_the_text_ends_at_an_open_question(sender, serve):
    serve(ask)
    assert text_of(sender.start("analyst", goal="Write")) == "Thinking"


def test_the_text_goes_on_after_an_answer(sender, serve):
    serve(ask)
    handoff = sender.start("analyst", goal="Write")
    *_, last = handoff.text()
    handoff.answer(" of this")
    assert "".join(piece.text for piece in handoff.text(last.sequence)) == "Thinking of this"


def test_a_reader_resumes_after_a_broken_stream(server, serve):
    was_cut = threading.Event()
    serve(lambda _, job: [job.stream("one "), was_cut.wait(30), job.stream("two")])
    with Proxy(server) as proxy:
        pieces = server.client("sender", proxy.address).start("analyst", goal="Write").text()
        first = next(pieces)
        proxy.cut()
        was_cut.set()
        assert [first.text, *(piece.text for piece in pieces)] == ["one ", "two"]


def test_a_report_whose_reply_is_lost_counts_once(server, sender, serve):
    was_cut = threading.Event()
    with Proxy(server, last_words=b"unanswered") as proxy:
        stop = serve(
            lambda _, job: [job.stream("unanswered"), was_cut.wait(30), job.stream(" end")],
            client=server.client("analyst", proxy.address),
        )
        handoff = sender.start("analyst", goal="Write")
        next(handoff.text())
        proxy.last_words = None
        proxy.cut()
        was_cut.set()
        assert text_of(handoff) == "unanswered end"
        stop()


def test_a_token_that_lies_across_reports_is_redacted(sender, serve):
    was_read = threading.Event()

    def leak(_, job):
        token = job.delivery.lease.token
        job.stream(f"it is {token[:20]}")
        was_read.wait(30)
        job.stream(f"{token[20:]}!")

    serve(leak)
    handoff = sender.start("analyst", goal="Write")
    next(handoff.text())
    was_read.set()
    assert text_of(handoff) == "it is [secret]!"


@pytest.mark.parametrize(
    ("pieces", "shown"),
    [
        (["a to", "ol"], ["a to", "ol", ""]),
        (["a to", "ken-12345 b"], ["a to", "[secret] b", ""]),
        (["a token-1", "2345"], ["a ", "[secret]", ""]),
        (["a to", "ken-1", "0"], ["a to", "", "ken-10", ""]),
        (["a token-1234"], ["a ", "[secret]"]),
        (list("token-12345"), [*"token", *[""] * 5, "[secret]", ""]),
    ],
)
def test_only_what_may_be_a_token_is_held_back(pieces, shown):
    redactor = StreamRedactor(Secrets(v1.Lease(token="token-12345")))
    assert [
        *(redactor.passed(piece, False) for piece in pieces),
        redactor.passed("", True),
    ] == shown


@pytest.mark.parametrize("server", [["--max-events", "12"]], indirect=True)
def test_a_full_history_ends_the_text_with_one_warning(sender, serve, caplog):
    was_logged = threading.Event()

    def write(_, job):
        while not was_logged.wait(0.01):
            job.stream("more ")
        job.stream("and more")
        return "done"

    serve(write)
    with logged("no more progress"):
        handoff = sender.start("analyst", goal="Write")
    was_logged.set()
    assert handoff.result() == "done"
    assert len(caplog.records) == 1


def test_a_cancel_stops_a_handler_that_only_streams(sender, serve):
    was_stopped = threading.Event()

    def write(_, job):
        try:
            while not was_stopped.wait(0.01):
                job.stream("more ")
        except baton.Stopped:
            was_stopped.set()

    serve(write)
    handoff = sender.start("analyst", goal="Write")
    next(handoff.text())
    handoff.cancel()
    assert was_stopped.wait(30)
