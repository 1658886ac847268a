"""`baton gateway` between the Python MCP client and a real MCP server."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

from support.server import BINARY, output_of, packet

FILES_SERVER = Path(__file__).parent / "support/files_server.py"


@pytest.fixture
def calls(tmp_path):
    path = tmp_path / "calls.jsonl"
    path.touch()
    return path


def arrived(calls):
    return [tuple(json.loads(line)) for line in calls.read_text().splitlines()]


@pytest.fixture
def mode():
    return "auto"


@pytest.fixture
def gateway(server, calls, mode):
    def gateway(token, *flags, **options):
        variables = {**server.variables(token), "BATON_DATA": str(calls.parent)}
        if token is None:
            del variables["BATON_TOKEN"]
        arguments = ["gateway", *flags, "--", sys.executable, str(FILES_SERVER), str(calls)]
        link = StdioServerParameters(command=BINARY, args=arguments, env=variables)
        return Client(link, mode=mode, cache=None, **options)

    return gateway


async def work_with(sender, receiver, tools, **rest):
    await sender.send(receiver, packet(task={"permitted_tools": tools}, **rest))
    return await receiver.take()


def worker(tools, calls):
    gateway = [BINARY, "gateway", "--", sys.executable, FILES_SERVER, calls]
    return [sys.executable, FILES_SERVER.with_name("gateway_worker.py"), tools, *gateway]


def approvals(server):
    return json.loads(server.run("approvals", "list", "--json")).get("approvals", [])


async def decide(server, sender, id, decision="approve"):
    await sender.until_event(id, "approval_requested")
    [approval] = approvals(server)
    server.run("approvals", decision, approval["id"])


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def allowed(client, tool, path):
    result = await client.call_tool(tool, {"path": path})
    assert (result.is_error, result.content[0].text) == (False, f"{tool} {path}")


async def denied(client, tool, path):
    result = await client.call_tool(tool, {"path": path})
    assert result.is_error, result.content
    return result.content[0].text.lower()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_forbidden_call_and_one_past_the_budget_never_arrive(
    gateway, calls, sender, analyst
):
    work = await work_with(sender, analyst, ["read", "write"], budget={"max_tool_calls": 2})
    async with gateway(work.lease) as client:
        assert await names(client) == ["read", "write"]
        await allowed(client, "read", 'a "ü"\n')
        assert "delete" in await denied(client, "delete", "b")
        await allowed(client, "write", "c")
        assert "budget" in await denied(client, "read", "d")
    assert arrived(calls) == [("read", 'a "ü"\n'), ("write", "c")]


async def test_calls_at_once_share_the_budget(gateway, calls, sender, analyst):
    work = await work_with(sender, analyst, ["read"], budget={"max_tool_calls": 3})
    async with gateway(work.lease) as client:
        results = await asyncio.gather(*[client.call_tool("read", {"path": "a"}) for _ in range(9)])
    assert sum(not result.is_error for result in results) == len(arrived(calls)) == 3


async def test_the_role_and_disallowed_actions_narrow_the_tools(server, gateway, calls, sender):
    server.run("role", "add", "clerk", "--tool", "read", "--tool", "write")
    clerk = server.agent("clerk", "--role", "clerk")
    policy = {"disallowed_actions": ["write"]}
    work = await work_with(sender, clerk, ["read", "write", "delete"], policy=policy)
    async with gateway(work.lease) as client:
        assert await names(client) == ["read"]
        await denied(client, "write", "a")
        await denied(client, "delete", "a")
    assert arrived(calls) == []


@pytest.mark.parametrize(("decision", "outcome"), [("approve", allowed), ("deny", denied)])
async def test_an_approval_holds_its_call_alone(
    server, gateway, calls, sender, analyst, decision, outcome
):
    policy = {"approval_required": ["delete"]}
    work = await work_with(sender, analyst, ["read", "delete"], policy=policy)
    async with gateway(work.lease) as client:
        held = asyncio.create_task(outcome(client, "delete", "a"))
        await sender.until_event(work.id, "approval_requested")
        await allowed(client, "read", "b")
        assert not held.done() and arrived(calls) == [("read", "b")]
        await decide(server, sender, work.id, decision)
        await held
    assert arrived(calls)[1:] == ([("delete", "a")] if decision == "approve" else [])


async def test_a_call_that_nobody_approves_in_time_is_denied(gateway, calls, sender, analyst):
    work = await work_with(sender, analyst, ["delete"], policy={"approval_required": ["delete"]})
    async with gateway(work.lease, "--hold", "1s") as client:
        assert "approv" in await denied(client, "delete", "a")
    assert arrived(calls) == []


@pytest.mark.parametrize("token", ["none", "the agent's"])
async def test_with_no_lease_it_denies(gateway, calls, sender, analyst, token):
    await work_with(sender, analyst, ["read"])
    async with gateway(None if token == "none" else analyst.token) as client:
        assert await names(client) == []
        assert "lease" in await denied(client, "read", "a")
    assert arrived(calls) == []


async def test_once_the_lease_has_ended_it_denies(gateway, calls, sender, analyst):
    work = await work_with(sender, analyst, ["read"])
    async with gateway(work.lease) as client:
        await allowed(client, "read", "a")
        await sender.post(f"/v1/handoff/{work.id}/cancel")
        await denied(client, "read", "b")
    assert arrived(calls) == [("read", "a")]


async def test_while_baton_is_out_of_reach_it_denies(server, gateway, calls, sender, analyst):
    work = await work_with(sender, analyst, ["read"])
    async with gateway(work.lease, "--patience", "1s") as client:
        await allowed(client, "read", "a")
        server.kill()
        assert "baton" in await denied(client, "read", "b")
        server.start()
        await allowed(client, "read", "c")
    assert arrived(calls) == [("read", "a"), ("read", "c")]


async def test_resources_pass_and_the_server_is_not_given_the_lease(gateway, sender, analyst):
    work = await work_with(sender, analyst, ["read"])
    async with gateway(work.lease) as client:
        [environment] = (await client.read_resource("files://environment")).contents
    variables = json.loads(environment.text)
    assert "PATH" in variables and variables["BATON_TOKEN"] == ""
    assert work.lease not in environment.text


async def test_under_baton_work_it_needs_no_setting(server, calls, sender, analyst):
    id = await sender.send(analyst, packet(task={"permitted_tools": ["read"]}))
    server.run("work", "--once", "--", *worker("read,delete", calls), token=analyst.token)
    assert output_of(await sender.outcome(id)).startswith("read a\nBaton denied this call: delete")
    assert arrived(calls) == [("read", "a")]


async def test_a_call_of_three_legs_takes_one_approval_and_one_of_the_budget(
    server, gateway, calls, sender, analyst
):
    terms = {"policy": {"approval_required": ["move"]}, "budget": {"max_tool_calls": 1}}
    work = await work_with(sender, analyst, ["move"], **terms)
    answers = {"Which folder?": "attic", "Which name in attic?": "ledger"}

    async def answer(_context, question):
        return ElicitResult(action="accept", content={"name": answers.pop(question.message)})

    async with gateway(work.lease, elicitation_callback=answer) as client:
        moving = asyncio.create_task(client.call_tool("move", {"path": "a"}))
        await decide(server, sender, work.id)
        assert (await moving).content[0].text == "move a attic/ledger"
    assert arrived(calls) == [("move", "a attic/ledger")] and approvals(server) == []
    for given in ["attic", "ledger"]:
        assert "input for the call to move" in str(await sender.until_event(work.id, given))


async def test_a_refund_from_before_a_crash_is_not_offered_as_new(server, calls, sender, analyst):
    task, policy = {"permitted_tools": ["refund"]}, {"approval_required": ["refund"]}
    id = await sender.send(analyst, packet(task=task, policy=policy))
    command = [BINARY, "work", "--once", "--lease", "2s", "--", *worker("refund,hang", calls)]
    first = subprocess.Popen(command, env={**os.environ, **server.variables(analyst.token)})
    try:
        await decide(server, sender, id)
        hanging = await sender.until_event(id, "hanging as")
    finally:
        first.kill()
        first.wait()
    with suppress(ProcessLookupError):
        os.kill(int(re.search(r"hanging as (\d+)", str(hanging))[1]), signal.SIGKILL)
    assert arrived(calls) == [("refund", "a")]

    server.run("work", "--once", "--", *worker("refund", calls), token=analyst.token)
    assert "may have been made" in output_of(await sender.outcome(id))
    assert arrived(calls) == [("refund", "a")]
    assert server.run("watch", id).count("approval requested") == 1
