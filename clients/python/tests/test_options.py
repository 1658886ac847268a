"""Routes, policy, budgets, retries, reviews, results, lists and approvals, as plain arguments."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel
from support import failure_of, until_event

import baton
from baton import v1


class Count(BaseModel):
    errors: int


def broken(_):
    raise baton.TaskError("broken")


def test_a_route_by_capability_finds_its_agent(server, sender, serve):
    agent = v1.Agent(name="reader", capabilities=["logs"])
    token = server.admin.call(v1.CreateAgentRequest(agent=agent)).secret
    serve(lambda _: "read", client=server.connect(token=token))
    assert sender.send(baton.Route(capabilities="logs"), 1) == "read"


def test_the_next_route_is_tried_when_nobody_picks_the_work_up(server, sender, counter):
    server.token("idle")
    assert sender.send([baton.Route("idle", pickup_timeout=0.1), "counter"], 0) == 1


def test_a_later_step_reads_the_output_before_it(sender, serve):
    serve(lambda n, job: Count(errors=job.previous() or n))
    serve(lambda _, job: job.previous(Count).errors + 1, "editor")
    assert sender.send("analyst", 2, then=["editor"], returns=int) == 3


def test_attempts_are_counted(sender, serve):
    serve(broken)
    with pytest.raises(baton.FailedError) as failed:
        sender.send("analyst", 0, attempts=2, backoff=0.001)
    assert len(failed.value.status.failures) == 2


def test_work_that_is_at_most_once_is_not_retried(sender, serve):
    serve(broken)
    assert failure_of(sender.start("analyst", 0, at_most_once=True)).message == "broken"


def test_a_fallback_result_is_partial(sender, serve):
    serve(broken)
    none = Count(errors=0)
    outcome = sender.start("analyst", 0, returns=Count, attempts=1, fallback_result=none).outcome()
    assert (outcome.output, outcome.partial) == (none, True)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"forbidden_tools": ["page"]}, "DISALLOWED"), ({"max_tool_calls": 1}, "BUDGET_SPENT")],
)
def test_policy_and_budget_deny_a_tool(sender, serve, options, reason):
    def page(_, job):
        job.authorize("search")
        with pytest.raises(baton.DeniedError) as denied:
            job.authorize("page")
        return denied.value.reason

    serve(page)
    assert sender.send("analyst", 0, tools=["search", "page"], **options) == reason


def test_the_other_options_reach_the_envelope(sender):
    handoff = sender.start(
        "sender",
        0,
        priority="high",
        classification="public",
        scopes=[],
        max_tokens=5,
        max_retries=0,
        max_backoff=timedelta(minutes=2),
        attempt_timeout=7,
        task_id="t",
        task_type="logs",
        conversation_id="c",
        envelope={"context": {"constraints": ["No restarts"]}},
    )
    status = sender.call(v1.GetStatusRequest(handoff_id=handoff.id, view=v1.VIEW_FULL)).handoff
    assert status.envelope == v1.Envelope(
        route={"agent": "sender"},
        payload_json="0",
        task={"id": "t", "type": "logs"},
        context={"constraints": ["No restarts"]},
        policy={"classification": v1.CLASSIFICATION_PUBLIC, "scopes": {}},
        budget={"max_tokens": 5, "max_retries": 0},
        delivery={"retry": {"max_backoff": {"seconds": 120}}, "attempt_timeout": {"seconds": 7}},
        metadata={"priority": v1.PRIORITY_HIGH, "conversation_id": "c"},
    )


@pytest.mark.parametrize(
    "options", [{"priority": "urgent"}, {"backoff": -1}, {"attempts": 1.5}, {"max_tokens": True}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=min(options)):
        baton.Client().start("analyst", 0, **options)


def test_a_reviewer_judges_by_the_criteria(sender, serve):
    seen = []
    serve(lambda _: "draft")
    serve(lambda review: seen.append(review["criteria"]) or {"verdict": "approve"}, "critic")
    assert sender.send("analyst", 0, reviewer="critic", criteria=["Short"]) == "draft"
    assert seen == [["Short"]]


@pytest.mark.parametrize("output", [Count(errors=1), "one"])
@pytest.mark.parametrize("partial", [False, True])
def test_a_result_arrives_with_what_is_said_of_it(sender, serve, output, partial):
    result = baton.Result(output, partial=partial, confidence=0.5, summary="One log")
    serve(lambda _: result)
    assert sender.start("analyst", 0, returns=type(output)).outcome() == result


def test_a_partial_output_need_not_fit(sender, serve):
    serve(lambda _: baton.Result({"half": 1}, partial=True))
    assert sender.start("analyst", 0, returns=Count).outcome().output == {"half": 1}


def test_an_output_that_does_not_fit_names_its_field(sender, serve):
    serve(lambda _: {"errors": "none"})
    with pytest.raises(baton.OutputError, match="/errors"):
        sender.handoff(sender.start("analyst", 0).id, returns=Count).result()


def test_an_unsure_result_is_a_draft(sender, serve):
    serve(lambda _: baton.Result("perhaps", confidence=0.0))
    handoff = sender.start("analyst", 0, min_confidence=0.9)
    with pytest.raises(baton.NeedsInputError):
        handoff.result()
    assert handoff.state() == "needs_input"


def pass_on(n, job):
    job.transfer("expert", n + 1, reason="Too hard", tools=["search"])


async def pass_on_async(n, job):
    await job.transfer("expert", n + 1, reason="Too hard", tools=["search"])


@pytest.mark.parametrize("handler", [pass_on, pass_on_async])
def test_a_transfer_gives_the_next_holder_its_payload_and_policy(sender, serve, handler, caplog):
    stop = serve(handler)
    serve(lambda n, job: [n, *job.delivery.handoff.policy.allowed_tools.values], "expert")
    assert sender.send("analyst", 1, tools=["search", "page"]) == [2, "search"]
    stop()
    assert not caplog.records


def test_a_redrive_takes_another_route(sender, serve, counter):
    serve(broken)
    failure_of(handoff := sender.start("analyst", 0, attempts=1))
    assert handoff.redrive(to="counter").result() == 1


def test_a_list_is_filtered(sender):
    _, wanted, canceled = (sender.start("sender", goal=f"Refund {n}") for n in (1, 4711, 4711))
    canceled.cancel()
    since = datetime.now(UTC) - timedelta(hours=1)
    [found] = sender.handoffs(search="4711", states=["queued"], since=since)
    assert (found.id, found.state, found.title) == (wanted.id, "queued", "Refund 4711")


def test_a_list_goes_through_every_page(server):
    async def send_and_list():
        async with baton.AsyncClient(server.address, token=server.token("sender")) as client:
            sent = await asyncio.gather(*(client.start("sender", n) for n in range(101)))
            assert sorted([it.id async for it in client.handoffs()]) == sorted(h.id for h in sent)

    asyncio.run(send_and_list())


@pytest.mark.parametrize(("decide", "output"), [("approve", "refunded"), ("deny", "Too much")])
def test_a_listed_approval_is_decided(server, sender, serve, decide, output):
    def refund(_, job):
        try:
            return job.authorize("refund", {"euros": 30}) or "refunded"
        except baton.DeniedError as error:
            return str(error)

    serve(refund)
    handoff = sender.start("analyst", 0, tools=["refund"], needs_approval=["refund"])
    until_event(handoff, v1.EVENT_REASON_APPROVAL_REQUESTED)
    [call] = server.admin.approvals()
    assert call == baton.Approval(call.id, handoff.id, "analyst", "refund", {"euros": 30})
    getattr(server.admin, decide)(call.id, "Too much")
    assert output in handoff.result()
