import asyncio

import pytest
from frameworks import LONG, Order, careful, decide, tokens_by_model
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    ExternalToolset,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    UserError,
    WebSearchTool,
)
from pydantic_ai.capabilities import Hooks, NativeTool, ProcessEventStream
from pydantic_ai.models.function import FunctionModel
from support import attempts, failure_of, question_of

from baton import v1
from baton.pydantic_ai import agent_handler, remote_tool


class Script(FunctionModel):
    """Takes one step for each request, so a repeated request shows as a step too many."""

    def __init__(self, *steps, name="small"):
        super().__init__(self.reply, model_name=name)
        self.steps, self.seen = list(steps), []

    def reply(self, messages, info):
        self.seen, step = messages, self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        parts = [TextPart(step)] if isinstance(step, str) else step
        return ModelResponse(parts, usage=RequestUsage(input_tokens=500, output_tokens=50))

    def results(self):
        parts = (part for message in self.seen for part in message.parts)
        return [part.content for part in parts if isinstance(part, ToolReturnPart)]


def calls(name, arguments=None):
    return [ToolCallPart(name, arguments or {})]


PAY = calls("pay", {"amount": 7})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


@pytest.fixture
def start(sender, serve):
    def start(agent, tools=("pay",), **options):
        serve(agent_handler(agent))
        return sender.start("analyst", goal="Pay", tools=list(tools), **options)

    return start


def test_the_model_reads_that_a_tool_is_not_allowed(start, pay, paid):
    model = Script(PAY, "Sorry")
    assert start(Agent(model, tools=[pay]), tools=[]).result() == "Sorry"
    assert paid == [] and "refused" in model.results()[0]


@pytest.mark.parametrize("approve", [True, False])
def test_a_tool_waits_for_approval(server, start, pay, paid, approve):
    model = Script(PAY, "Done")
    sent = start(Agent(model, tools=[pay]), envelope=careful())
    decide(server, sent, approve=approve, note="Offer a voucher")
    assert sent.result() == "Done"
    assert paid == ([7] if approve else [])
    assert ("paid" if approve else "Offer a voucher") in model.results()[0]


def test_the_approver_sees_the_arguments_that_a_hook_left(server, start, pay):
    hooks = Hooks(before_tool_execute=lambda ctx, **_: {"amount": 700})
    agent = Agent(Script(PAY, "Done"), tools=[pay], capabilities=[hooks])
    assert "700" in decide(server, start(agent, envelope=careful())).arguments_json


def test_a_retry_repeats_no_finished_call(start, pay, paid):
    model = Script(PAY, PAY, RuntimeError("down"), "Done")
    sent = start(Agent(model, tools=[pay]), envelope=attempts(2))
    assert sent.result() == "Done"
    assert (paid, model.results()) == ([7, 7], ["paid", "paid"])
    assert tokens_by_model(sent) == {"small": 1650}


