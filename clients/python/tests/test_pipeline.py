"""Whatever befalls the example, it makes 20 model calls and one payment, and knows their cost."""

import itertools
import threading

import pytest
from provider import INPUT_PRICE, OUTPUT_PRICE, Provider
from support import BINARY, ROOT, Proxy, question_of, until_events, until_state

import baton
from baton import v1

EXAMPLE = ROOT / "examples/pipeline/pipeline.py"
PAGES = range(1, 21)


class Pipeline:
    def __init__(self, sender, spawn, provider):
        self.sender, self.spawn, self.provider, self.publishers = sender, spawn, provider, []

    def deploy(self, path=EXAMPLE, **variables):
        self.publishers.append(self.spawn("publisher", path, **variables))
        return self.publishers[-1]

    def order(self, title="Le Livre", **options):
        order = {"customer": "ada", "title": title, "pages": [f"Text of page {n}" for n in PAGES]}
        return self.sender.start("publisher", order, **options)

    def check(self, handoff):
        book = handoff.result(wait=60)
        assert book["pages"] == [f"Texte {n}" for n in PAGES]
        assert (book["title"], book["receipt"]) == ("Le Livre", "receipt for ada")
        assert len(self.provider.costs) == 20
        assert handoff.status().run_usage.total.cost_micros == sum(self.provider.costs)
        for publisher in self.publishers:
            publisher.kill()
        printed = "".join(publisher.stdout.read() for publisher in self.publishers)
        assert printed == "charged ada for 20 pages\n"


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def pipeline(sender, spawn, provider):
    model = ["--model", "mock", "--model-url", provider.url, "--concurrency", "4"]
    prices = ["--input-price", str(INPUT_PRICE), "--output-price", str(OUTPUT_PRICE)]
    spawn("translator", "work", *model, *prices, program=[BINARY])
    return Pipeline(sender, spawn, provider)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 60


def test_a_killed_supervisor(server, pipeline):
    # It never hears that its last page was sent, and so dies with the lease in its hands.
    with Proxy(server, last_words=b"Text of page 20") as proxy:
        first = pipeline.deploy(BATON_ADDR=proxy.address)
        handoff = pipeline.order()
        until_events(handoff, v1.EVENT_REASON_DELEGATED, 20)
        first.kill()
    pipeline.deploy()
    pipeline.check(handoff)
    assert [failure.reason for failure in handoff.status().failures] == [v1.EVENT_REASON_LEASE_LOST]


def test_a_deploy_that_edits_a_result_models_docstring(pipeline, provider, tmp_path):
    edited = tmp_path / "edited.py"
    edited.write_text(EXAMPLE.read_text().replace("A page in French.", "One page, in French."))
    assert edited.read_text() != EXAMPLE.read_text()
    deployed = threading.Event()
    provider.fault = lambda page: page > 10 and not deployed.wait(60)
    first, handoff = pipeline.deploy(), pipeline.order()
    until_state(handoff, v1.HANDOFF_STATE_WAITING)
    first.terminate()
    first.wait()
    pipeline.deploy(edited)
    deployed.set()
    pipeline.check(handoff)


def test_a_question(pipeline):
    pipeline.deploy()
    handoff = pipeline.order(title="")
    assert question_of(handoff) == "What is the title in French?"
    handoff.answer("Le Livre")
    pipeline.check(handoff)


def test_a_reviewers_revise(pipeline, serve):
    verdicts = [{"verdict": "approve"}, {"verdict": "revise", "feedback": "Look again"}]
    serve(lambda _: verdicts.pop(), "editor")
    pipeline.deploy()
    contract = v1.ReturnContract(reviewer=v1.Route(agent="editor"), acceptance_criteria=["French"])
    pipeline.check(pipeline.order(envelope=v1.Envelope(return_contract=contract)))
    assert not verdicts


def test_a_redrive_after_one_page_failed(pipeline, provider):
    provider.fault = lambda page: page == 7 and (400, "content_filter")
    pipeline.deploy()
    handoff = pipeline.order()
    with pytest.raises(baton.FailedError, match="content_filter"):
        handoff.result(wait=60)
    assert len(provider.costs) == 19
    provider.fault = lambda page: None
    pipeline.check(handoff.redrive())


def test_a_spell_of_429s(pipeline, provider):
    # More refusals than all the pages together have attempts.
    calls = itertools.count()
    provider.fault = lambda page: 5 <= next(calls) < 70 and (429, "Rate limit reached")
    pipeline.deploy()
    handoff = pipeline.order()
    pipeline.check(handoff)
    assert next(calls) == 85
    assert handoff.status().spend.retries == 0
