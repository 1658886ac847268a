"""`baton bridge a2a` in front of an a2a-sdk server."""

import asyncio
import json
import os
import subprocess

import pytest
from a2a.helpers import get_data_parts, new_data_part
from a2a.types import Part

from support.a2a_client import raw_files, text
from support.bridge import Bridge, progress
from support.remote_agent import RemoteAgent
from support.server import BINARY, COUNT_SCHEMA, output_of, packet
from support.web import serving

# Too large for an envelope or a result.
LARGE = os.urandom(2_000_000)


@pytest.fixture(params=[("JSONRPC", True), ("HTTP+JSON", True), ("JSONRPC", False)], ids=str)
async def remote(request):
    remote = RemoteAgent(*request.param)
    async with serving(remote.app):
        yield remote
        await remote.handler.aclose()


@pytest.fixture(autouse=True)
async def bridge(remote, analyst):
    bridge = Bridge(remote.url, analyst)
    yield bridge
    bridge.kill()


async def test_the_task_goes_out_and_progress_and_the_output_come_back(remote, sender, analyst):
    id = await sender.send(analyst, packet("Translate the greeting", payload={"text": "Hallo"}))
    async with remote.turn() as turn:
        assert "Translate the greeting" in text(turn.message)
        assert get_data_parts(turn.message.parts) == [{"text": "Hallo"}]
        assert turn.headers["authorization"] == "Bearer for-the-remote"
        await progress(turn, sender, id, "opening the dictionary")
        await turn.add_artifact([Part(text="Good ")], "greeting")
        if remote.streaming:
            await sender.until_event(id, "Good ")
        await turn.add_artifact([Part(text="day")], "greeting", append=True, last_chunk=True)
        await turn.complete()
    assert output_of(await sender.outcome(id)) == "Good day"


