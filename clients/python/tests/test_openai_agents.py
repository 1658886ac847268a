import asyncio
from decimal import Decimal

import pytest
from agents import (
    Agent,
    ModelProvider,
    RunConfig,
    Runner,
    Usage,
    UserError,
    WebSearchTool,
    function_tool,
    handoff,
    set_tracing_disabled,
)
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic import BaseModel
from support import attempts, until_event

import baton
from baton import v1
from baton.openai_agents import agent_handler, remote_agent, remote_tool

set_tracing_disabled(True)

LONG = "1.000000000000000000000000001"
ORDER = f'{{"id":9223372036854775807,"amount":{LONG}}}'


class Order(BaseModel):
    id: int
    amount: Decimal


def calls(name, arguments="{}", call_id="call"):
    return [function_call(name, arguments, call_id=call_id)]


def says(text):
    return [assistant_message(text)]


def tool_outputs(model):
    return [item["output"] for item in model.last_call.input if "output" in item]


@pytest.fixture
def client(server):
    client = baton.AsyncClient(server.address, token=server.token("sender"))
    yield client
    asyncio.run(client.close())


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @function_tool
    def refund(order: int) -> str:
        refunds.append(order)
        return "refunded"

    return refund


@pytest.mark.parametrize("streams", [False, True])
def test_a_remote_agent_is_a_handoff_target_with_typed_input(client, serve, streams):
    goals = []

    def billing(order: Order, job):
        goals.append(job.goal)
        return order

    async def run():
        if not streams:
            return await Runner.run(triage, "Refund me")
        result = Runner.run_streamed(triage, "Refund me")
        async for _ in result.stream_events():
            pass
        return result

    serve(billing, "billing")
    remote = remote_agent("billing", returns=Order, client=client)
    target = handoff(remote, input_type=Order, on_handoff=lambda context, order: None)
    model = ScriptedModel([calls("transfer_to_billing", ORDER)])
    triage = Agent(name="triage", model=model, handoffs=[target])
    result = asyncio.run(run())
    assert result.final_output == Order(id=2**63 - 1, amount=Decimal(LONG))
    assert (result.last_agent.name, goals) == ("billing", ["Refund me"])


def test_a_blocking_client_will_do(sender, serve):
    serve(lambda _, job: job.goal, "billing")
    assert (
        asyncio.run(Runner.run(remote_agent("billing", client=sender), "Hi")).final_output == "Hi"
    )


def test_a_local_model_cannot_answer_for_a_remote_agent(client):
    config = RunConfig(model=ScriptedModel([says("Made up")]))
    with pytest.raises(UserError, match="in place of"):
        asyncio.run(Runner.run(remote_agent("billing", client=client), "Hi", run_config=config))


def test_a_remote_agent_is_a_tool(client, serve):
    def billing(order: Order, job):
        if order.id == 1:
            raise baton.TaskError("no such order", retryable=False)
        return job.ask("Which card?") if order.id == 2 else order

    serve(billing, "billing")
    arguments = [ORDER, '{"id": "x"}', '{"id":1,"amount":1}', '{"id":2,"amount":1}']
    steps = [calls("billing", text, f"call-{n}") for n, text in enumerate(arguments)]
    model = ScriptedModel([*steps, says("Done")])
    tool = remote_tool("billing", Order, returns=Order, client=client)
    asyncio.run(Runner.run(Agent(name="triage", model=model, tools=[tool]), "Refund me"))
    done, invalid, failed, asked = tool_outputs(model)
    assert done == ORDER
    assert "not valid" in invalid and "no such order" in failed and "Which card?" in asked


@pytest.mark.parametrize("link", [lambda agent: agent, handoff])
def test_a_served_agents_tools_are_authorized(sender, serve, refund, refunds, link):
    steps = [calls("refund", {"order": n}, f"call-{n}") for n in (1, 2)]
    model = ScriptedModel([*steps, says("One refund")])
    clerk = Agent(name="clerk", model=model, tools=[refund])
    first = ScriptedModel([calls("transfer_to_clerk")])
    serve(agent_handler(Agent(name="desk", model=first, handoffs=[link(clerk)])))
    once = v1.Envelope(budget=v1.Budget(max_tool_calls=1))
    assert sender.send("analyst", goal="Refund", tools=["refund"], envelope=once) == "One refund"
    assert refunds == [1]
    assert "refused" in tool_outputs(model)[-1]
    assert not refund.tool_input_guardrails