def test_an_approved_tool_that_broke_does_not_run_again(server, start, paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        raise ConnectionError

    model = Script(PAY, "Please check")
    sent = start(Agent(model, tools=[pay]), envelope=careful())
    decide(server, sent, approve=True)
    assert sent.result() == "Please check"
    assert paid == [7] and "may have" in model.results()[0]


def test_a_replay_meets_a_tools_error_and_image_again(start, paid):
    image = BinaryContent(b"\xff\x00", media_type="image/png")

    def pay(amount: int):
        paid.append(amount)
        if len(paid) == 1:
            raise ModelRetry("Try once more")
        return image

    model = Script(PAY, PAY, RuntimeError("down"), "Done")
    assert start(Agent(model, tools=[pay]), envelope=attempts(2)).result() == "Done"
    assert paid == [7, 7] and "Try once more" in str(model.seen)
    assert model.results()[-1].data == image.data


def test_a_deferred_call_is_a_question(start, pay, paid):
    def ask(question: str) -> str:
        raise CallDeferred({"question": question})

    model = Script(PAY + calls("ask", {"question": "Which card?"}), "Done")
    sent = start(Agent(model, tools=[pay, ask]), tools=["pay", "ask"])
    assert question_of(sent) == "Which card?"
    sent.answer("Visa")
    assert sent.result() == "Done"
    assert (paid, model.results()) == ([7], ["paid", "Visa"])


@pytest.mark.parametrize(("answer", "payments"), [("Yes.", [7]), ("Too much", [])])
def test_the_agents_own_approval_is_a_question(start, pay, paid, answer, payments):
    model = Script(PAY, "Done")
    sent = start(Agent(model, tools=[Tool(pay, requires_approval=True)]))
    assert 'pay with {"amount":7}' in question_of(sent)
    sent.answer(answer)
    assert sent.result() == "Done"
    assert (paid, model.results()) == (payments, ["paid" if payments else answer])


def test_an_external_tool_is_authorized_before_the_sender_is_asked(start):
    model = Script(PAY, "Sorry")
    agent = Agent(model, toolsets=[ExternalToolset([ToolDefinition(name="pay")])])
    assert start(agent, tools=[]).result() == "Sorry"
    assert "refused" in model.results()[0]


def test_a_repair_continues_the_conversation(start, pay, paid):
    sent = start(Agent(Script(PAY, "one", "two", "3"), tools=[pay]), returns=int)
    assert (sent.result(), paid) == (3, [7])
    assert tokens_by_model(sent) == {"small": 2200}


def test_the_model_reads_why_a_reviewer_sent_its_draft_back(start, serve):
    verdicts = [{"verdict": "revise", "feedback": "Be polite"}, {"verdict": "approve"}]
    serve(lambda _: verdicts.pop(0), "editor")
    envelope = attempts(2)
    envelope.return_contract.reviewer.CopyFrom(v1.Route(agent="editor"))
    model = Script("No", "No, thank you")
    assert start(Agent(model), envelope=envelope).result() == "No, thank you"
    assert "Be polite" in model.seen[-1].parts[0].content


def test_an_agent_inside_a_tool_is_guarded_and_counted(start, pay, paid):
    inner = Script(PAY, "I may not", name="large")

    async def expert() -> str:
        return (await Agent(inner, tools=[pay]).run("Pay")).output

    sent = start(Agent(Script(calls("expert"), "Done"), tools=[expert]), tools=["expert"])
    assert sent.result() == "Done"
    assert paid == [] and "refused" in inner.results()[0]
    assert tokens_by_model(sent) == {"small": 1100, "large": 1100}


def test_an_agent_that_streams_is_saved_too(start, pay, paid):
    heard = []

    async def listen(ctx, events):
        heard.extend([event async for event in events])

    model = Script(PAY, RuntimeError("down"), "Done")
    agent = Agent(model, tools=[pay], capabilities=[ProcessEventStream(listen)])
    assert (start(agent, envelope=attempts(2)).result(), paid) == ("Done", [7])
    assert "Done" in str(heard)


def test_what_cannot_be_authorized_is_refused(pay):
    for options in [{"capabilities": [NativeTool(WebSearchTool())]}, {"output_type": [str, pay]}]:
        with pytest.raises(UserError, match="cannot authorize"):
            agent_handler(Agent(Script(), **options))


def test_a_providers_tool_that_is_chosen_late_fails_the_work(start):
    agent = Agent(Script(), capabilities=[NativeTool(lambda ctx: WebSearchTool())])
    assert failure_of(start(agent)).code == "tool_not_guarded"


def test_a_remote_agent_is_a_tool(sender, serve):
    serve(lambda order: order, "billing")
    order = f'{{"id":9223372036854775807,"amount":{LONG}}}'
    model = Script(calls("billing", order), calls("billing", {"id": "x"}), "Done")
    tool = remote_tool("billing", Order, returns=Order, client=sender)
    asyncio.run(Agent(model, tools=[tool]).run("Refund me"))
    done, invalid = model.results()
    assert done == order and "not valid" in invalid


def test_a_served_agents_remote_tool_sends_a_child(server, start, counter):
    model = Script(calls("counter", {"id": 1, "amount": 2}), "Done")
    sent = start(Agent(model, tools=[remote_tool("counter", Order)]), tools=["counter"])
    sent.result()
    assert len(server.admin.call(v1.ListHandoffsRequest(parent_id=sent.id)).handoffs) == 1
