"""Packets that PyJWT signs as docs/signing.md shows, through the HTTP and MCP doors."""

import json
import re
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt import PyJWS
from jwt.utils import base64url_encode
from mcp import Client, StdioServerParameters

from support.server import BINARY, bearer, output_of, packet

GUIDE = Path(__file__).parents[2] / "docs/signing.md"
ODD = {"z": [1.0, 1e-07, 1e22, -0.0, 2**70], "a": 'ü/"\\\n\x00\x7f\u2028\U0001f600', "": None}


def sign(unsigned, agent):
    """Runs the guide's own code."""
    [code] = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    signed = dict(unsigned)
    exec(code.replace("supervisor.key", f"{agent.name}.key"), {"packet": signed})
    return signed


def result(id, output):
    body = {"in_reply_to": id, "status": "completed"}
    artifacts = [{"content": output}]
    return {"packet_schema": "handoff-result/v1", **body, "result": {"artifacts": artifacts}}


@pytest.fixture(autouse=True)
def keys(server, sender, analyst, tmp_path, monkeypatch):
    """Baton makes the sender's key, and OpenSSL the analyst's."""
    monkeypatch.chdir(tmp_path)
    server.run("signing-key", "new", "sender.key")
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption())
    Path("analyst.key").write_bytes(pem)
    keys = {
        name: server.run("signing-key", "show", f"{name}.key") for name in ["sender", "analyst"]
    }
    for name, key in keys.items():
        server.run("agent", "set", name, "--public-key", key)
    Path("agents.txt").write_text("".join(f"{name} {key}\n" for name, key in keys.items()))


def audit(server):
    Path("server.json").write_text(server.run("audit", "keys"))
    Path("log.jsonl").write_text(server.run("audit", "export"))
    files = ["log.jsonl", "--keys", "server.json", "--agent-keys", "agents.txt"]
    return server.run("audit", "verify", *files)


class Http:
    """Each call gives the JSON of its reply, refused or not."""

    def __init__(self, server):
        self.server = server

    async def post(self, token, route, body):
        headers = {**bearer(token), "Content-Type": "application/json"}
        text = json.dumps(body, indent=2).replace("\n", "\r\n")
        return (await self.server.door.post(route, headers=headers, content=text)).json()

    async def send(self, agent, body):
        return await self.post(agent.token, "/v1/handoff?to=analyst", body)

    async def submit(self, agent, *bodies):
        work = await agent.take()
        route = f"/v1/handoff/{work.id}/result"
        return [await self.post(work.lease, route, body) for body in bodies]


class Mcp:
    def __init__(self, server):
        self.server = server

    def client(self, agent):
        variables = self.server.variables(agent.token)
        return Client(StdioServerParameters(command=BINARY, args=["mcp"], env=variables))

    async def call(self, client, tool, **arguments):
        return json.loads((await client.call_tool(tool, arguments)).content[0].text)

    async def send(self, agent, body):
        async with self.client(agent) as client:
            text = json.dumps(body, indent=2)
            return await self.call(client, "hand_off", to="analyst", packet=text, wait_seconds=0)

    async def submit(self, agent, *bodies):
        async with self.client(agent) as client:
            work = (await self.call(client, "take_work"))["work_id"]
            texts = [json.dumps(body) for body in bodies]
            return [await self.call(client, "submit", work_id=work, output=it) for it in texts]


@pytest.fixture(params=[Http, Mcp])
def door(request, server):
    return request.param(server)


def is_refused(reply):
    return "BAD_SIGNATURE" in json.dumps(reply).upper()


@pytest.mark.parametrize("contract", [{}, {"output_schema": {"type": "object"}}])
async def test_a_signed_round_trip_verifies_offline(server, door, sender, analyst, contract):
    server.run("namespace", "set", "default", "--require-signatures")
    body = packet(payload=ODD, return_contract=contract)
    id = (await door.send(sender, sign(body, sender)))["handoff_id"]
    await door.submit(analyst, sign(result(id, ODD), analyst))
    assert output_of(await sender.outcome(id)) == ODD
    assert "signed 2 and left 0 unsigned" in audit(server)


async def test_a_changed_packet_and_another_agents_key_are_refused(server, door, sender, analyst):
    assert is_refused(await door.send(sender, {**sign(packet(payload=20), sender), "payload": 90}))
    assert is_refused(await door.send(sender, sign(packet(), analyst)))
    assert "signed 0 and left 0 unsigned" in audit(server)


async def test_a_wrong_result_is_refused_and_the_lease_holds(door, sender, analyst):
    id = (await door.send(sender, sign(packet(), sender)))["handoff_id"]
    good = sign(result(id, "20"), analyst)
    changed = {**result(id, "90"), "signature": good["signature"]}
    wrong = [changed, sign(result(id, "90"), sender), sign(result("another", "90"), analyst)]
    *refusals, _ = await door.submit(analyst, *wrong, good)
    assert all(map(is_refused, refusals)), refusals
    assert output_of(await sender.outcome(id)) == "20"


async def test_with_no_key_registered_the_sender_is_told(server, door, sender):
    server.run("agent", "set", "sender", "--replace")
    reply = await door.send(sender, sign(packet(), sender))
    assert reply["handoff_id"] and "went unchecked" in json.dumps(reply["warnings"])


async def test_a_namespace_can_require_signatures(server, door, sender):
    server.run("namespace", "set", "default", "--require-signatures")
    assert is_refused(await door.send(sender, packet()))


async def test_pyjwt_verifies_what_baton_signs(server):
    Path("packet.json").write_text(json.dumps(packet(payload=ODD)))
    signed = json.loads(server.run("sign", "packet.json", "--signing-key", "sender.key"))
    header, _, signature = signed.pop("signature").split(".")
    payload = json.dumps(signed, separators=(",", ":"), ensure_ascii=False).encode()
    key = serialization.load_pem_private_key(Path("sender.key").read_bytes(), None).public_key()
    token = f"{header}.{base64url_encode(payload).decode()}.{signature}"
    assert json.loads(PyJWS().decode(token, key, ["EdDSA"]))["payload"] == ODD
