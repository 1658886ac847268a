"""`baton gateway` line by line. Behind it is `cat`, so what arrives there comes back."""

import asyncio
import json
import os
from subprocess import PIPE

import pytest

from support.server import BINARY, packet

PING = '{"jsonrpc":"2.0","id":"last","method":"ping"}'
WRITE = '{"name":"write","arguments":{"path":"a"}}'


def call(params, id=1):
    return f'{{"jsonrpc":"2.0", "id":{id}, "method":"tools/call", "params":{params}}}'


class Lines:
    def __init__(self, process):
        self.process = process

    def send(self, *lines):
        self.process.stdin.writelines(f"{line}\n".encode() for line in lines)

    async def next(self):
        line = await asyncio.wait_for(self.process.stdout.readline(), 20)
        return line.decode().removesuffix("\n")

    async def assert_nothing_else_arrived(self):
        self.send(PING)
        assert await self.next() == PING


@pytest.fixture
async def work(sender, analyst):
    task, policy = {"permitted_tools": ["read", "write"]}, {"approval_required": ["write"]}
    await sender.send(analyst, packet(task=task, policy=policy))
    return await analyst.take()


@pytest.fixture
async def start_gateway(server, work):
    processes = []

    async def start():
        command = [BINARY, "gateway", "--patience", "2s", "--", "cat"]
        variables = {**os.environ, **server.variables(work.lease)}
        starting = asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=variables)
        processes.append(await starting)
        return Lines(processes[-1])

    yield start
    for process in processes:
        process.stdin.close()
        assert await process.wait() == 0


@pytest.fixture
async def lines(start_gateway):
    return await start_gateway()


def approvals(server):
    return json.loads(server.run("approvals", "list", "--json")).get("approvals", [])


def reply(result, id=1):
    """`cat` gives it back, as if the server had written it."""
    return json.dumps({"jsonrpc": "2.0", "id": id, "result": result})


async def denial(lines):
    answer = json.loads(await lines.next())
    assert answer["result"]["isError"]
    return answer["id"], answer["result"]["content"][0]["text"]


async def make_approved_call(server, lines):
    lines.send(call(WRITE))
    await lines.assert_nothing_else_arrived()
    [approval] = approvals(server)
    server.run("approvals", "approve", approval["id"])
    assert await lines.next() == call(WRITE)


async def test_an_allowed_call_is_passed_on_byte_for_byte(lines):
    line = call(r'{"arguments": {"z":1.10, "a":18446744073709551617, "s":"\u00fc"}, "name":"read"}')
    lines.send(line)
    assert await lines.next() == line


async def test_what_could_be_read_in_two_ways_never_arrives(lines):
    forbidden = call('{"name":"delete"}')
    for line, code in [
        ("{", -32700),
        (f"{PING} {forbidden}", -32700),
        (f"[{forbidden}]", -32600),
        (call('{"name":"read","name":"delete"}'), -32600),
        (call('{"name":"read","Name":"delete"}'), -32600),
        (call('{"name":"read","arguments":{"path":"a","path":"b"}}'), -32600),
        (forbidden.replace('"id":1, ', ""), -32600),
    ]:
        lines.send(line)
        assert json.loads(await lines.next())["error"]["code"] == code, line
    await lines.assert_nothing_else_arrived()


async def test_a_call_too_large_to_record_is_denied(lines):
    lines.send(call(json.dumps({"name": "read", "arguments": {"path": "a" * 65536}})))
    result = json.loads(await lines.next())["result"]
    assert result["isError"] and "64 KiB" in result["content"][0]["text"]
    await lines.assert_nothing_else_arrived()


async def test_a_cancel_withdraws_the_request_for_approval(server, lines):
    lines.send(call(WRITE))
    await lines.assert_nothing_else_arrived()
    assert len(approvals(server)) == 1
    lines.send('{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}')
    await lines.assert_nothing_else_arrived()
    assert approvals(server) == []


async def test_a_repeat_of_a_held_call_takes_its_place(server, lines):
    lines.send(call(WRITE), call(WRITE, id=2))
    assert (await denial(lines))[0] == 1
    await lines.assert_nothing_else_arrived()
    [approval] = approvals(server)
    server.run("approvals", "approve", approval["id"])
    assert await lines.next() == call(WRITE, id=2)
    await lines.assert_nothing_else_arrived()
    assert approvals(server) == []


async def test_a_new_gateway_says_that_the_call_may_have_been_made(server, lines, start_gateway):
    await make_approved_call(server, lines)
    anew = await start_gateway()
    anew.send(call(WRITE))
    assert "may have been made" in (await denial(anew))[1]
    assert approvals(server) == []


async def test_an_equal_call_after_an_answer_is_a_new_request(server, lines):
    await make_approved_call(server, lines)
    lines.send(reply({"content": []}))
    await lines.next()
    await make_approved_call(server, lines)


async def test_the_legs_of_a_call_share_its_approval(server, lines, work, sender):
    await make_approved_call(server, lines)
    lines.send(reply({"resultType": "input_required", "requestState": "s"}))
    await lines.next()
    more = {"requestState": "s", "inputResponses": {"sure": {"action": "accept"}}}
    leg = call(json.dumps({**json.loads(WRITE), **more}), id=2)
    lines.send(leg)
    assert await lines.next() == leg
    await sender.until_event(work.id, "input for the call to write")
    assert approvals(server) == []
    lines.send(leg)
    assert "did not ask for" in (await denial(lines))[1]


async def test_a_held_call_sends_progress(lines):
    lines.send(call(json.dumps({**json.loads(WRITE), "_meta": {"progressToken": 7}})))
    told = json.loads(await lines.next())
    assert (told["method"], told["params"]["progressToken"]) == ("notifications/progress", 7)


async def test_a_filtered_list_is_not_for_others_to_cache(lines):
    tools = [{"name": "read"}, {"name": "delete"}]
    lines.send(reply({"tools": tools, "cacheScope": "public", "ttlMs": 60000}))
    listed = json.loads(await lines.next())["result"]
    assert listed == {"tools": tools[:1], "cacheScope": "private", "ttlMs": 0}


async def test_a_list_in_an_outage_is_an_error(server, lines):
    server.kill()
    lines.send(reply({"tools": [{"name": "read"}]}))
    answer = json.loads(await lines.next())
    server.start()
    assert (answer["id"], answer["error"]["code"]) == (1, -32603)


async def test_an_answer_to_a_canceled_call_does_not_make_its_repeat_new(server, lines):
    await make_approved_call(server, lines)
    lines.send('{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}')
    await lines.next()
    lines.send(reply({"content": []}))
    await lines.next()
    lines.send(call(WRITE, id=2))
    assert "may have been made" in (await denial(lines))[1]
