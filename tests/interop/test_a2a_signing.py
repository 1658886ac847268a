"""a2a-sdk on each binding: signed packets."""

import json

import pytest
from a2a.types import Part
from a2a.utils.errors import InvalidParamsError

from support.a2a_client import state
from support.server import packet

EXTENSION = "urn:baton:handoff:v1"


@pytest.fixture
def key(server, tmp_path):
    """The public key of the file that `signed` uses."""
    return server.run("signing-key", "new", tmp_path / "sender.key")


@pytest.fixture
def signed(server, key, tmp_path):
    file = tmp_path / "packet.json"
    file.write_text(json.dumps(packet("Refund order 118")))
    return server.run("sign", file, "--signing-key", tmp_path / "sender.key")


def json_part(text):
    return Part(text=text, media_type="application/json")


async def test_a_signed_packet_is_taken(server, caller, analyst, key, signed):
    server.run("agent", "set", "sender", "--public-key", key)
    server.run("namespace", "set", "default", "--require-signatures")
    task = await caller.start(json_part(signed))
    assert EXTENSION not in task.metadata or "warning" not in task.metadata[EXTENSION]
    assert (await analyst.take()).packet["task"]["goal"] == "Refund order 118"


async def test_a_changed_packet_is_refused(server, caller, key, signed):
    server.run("agent", "set", "sender", "--public-key", key)
    with pytest.raises(InvalidParamsError, match="matches no key"):
        await caller.start(json_part(signed.replace("order 118", "order 119")))
    assert not (await caller.list()).tasks


async def test_with_no_key_registered_the_task_has_a_warning(caller, signed):
    task = await caller.start(json_part(signed))
    assert state(task) == "submitted"
    assert "signature" in task.metadata[EXTENSION]["warning"]