async def test_a_question_and_its_answer_are_relayed(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as first:
        await first.requires_input(first.saying("Which day?"))
    asked = await sender.outcome(id)
    assert (asked["status"], asked["result"]["result"]["question"]) == ("needs_input", "Which day?")
    await sender.post(f"/v1/handoff/{id}/input", {"answer": "Tuesday"})
    async with remote.turn() as second:
        assert (second.task_id, text(second.message)) == (first.task_id, "Tuesday")
        await second.finish("Three")
    assert output_of(await sender.outcome(id)) == "Three"


async def test_thoughts_are_no_part_of_the_output(remote, sender, analyst):
    id = await sender.send(analyst)
    thought = Part(text="They want the gate. Keep it short.", metadata={"adk_thought": True})
    async with remote.turn() as turn:
        await turn.add_artifact([thought, Part(text="Gate C4.")])
        await turn.complete()
    assert output_of(await sender.outcome(id)) == "Gate C4."


async def test_a_task_that_needs_authentication_is_followed(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await turn.requires_auth(turn.saying("Sign in first"))
        await sender.until_event(id, "Sign in first")
        await turn.finish("Three")
    done = await sender.outcome(id)
    assert (output_of(done), done["attempt"]) == ("Three", 1)


async def test_a_handoffs_files_go_out_as_raw_parts(server, remote, sender, tmp_path):
    scan, notes = tmp_path / "scan.pdf", tmp_path / "notes.txt"
    scan.write_bytes(LARGE)
    notes.write_bytes(b"Hallo")
    files = ["--file", scan, "--file", notes]
    server.run("send", "--to", "analyst", "--goal", "Translate", *files, token=sender.token)
    async with remote.turn() as turn:
        await turn.finish("Done")
    assert raw_files(turn.message) == [
        ("scan.pdf", "application/pdf", LARGE),
        ("notes.txt", "text/plain", b"Hallo"),
    ]


async def test_a_remote_raw_part_is_a_file_to_save(server, remote, sender, analyst, tmp_path):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await turn.finish(Part(raw=LARGE, filename="scan.pdf", media_type="application/pdf"))
    assert (await sender.outcome(id))["status"] == "completed"
    server.run("wait", id, "--save", tmp_path / "saved", token=sender.token)
    assert (tmp_path / "saved/scan.pdf").read_bytes() == LARGE


async def test_a_file_in_an_answer_goes_out_as_a_raw_part(server, remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as first:
        await first.requires_input(first.saying("Which text?"))
    assert (await sender.outcome(id))["status"] == "needs_input"
    route = "/v1/files?name=notes.txt"
    file = await server.call(sender.token, "POST", route, content=b"Hallo")
    await sender.post(f"/v1/handoff/{id}/input", {"parts": [{"file": file}]})
    async with remote.turn() as second:
        await second.finish("Hello")
    assert raw_files(second.message) == [("notes.txt", "text/plain", b"Hallo")]


async def test_a_cancel_is_relayed(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await progress(turn, sender, id, "halfway")
        await sender.post(f"/v1/handoff/{id}/cancel")
        assert await asyncio.wait_for(remote.cancels.get(), 20) == turn.task_id


async def test_an_output_that_does_not_fit_is_repaired_in_the_same_context(remote, sender, analyst):
    id = await sender.send(analyst, packet(return_contract={"output_schema": COUNT_SCHEMA}))
    async with remote.turn() as first:
        await first.finish('{"count": 3}')
    async with remote.turn() as repair:
        assert repair.context_id == first.context_id and repair.task_id != first.task_id
        assert '"n" is a required property' in text(repair.message)
        await repair.finish(new_data_part({"n": 3}))
    done = await sender.outcome(id)
    assert (output_of(done), done["attempt"]) == ({"n": 3}, 1)


async def test_a_failure_is_retried_and_a_rejection_is_not(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as first:
        await first.failed(first.saying("The disk is busy"))
    async with remote.turn() as second:
        assert second.task_id != first.task_id
        await second.reject(second.saying("Not my field"))
    done = await sender.outcome(id)
    assert (done["status"], done["attempt"]) == ("failed", 2)
    assert "Not my field" in done["result"]["error"]["message"]


@pytest.mark.parametrize("stop", ["kill", "terminate"])
async def test_a_restarted_bridge_follows_the_same_task(bridge, remote, sender, analyst, stop):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await progress(turn, sender, id, "before the stop")
        assert turn.task_id in str((await sender.status(id))["checkpoint"])
        getattr(bridge.process, stop)()
        await asyncio.to_thread(bridge.process.wait)
        bridge.start()
        await progress(turn, sender, id, "after the stop")
        await turn.finish("Three")
    assert output_of(await sender.outcome(id)) == "Three"
    assert remote.turns.empty() and remote.cancels.empty()


async def test_a_task_that_ended_with_no_bridge_is_collected(bridge, remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await progress(turn, sender, id, "before the kill")
        bridge.kill()
        await turn.finish("Three")
    bridge.start()
    assert output_of(await sender.outcome(id)) == "Three"
    assert remote.turns.empty()


async def test_a_cancel_during_a_question_is_relayed(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await turn.requires_input(turn.saying("Which day?"))
    assert (await sender.outcome(id))["status"] == "needs_input"
    await sender.post(f"/v1/handoff/{id}/cancel")
    assert await asyncio.wait_for(remote.cancels.get(), 20) == turn.task_id


async def test_another_agents_checkpoint_leads_to_no_remote_task(server, remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as first:
        await progress(first, sender, id, "halfway")
        checkpoint = json.dumps((await sender.status(id))["checkpoint"])
        await first.finish("For the first sender")
    assert output_of(await sender.outcome(id)) == "For the first sender"

    other, clerk = server.agent("other"), server.agent("clerk")
    id = await other.send(clerk)
    transfer = ["transfer", "--to", "analyst", "--summary", "Yours", "--checkpoint", checkpoint]
    server.run(*transfer, token=(await clerk.take()).lease)
    async with remote.turn() as second:
        assert second.task_id != first.task_id and second.context_id != first.context_id
        await second.finish("For the other")
    assert output_of(await other.outcome(id)) == "For the other"


async def test_the_token_goes_to_no_other_origin(server, remote, analyst):
    async with serving(lambda _: RemoteAgent("JSONRPC", True).app(remote.url)) as url:
        command = [BINARY, "bridge", "a2a", url, "--remote-token", "for-this-origin"]
        variables = server.variables(analyst.token)
        ended = await asyncio.to_thread(
            subprocess.run, command, env=variables, capture_output=True, text=True, timeout=20
        )
    assert ended.returncode == 1 and f"the card leads to {remote.url}" in ended.stderr
