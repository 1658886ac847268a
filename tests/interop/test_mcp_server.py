"""The Python MCP client and Baton's tools, on both transports and with both ways to connect."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.server import BINARY, COUNT_SCHEMA, bearer, output_of, packet


class Tools:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        self.last_text = "\n".join(part.text for part in result.content)
        return json.loads(result.content[0].text)

    async def refusal(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text


@pytest.fixture(params=["http", "stdio"])
def transport(request):
    return request.param


@pytest.fixture(params=["auto", "legacy"])
def tools_of(request, server, transport):
    @asynccontextmanager
    async def tools_of(agent):
        async with httpx2.AsyncClient(headers=bearer(agent.token), timeout=30) as http:
            if transport == "http":
                link = streamable_http_client(f"{server.url}/mcp", http_client=http)
            else:
                variables = server.variables(agent.token)
                link = StdioServerParameters(command=BINARY, args=["mcp"], env=variables)
            async with Client(link, mode=request.param) as client:
                yield Tools(client)

    return tools_of


@pytest.fixture
async def boss(tools_of, sender):
    async with tools_of(sender) as tools:
        yield tools


@pytest.fixture
async def worker(tools_of, analyst):
    async with tools_of(analyst) as tools:
        yield tools


async def hand_off(boss, **arguments):
    arguments = {"to": "analyst", "goal": "Count the errors", "wait_seconds": 0, **arguments}
    return (await boss.call("hand_off", **arguments))["handoff_id"]


async def take(worker):
    return (await worker.call("take_work", wait_seconds=10))["work_id"]


async def test_the_tools_are_listed_with_their_arguments(boss):
    tools = (await boss.client.list_tools()).tools
    assert all(tool.description for tool in tools)
    assert {tool.name: set(tool.input_schema["properties"]) for tool in tools} == {
        "find_agents": {"capability"},
        "hand_off": {"to", "capability", "goal", "payload", "output_schema", "packet"}
        | {"align", "key", "parent_work_id", "wait_seconds"},
        "wait": {"handoff_id", "wait_seconds"},
        "answer": {"handoff_id", "answer", "question_number"},
        "cancel": {"handoff_id", "note"},
        "take_work": {"wait_seconds", "lease_minutes", "key"},
        "release": {"work_id", "wait_for", "after_seconds"},
        "report": {"work_id", "note", "fraction", "checkpoint"},
        "submit": {"work_id", "output", "status", "summary"},
    }


async def test_two_assistants_delegate_ask_repair_and_finish(boss, worker):
    found = await boss.call("find_agents", capability="log_analysis")
    assert [agent["agent_id"] for agent in found["agents"]] == ["analyst"]
    task = {"payload": {"host": "pay-1"}, "output_schema": COUNT_SCHEMA, "key": "count"}
    id = await hand_off(boss, **task)
    assert await hand_off(boss, **task) == id

    work = await take(worker)
    assert "Count the errors" in worker.last_text and "pay-1" in worker.last_text
    await worker.call("report", work_id=work, note="reading", fraction=0.5, checkpoint={"line": 7})
    status = await boss.call("wait", handoff_id=id, wait_seconds=0)
    assert (status["status"], status["fraction"]) == ("working", 0.5)
    assert status["checkpoint"] == {"line": 7}

    await worker.call("submit", work_id=work, status="needs_input", summary="Which day?")
    asked = await boss.call("wait", handoff_id=id, wait_seconds=10)
    assert (asked["status"], asked["result"]["result"]["question"]) == ("needs_input", "Which day?")
    await boss.call("answer", handoff_id=id, answer="Tuesday")

    work = await take(worker)
    assert "Tuesday" in worker.last_text
    assert "required property" in await worker.refusal("submit", work_id=work, output={"count": 3})
    await worker.call("submit", work_id=work, output={"n": 3})
    assert output_of(await boss.call("wait", handoff_id=id, wait_seconds=10)) == {"n": 3}


async def test_a_packet_and_an_output_as_text_keep_their_numbers(boss, worker):
    exact = {"n": 2**64 + 1}
    sent = packet(payload=exact, return_contract={"output_schema": COUNT_SCHEMA})
    arguments = {"capability": "log_analysis", "packet": json.dumps(sent), "wait_seconds": 0}
    id = (await boss.call("hand_off", **arguments))["handoff_id"]
    work = await take(worker)
    assert str(exact["n"]) in worker.last_text
    await worker.call("submit", work_id=work, output=json.dumps(exact))
    assert output_of(await boss.call("wait", handoff_id=id)) == exact


async def test_a_cancel_stops_the_worker_and_its_child(server, boss, worker):
    clerk = server.agent("clerk")
    id = await hand_off(boss)
    work = await take(worker)
    await hand_off(worker, to="clerk", parent_work_id=work)
    child = await clerk.take()
    assert child.packet["attempt"]["parent_id"] == id
    assert (await boss.call("cancel", handoff_id=id, note="Solved"))["status"] == "canceled"
    assert (await worker.call("report", work_id=work, note="reading"))["stop"]
    assert (await child.report())["stop"]


async def test_a_work_id_is_no_credential(server, boss, worker, sender):
    id = await hand_off(boss)
    work = await take(worker)
    await boss.refusal("submit", work_id=work, output="Mine")
    assert (await server.door.get(f"/v1/handoff/{id}", headers=bearer(work))).status_code == 401
    assert (await sender.status(id))["status"] == "working"


async def test_refusals_name_their_cause(server, boss, sender, analyst):
    assert "nobody" in await boss.refusal("hand_off", to="nobody", goal="Count")
    theirs = await server.agent("other").send(analyst)
    assert "NOT_FOUND" in await boss.refusal("wait", handoff_id=theirs, wait_seconds=0)
    with pytest.raises(MCPError) as caught:
        await boss.client.call_tool("dance", {})
    assert caught.value.code == -32602


@pytest.mark.parametrize("transport", ["stdio"])
async def test_work_is_given_back_when_the_assistant_leaves(tools_of, sender, analyst):
    id = await sender.send(analyst)
    async with tools_of(analyst) as worker:
        await take(worker)
    work = await analyst.take()
    assert (work.id, work.packet["attempt"]["number"]) == (id, 1)


async def ask(worker, question):
    await worker.call("submit", work_id=await take(worker), status="needs_input", summary=question)


async def test_a_repeated_answer_does_not_land_on_the_next_question(boss, worker):
    id = await hand_off(boss)
    await ask(worker, "Delete staging?")
    for _ in range(2):
        await boss.call("answer", handoff_id=id, answer="yes")
    await ask(worker, "Delete production too?")
    assert "question_number" in await boss.refusal("answer", handoff_id=id, answer="yes")
    await boss.call("answer", handoff_id=id, answer="yes", question_number=1)
    assert (await boss.call("wait", handoff_id=id))["status"] == "needs_input"
    meant = await boss.call("answer", handoff_id=id, answer="yes", question_number=2)
    assert meant["status"] == "queued"


async def test_an_equal_task_is_sent_again_only_under_a_new_key(boss, analyst):
    id = await hand_off(boss)
    assert await hand_off(boss) == id and "give a new `key`" in boss.last_text
    assert await hand_off(boss, key="again") != id


@pytest.mark.parametrize(("tool", "more"), [("submit", {"output": "Three"}), ("release", {})])
async def test_a_repeat_of_the_call_that_ended_a_lease_gets_its_reply(boss, worker, tool, more):
    await hand_off(boss)
    work = await take(worker)
    first = await worker.call(tool, work_id=work, **more)
    assert await worker.call(tool, work_id=work, **more) == first
    assert "LEASE_LOST" in await worker.refusal("submit", work_id=work, output="Four")


async def test_a_repeated_cancel_gets_its_reply(boss, analyst):
    id = await hand_off(boss)
    assert await boss.call("cancel", handoff_id=id) == await boss.call("cancel", handoff_id=id)


async def test_a_repeated_take_with_a_key_gives_the_same_work(boss, worker):
    ids = [await hand_off(boss, key=key) for key in "ab"]
    taken = [(await worker.call("take_work", key="first"))["handoff_id"] for _ in range(2)]
    assert taken == [ids[0]] * 2


async def test_arguments_are_taken_as_models_write_them(boss, analyst):
    unset = dict.fromkeys(["capability", "key", "packet", "output_schema", "parent_work_id"], "")
    assert await hand_off(boss, **unset, wait_seconds="0", align="False") == await hand_off(boss)


async def test_an_error_names_its_argument(boss):
    assert "wait_seconds: " in await boss.refusal("wait", handoff_id="x", wait_seconds="soon")


async def test_hints_say_which_tools_change_or_end_anything(boss):
    hints = {tool.name: tool.annotations for tool in (await boss.client.list_tools()).tools}
    assert {name for name, it in hints.items() if it.read_only_hint} == {"find_agents", "wait"}
    assert {name for name, it in hints.items() if not it.idempotent_hint} == {"take_work", "report"}
    destructive = {name for name, it in hints.items() if it.destructive_hint}
    assert destructive == {"hand_off", "answer", "cancel"}


async def test_a_handoff_joins_the_trace_of_its_call(server, boss, analyst):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    meta = {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
    arguments = {"to": "analyst", "goal": "Count", "wait_seconds": 0}
    result = await boss.client.call_tool("hand_off", arguments, meta=meta)
    id = json.loads(result.content[0].text)["handoff_id"]
    assert json.loads(server.run("status", id, "--json"))["handoff"]["trace"]["traceId"] == trace_id
