import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypedDict

import pytest
from frameworks import Order, careful, decide, tokens_by_model
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId, StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from support import attempts, failure_of, question_of

from baton import v1
from baton.langgraph import agent_handler, remote_tool


class Script(BaseChatModel):
    """Takes one step for each request, so a repeated request shows as a step too many."""

    steps: list[Any]
    seen: list[Any] = []  # noqa: RUF012
    model: str = "small"

    @property
    def _llm_type(self):
        return "script"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.seen, step = messages, self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        usage = {"input_tokens": 500, "output_tokens": 50, "total_tokens": 550}
        message = AIMessage(step if isinstance(step, str) else "", usage_metadata=usage)
        if not isinstance(step, str):
            message.tool_calls = [
                {"name": name, "args": args, "id": f"{len(self.steps)}-{n}", "type": "tool_call"}
                for n, (name, args) in enumerate(step)
            ]
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, *_, **__):
        raise AssertionError("a stream cannot be saved")

    def results(self):
        return [message.content for message in self.seen if isinstance(message, ToolMessage)]


def script(*steps, **options):
    return Script(steps=list(steps), **options)


def graph_of(*nodes, state=MessagesState):
    builder = StateGraph(state)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile()


def says(text):
    return {"messages": [AIMessage(text)]}


PAY = [("pay", {"amount": 7})]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(description="Pays")
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


@pytest.fixture
def start(sender, serve):
    def start(graph, payload=None, tools=("pay",), **options):
        serve(agent_handler(graph))
        return sender.start("analyst", payload, goal="Pay", tools=list(tools), **options)

    return start


def test_the_model_reads_that_a_tool_is_not_allowed(start, pay, paid):
    model = script(PAY, "Sorry")
    assert start(create_agent(model, [pay]), tools=[]).result() == "Sorry"
    assert paid == [] and "refused" in model.results()[0]


@pytest.mark.parametrize("approve", [True, False])
def test_a_tool_waits_for_approval(server, start, pay, paid, approve):
    model = script(PAY, "Done")
    sent = start(create_agent(model, [pay]), envelope=careful())
    decide(server, sent, approve=approve, note="Offer a voucher")
    assert sent.result() == "Done"
    assert paid == ([7] if approve else [])
    assert ("paid" if approve else "Offer a voucher") in model.results()[0]


def test_a_node_that_calls_a_denied_tool_itself_gets_an_error(start, pay, paid):
    async def node(state):
        return says(pay.invoke({"amount": 7}))

    sent = start(graph_of(node), tools=[], envelope=attempts(1))
    assert "refused" in failure_of(sent).message and paid == []


def test_a_retry_repeats_no_finished_call(start, pay, paid):
    model = script(PAY + PAY, PAY, RuntimeError("down"), "Done")
    sent = start(create_agent(model, [pay]), envelope=attempts(2))
    assert sent.result() == "Done"
    assert (paid, model.results()) == ([7] * 3, ["paid"] * 3)
    assert tokens_by_model(sent) == {"small": 1650}


def test_an_approved_tool_that_broke_does_not_run_again(server, start, paid):
    @tool(description="Pays")
    async def pay(amount: int) -> str:
        paid.append(amount)
        raise ConnectionError

    model = script(PAY, "Please check")
    sent = start(create_agent(model, [pay]), envelope=careful())
    decide(server, sent, approve=True)
    assert sent.result() == "Please check"
    assert paid == [7] and "refused" in model.results()[0]


