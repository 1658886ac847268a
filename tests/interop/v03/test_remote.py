"""`baton bridge a2a` in front of a server of a2a-sdk 0.3."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager

import pytest
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import get_data_parts, get_file_parts, get_message_text, new_task

from support.bridge import Bridge, progress
from support.server import COUNT_SCHEMA, output_of, packet
from support.web import serving


class Turn(TaskUpdater):
    def __init__(self, context, queue):
        super().__init__(queue, context.task_id, context.context_id)
        self.message, self.over = context.message, asyncio.Event()

    def saying(self, text):
        return self.new_agent_message([types.TextPart(text=text)])

    async def finish(self, part):
        await self.add_artifact([types.TextPart(text=part) if isinstance(part, str) else part])
        await self.complete()


class RemoteAgent(AgentExecutor):
    """The test plays it, one turn at a time."""

    def __init__(self, streaming):
        self.streaming = streaming
        self.turns, self.cancels = asyncio.Queue(), asyncio.Queue()

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        turn = Turn(context, event_queue)
        await turn.start_work()
        self.turns.put_nowait(turn)
        await turn.over.wait()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
        self.cancels.put_nowait(context.task_id)

    @asynccontextmanager
    async def turn(self):
        turn = await asyncio.wait_for(self.turns.get(), 20)
        try:
            yield turn
        finally:
            turn.over.set()

    def app(self, url):
        self.url = url
        card = types.AgentCard(
            name="translator",
            description="Translates text",
            version="1",
            url=url,
            capabilities={"streaming": self.streaming},
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore())
        return A2AStarletteApplication(card, handler).build()


@pytest.fixture(params=[True, False], ids=["streamed", "polled"])
async def remote(request):
    remote = RemoteAgent(streaming=request.param)
    async with serving(remote.app):
        yield remote


@pytest.fixture(autouse=True)
async def bridge(remote, analyst):
    bridge = Bridge(remote.url, analyst)
    yield bridge
    bridge.kill()


async def test_the_task_goes_out_and_progress_and_the_output_come_back(remote, sender, analyst):
    id = await sender.send(analyst, packet("Translate the greeting", payload={"text": "Hallo"}))
    async with remote.turn() as turn:
        assert "Translate the greeting" in get_message_text(turn.message)
        assert get_data_parts(turn.message.parts) == [{"text": "Hallo"}]
        await progress(turn, sender, id, "opening the dictionary")
        await turn.add_artifact([types.TextPart(text="Good ")], "greeting")
        if remote.streaming:
            await sender.until_event(id, "Good ")
        await turn.add_artifact([types.TextPart(text="day")], "greeting", append=True)
        await turn.complete()
    assert output_of(await sender.outcome(id)) == "Good day"


@pytest.mark.parametrize("remote", [True], indirect=True)
async def test_a_whole_number_in_the_payload_stays_whole(remote, sender, analyst):
    await sender.send(analyst, packet(payload={"order": 118}))
    async with remote.turn() as turn:
        assert json.dumps(get_data_parts(turn.message.parts)) == '[{"order": 118}]'


async def test_a_data_part_is_the_json_output(remote, sender, analyst):
    id = await sender.send(analyst, packet(return_contract={"output_schema": COUNT_SCHEMA}))
    async with remote.turn() as turn:
        await turn.finish(types.DataPart(data={"n": 3}))
    assert output_of(await sender.outcome(id)) == {"n": 3}


async def test_files_go_both_ways_as_bytes(server, remote, sender, tmp_path):
    content, scan = b"\0\1\xfe\xff", tmp_path / "scan.pdf"
    scan.write_bytes(content)
    send = ["send", "--to", "analyst", "--goal", "Translate", "--file", scan]
    id = server.run(*send, token=sender.token)
    async with remote.turn() as turn:
        [file] = get_file_parts(turn.message.parts)
        assert (file.name, base64.b64decode(file.bytes)) == ("scan.pdf", content)
        await turn.finish(types.FilePart(file=file))
    assert (await sender.outcome(id))["status"] == "completed"
    server.run("wait", id, "--save", tmp_path / "saved", token=sender.token)
    assert (tmp_path / "saved/scan.pdf").read_bytes() == content


async def test_a_question_and_its_answer_are_relayed(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as first:
        await first.requires_input(first.saying("Which day?"), final=True)
    asked = await sender.outcome(id)
    assert (asked["status"], asked["result"]["result"]["question"]) == ("needs_input", "Which day?")
    await sender.post(f"/v1/handoff/{id}/input", {"answer": "Tuesday"})
    async with remote.turn() as second:
        assert (second.task_id, get_message_text(second.message)) == (first.task_id, "Tuesday")
        await second.finish("Three")
    assert output_of(await sender.outcome(id)) == "Three"


async def test_a_cancel_is_relayed(remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await progress(turn, sender, id, "halfway")
        await sender.post(f"/v1/handoff/{id}/cancel")
        assert await asyncio.wait_for(remote.cancels.get(), 20) == turn.task_id


@pytest.mark.parametrize("remote", [True], indirect=True)
async def test_a_restarted_bridge_follows_the_same_task(bridge, remote, sender, analyst):
    id = await sender.send(analyst)
    async with remote.turn() as turn:
        await progress(turn, sender, id, "before the kill")
        bridge.kill()
        bridge.start()
        await progress(turn, sender, id, "after the kill")
        await turn.finish("Three")
    assert output_of(await sender.outcome(id)) == "Three"
    assert remote.turns.empty()
