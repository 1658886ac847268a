"""`baton gateway` line by line. Behind it is `cat`, so what arrives there comes back."""

import asyncio
import json
import os
from subprocess import PIPE

import pytest

from support.server import BINARY, packet

PING = '{"jsonrpc":"2.0","id":"last","method":"ping"}'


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
async def lines(server, work):
    variables = {**os.environ, **server.variables(work.lease)}
    process = await asyncio.create_subprocess_exec(
        BINARY, "gateway", "--", "cat", stdin=PIPE, stdout=PIPE, env=variables
    )
    yield Lines(process)
    process.stdin.close()
    assert await process.wait() == 0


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


async def test_a_withdrawn_call_leaves_its_approval_for_one_equal_call(server, lines, work, sender):
    params = '{"name":"write","arguments":{"path":"a"}}'
    lines.send(call(params))
    await sender.until_event(work.id, "approval_requested")
    lines.send('{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}')
    await lines.assert_nothing_else_arrived()
    [approval] = json.loads(server.run("approvals", "list", "--json"))["approvals"]
    server.run("approvals", "approve", approval["id"])

    lines.send(call(params.replace('"a"', '"b"'), id=2), call(params, id=3), call(params, id=4))
    assert await lines.next() == call(params, id=3)
    await lines.assert_nothing_else_arrived()