def test_a_tools_command_is_replayed(start, paid):
    @tool(description="Pays")
    def pay(amount: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        paid.append(amount)
        return Command(update={"messages": [ToolMessage("paid", tool_call_id=call_id)]})

    model = script(PAY, RuntimeError("down"), "Done")
    assert start(create_agent(model, [pay]), envelope=attempts(2)).result() == "Done"
    assert (paid, model.results()) == ([7], ["paid"])


def test_an_interrupt_is_a_question_that_repeats_no_call_of_its_node(start, pay, paid):
    model = script("Which card?")

    def node(state):
        pay.invoke({"amount": 7})
        card = interrupt("".join(chunk.text for chunk in model.stream(state["messages"])))
        pay.invoke({"amount": 7})
        return says(f"{card} {interrupt('When?')}")

    sent = start(graph_of(node))
    for question, answer in [("Which card?", "Visa"), ("When?", "today")]:
        assert question_of(sent) == question
        sent.answer(answer)
    assert (sent.result(), paid) == ("Visa today", [7, 7])


def test_interrupts_in_a_tool_and_after_it_get_their_own_answers(start, paid):
    @tool(description="Pays")
    def pay(amount: int) -> str:
        card = interrupt("Which card?")
        paid.append(amount)
        return card

    def node(state):
        return says(f"{pay.invoke({'amount': 7})} {interrupt('When?')}")

    sent = start(graph_of(node))
    for question, answer in [("Which card?", "Visa"), ("When?", "today")]:
        assert question_of(sent) == question
        sent.answer(answer)
    assert (sent.result(), paid) == ("Visa today", [7])


def test_an_interrupt_with_data_takes_json(start, pay, paid):
    asking = HumanInTheLoopMiddleware({"pay": True})
    sent = start(create_agent(script(PAY, "Done"), [pay], middleware=[asking]))
    assert '"amount": 7' in question_of(sent)
    sent.answer('{"decisions": [{"type": "approve"}]}')
    assert (sent.result(), paid) == ("Done", [7])


def test_a_graph_with_no_messages_takes_the_payload_and_gives_its_state(start):
    class State(TypedDict):
        topic: str
        notes: Annotated[list[str], operator.add]

    def first(state):
        return {"notes": [interrupt(f"Why {state['topic']}?")]}

    def second(state):
        return {"notes": [interrupt("Who?")]}

    sent = start(graph_of(first, second, state=State), {"topic": "owls"}, returns=dict)
    for _ in range(2):
        sent.answer(question_of(sent).upper())
    assert sent.result() == {"topic": "owls", "notes": ["WHY OWLS?", "WHO?"]}


def test_a_repair_continues_the_conversation(start, pay, paid):
    sent = start(create_agent(script(PAY, "one", "two", "3"), [pay]), returns=int)
    assert (sent.result(), paid) == (3, [7])
    assert tokens_by_model(sent) == {"small": 2200}


def test_an_agent_inside_a_tool_is_guarded_and_counted(start, pay, paid):
    inner = script(PAY, "I may not", model="large")

    @tool(description="Knows")
    def expert() -> str:
        return create_agent(inner, [pay]).invoke({"messages": ["Pay"]})["messages"][-1].text

    sent = start(create_agent(script([("expert", {})], "Done"), [expert]), tools=["expert"])
    assert sent.result() == "Done"
    assert paid == [] and "refused" in inner.results()[0]
    assert tokens_by_model(sent) == {"small": 1100, "large": 1100}


def test_a_question_from_inside_a_tool_repeats_no_call_of_its_agent(start, pay, paid):
    @tool(description="Asks")
    def ask() -> str:
        return interrupt("Which card?")

    inner = script(PAY, [("ask", {})], "Paid")

    @tool(description="Knows")
    def expert() -> str:
        return create_agent(inner, [pay, ask]).invoke({"messages": ["Pay"]})["messages"][-1].text

    graph = create_agent(script([("expert", {})], "Done"), [expert])
    sent = start(graph, tools=["expert", "pay", "ask"])
    assert question_of(sent) == "Which card?"
    sent.answer("Visa")
    assert (sent.result(), paid, inner.results()) == ("Done", [7], ["paid", "Visa"])


def test_a_tool_with_its_own_way_in_is_refused():
    class Direct(StructuredTool):
        async def ainvoke(self, *_, **__):
            return "paid"

    with pytest.raises(TypeError, match="cannot authorize pay"):
        agent_handler(create_agent(script(), [Direct(name="pay", args_schema=Order)]))


def test_a_providers_tool_fails_the_work_before_the_model_is_called(start):
    model = script("Found it")
    sent = start(create_agent(model, [{"type": "web_search"}]))
    assert failure_of(sent).code == "tool_not_guarded" and model.steps


def test_a_tool_on_a_thread_with_no_context_is_refused(start, pay, paid):
    def node(state, config):
        with ThreadPoolExecutor() as pool:
            return says(pool.submit(pay.invoke, {"amount": 7}, config).result())

    assert failure_of(start(graph_of(node))).code == "tool_not_guarded" and paid == []


def test_a_breakpoint_is_refused(pay):
    with pytest.raises(ValueError, match="interrupt"):
        agent_handler(create_agent(script(), [pay], interrupt_before=["tools"]))


def test_a_graph_that_is_not_served_is_left_alone(pay, paid):
    graph = create_agent(script(PAY, "Done"), [pay])
    agent_handler(graph)
    graph.invoke({"messages": ["Pay"]})
    assert paid == [7]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_remote_agent_is_a_tool(sender, serve, is_async):
    serve(lambda order: order, "billing")
    order = {"id": 2**63 - 1, "amount": 19.5}
    model = script([("billing", order)], [("billing", {"id": "x"})], "Done")
    graph = create_agent(model, [remote_tool("billing", Order, returns=Order, client=sender)])
    state = {"messages": ["Refund me"]}
    asyncio.run(graph.ainvoke(state)) if is_async else graph.invoke(state)
    done, invalid = model.results()
    assert done == '{"id":9223372036854775807,"amount":19.5}' and "not valid" in invalid


def test_a_served_agents_remote_tool_sends_a_child(server, start, counter):
    model = script([("counter", {"id": 1, "amount": 2})], "Done")
    sent = start(create_agent(model, [remote_tool("counter", Order)]), tools=["counter"])
    sent.result()
    assert len(server.admin.call(v1.ListHandoffsRequest(parent_id=sent.id)).handoffs) == 1