@pytest.mark.parametrize("approve", [True, False])
def test_a_served_agent_waits_for_approval(server, sender, serve, refund, refunds, approve):
    model = ScriptedModel([calls("refund", {"order": 7}), says("Done")])
    serve(agent_handler(Agent(name="clerk", model=model, tools=[refund])))
    careful = v1.Envelope(policy=v1.Policy(approval_required=["refund"]))
    sent = sender.start("analyst", goal="Refund", tools=["refund"], envelope=careful)
    asked = until_event(sent, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call
    assert refunds == []
    server.admin.call(v1.DecideApprovalRequest(approval_id=asked.approval_id, approve=approve))
    assert sent.result() == "Done"
    assert refunds == ([7] if approve else [])


def test_an_approvers_note_reaches_the_model(server, sender, serve, refund):
    model = ScriptedModel([calls("refund", {"order": 7}), says("Done")])
    serve(agent_handler(Agent(name="clerk", model=model, tools=[refund])))
    careful = v1.Envelope(policy=v1.Policy(approval_required=["refund"]))
    sent = sender.start("analyst", goal="Refund", tools=["refund"], envelope=careful)
    asked = until_event(sent, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call
    denial = v1.DecideApprovalRequest(approval_id=asked.approval_id, note="Offer a voucher")
    server.admin.call(denial)
    sent.result()
    assert "Offer a voucher" in tool_outputs(model)[-1]


@pytest.mark.parametrize("arguments", ['{"order":', '{"order":NaN}'])
def test_arguments_that_are_no_json_go_back_to_the_model(sender, serve, refund, arguments):
    model = ScriptedModel([calls("refund", arguments), says("Done")])
    serve(agent_handler(Agent(name="clerk", model=model, tools=[refund])))
    assert sender.send("analyst", goal="Refund", tools=["refund"]) == "Done"
    assert "refused" in tool_outputs(model)[-1]


def test_a_served_agent_delegates_repairs_and_reports_tokens(server, sender, serve):
    model = ScriptedModel([calls("billing", ORDER), says('{"id": "x"}'), says(f"It is {ORDER}")])
    model.set_default_usage(Usage(requests=1, input_tokens=10, output_tokens=2))
    serve(lambda order: order, "billing")
    serve(agent_handler(Agent(name="desk", model=model, tools=[remote_tool("billing", Order)])))
    sent = sender.start("analyst", {"n": 5531}, goal="Refund", returns=Order, tools=["billing"])
    assert sent.result().amount == Decimal(LONG)
    assert "5531" in model.first_call.input[0]["content"]
    assert "/id" in model.last_call.input[-1]["content"]
    assert sent.status().spend.usage == v1.Usage(input_tokens=30, output_tokens=6, tool_calls=1)
    assert len(server.admin.call(v1.ListHandoffsRequest(parent_id=sent.id)).handoffs) == 1


def test_tools_that_cannot_be_authorized_are_refused(refund):
    inner = Agent(name="inner", tools=[refund]).as_tool("inner", "Refunds")
    for tool in [WebSearchTool(), inner]:
        with pytest.raises(UserError, match="cannot authorize"):
            agent_handler(Agent(name="desk", tools=[tool]))


def priced(name, *steps):
    model = ScriptedModel(list(steps))
    model.model = name
    model.set_default_usage(Usage(requests=1, input_tokens=500, output_tokens=50))
    return model


def tokens_by_model(sent):
    run = sent.status().run_usage
    tokens = {it.model: it.usage.input_tokens + it.usage.output_tokens for it in run.models}
    assert sum(tokens.values()) == run.total.input_tokens + run.total.output_tokens
    return tokens


def test_every_repairs_tokens_count_once(sender, serve):
    model = priced("small", says("one"), says("two"), says("3"))
    serve(agent_handler(Agent(name="clerk", model=model)))
    sent = sender.start("analyst", goal="Count", returns=int)
    assert sent.result() == 3
    assert tokens_by_model(sent) == {"small": 1650}


def test_the_tokens_of_an_agent_that_is_a_tool_count_for_its_model(sender, serve):
    expert = Agent(name="expert", model=priced("large", says("Yes"))).as_tool("expert", "Knows")
    model = priced("small", calls("expert", {"input": "Well?"}), says("Done"))
    serve(agent_handler(Agent(name="clerk", model=model, tools=[expert])))
    sent = sender.start("analyst", goal="Ask", tools=["expert"])
    sent.result()
    assert tool_outputs(model) == ["Yes"]
    assert tokens_by_model(sent) == {"small": 1100, "large": 550}


def test_a_retry_repeats_no_finished_call(sender, serve, refund, refunds):
    model = priced("small", calls("refund", {"order": 7}), RuntimeError("down"), says("Done"))
    serve(agent_handler(Agent(name="clerk", model=model, tools=[refund])))
    sent = sender.start("analyst", goal="Refund", tools=["refund"], envelope=attempts(2))
    assert sent.result() == "Done"
    assert (refunds, tool_outputs(model)) == ([7], ["refunded"])
    assert tokens_by_model(sent) == {"small": 1100}


def test_a_model_that_is_given_by_name_is_saved_too(sender, serve, refund):
    model = priced("other", calls("refund", {"order": 7}), RuntimeError("down"), says("Done"))

    class Provider(ModelProvider):
        def get_model(self, name):
            return model

    agent = Agent(name="clerk", model="small", tools=[refund])
    serve(agent_handler(agent, run_config=RunConfig(model_provider=Provider())))
    sent = sender.start("analyst", goal="Refund", tools=["refund"], envelope=attempts(2))
    assert sent.result() == "Done"
    assert tokens_by_model(sent) == {"small": 1100}
