"""Who gets in at the HTTP port: Host, Origin, namespaces and calls without credentials."""

import subprocess

import pytest

from support.server import BINARY, bearer

HEADERS = {
    "A2A-Version": "1.0",
    "Accept": "application/json, text/event-stream",
    # A refusal leaves the body unread, so the server may close the connection after it.
    "Connection": "close",
}
CALLS = [
    ("GET", "/a2a/analyst/.well-known/agent-card.json", None),
    ("GET", "/a2a/analyst/tasks", None),
    ("POST", "/a2a/analyst", {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}),
    ("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "ping"}),
    ("GET", "/v1/agents/capable?task_type=log_analysis", None),
]


async def statuses(server, headers):
    return [
        (await server.door.request(method, route, json=body, headers=HEADERS | headers)).status_code
        for method, route, body in CALLS
    ]


@pytest.mark.parametrize("flags", [["--anonymous", "sender", "--allow-host", "baton.test"]])
async def test_every_door_checks_host_and_origin(server, sender, analyst):
    for headers in [{}, {"Origin": server.url}, {"Host": "baton.test"}]:
        assert set(await statuses(server, headers)) == {200}, headers
    for headers in [
        {"Host": "elsewhere.test"},
        {"Host": "elsewhere.test", "Origin": "http://elsewhere.test"},
        {"Origin": "https://elsewhere.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ]:
        assert set(await statuses(server, headers)) == {403}, headers


async def test_only_the_card_needs_no_token(server, sender, analyst):
    assert await statuses(server, {}) == [200, 401, 401, 401, 401]
    assert set(await statuses(server, bearer(sender.token))) == {200}


@pytest.mark.parametrize("flags", [["--anonymous", "sender"]])
async def test_a_wrong_token_is_not_anonymous(server, sender, analyst):
    assert set(await statuses(server, bearer("wrong"))) == {401}


def test_anonymous_calls_are_for_loopback_only(tmp_path):
    listen = ["--listen", "127.0.0.1:0", "--http-listen", "0.0.0.0:0"]
    command = [BINARY, "serve", *listen, "--data", tmp_path, "--anonymous", "sender"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert ended.returncode == 1 and "--anonymous is for loopback only" in ended.stderr


async def test_a_card_in_another_namespace_needs_a_token_of_it(server, sender):
    server.run("namespace", "add", "legal")
    clerk = server.agent("clerk", "--namespace", "legal")
    for headers, status in [({}, 404), (bearer(sender.token), 404), (bearer(clerk.token), 200)]:
        assert (await server.door.get(clerk.card_url, headers=headers)).status_code == status
