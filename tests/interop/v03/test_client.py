"""The client of a2a-sdk 0.3, which sends no version header."""

import asyncio
import base64
import json
from uuid import uuid4

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError
from a2a.utils import get_data_parts, get_message_text, get_text_parts
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from support.server import COUNT_SCHEMA, bearer, packet
from support.web import serving

State = types.TaskState


def message(*parts, **fields):
    parts = [types.TextPart(text=part) if isinstance(part, str) else part for part in parts]
    return types.Message(message_id=uuid4().hex, role="user", parts=parts, **fields)


def output(task):
    [found] = [artifact for artifact in task.artifacts if artifact.artifact_id == "output"]
    return found.parts


def wanting(schema):
    return types.DataPart(data=packet(return_contract={"output_schema": schema}))


async def rest_of(stream):
    return [event async for event in stream]


class Caller:
    def __init__(self, http, card):
        self.http, self.card = http, card
        self.sdk = self.client(streaming=True)

    def client(self, **settings):
        return ClientFactory(ClientConfig(httpx_client=self.http, **settings)).create(self.card)

    async def send(self, message, **settings):
        [(task, _)] = await rest_of(self.client(streaming=False, **settings).send_message(message))
        return task

    async def start(self, *parts, **fields):
        return await self.send(message(*(parts or ["Count the errors"]), **fields), polling=True)

    async def get(self, id, **fields):
        return await self.sdk.get_task(types.TaskQueryParams(id=id, **fields))

    async def cancel(self, id):
        return await self.sdk.cancel_task(types.TaskIdParams(id=id))

    def resubscribe(self, id):
        return self.sdk.resubscribe(types.TaskIdParams(id=id))

    async def set_push(self, task, **fields):
        config = types.TaskPushNotificationConfig(task_id=task.id, push_notification_config=fields)
        return await self.sdk.set_task_callback(config)

    async def get_push(self, task, id=None):
        params = types.GetTaskPushNotificationConfigParams(
            id=task.id, push_notification_config_id=id
        )
        return (await self.sdk.get_task_callback(params)).push_notification_config

    async def call(self, request, reply_type):
        """For the methods that the SDK has types for, but no call."""
        body = request.model_dump(mode="json", exclude_none=True)
        response = await self.http.post(self.card.url, json=body)
        return reply_type.model_validate(response.json()).result

    async def list_push(self, task):
        request = types.ListTaskPushNotificationConfigRequest(id=1, params={"id": task.id})
        configs = await self.call(request, types.ListTaskPushNotificationConfigSuccessResponse)
        return [config.push_notification_config for config in configs]

    async def delete_push(self, task, id):
        params = {"id": task.id, "pushNotificationConfigId": id}
        request = types.DeleteTaskPushNotificationConfigRequest(id=1, params=params)
        await self.call(request, types.DeleteTaskPushNotificationConfigSuccessResponse)


@pytest.fixture
def flags():
    return ["--webhook-allow", "127.0.0.1"]


@pytest.fixture
async def caller(sender, analyst):
    async with httpx.AsyncClient(headers=bearer(sender.token), timeout=30) as http:
        yield Caller(http, await A2ACardResolver(http, analyst.a2a_url).get_agent_card())


class Inbox:
    def __init__(self):
        self.arrivals = asyncio.Queue()

    async def take(self, request):
        self.arrivals.put_nowait((request.headers, await request.body()))
        return Response()

    async def until(self, state):
        while True:
            headers, body = await asyncio.wait_for(self.arrivals.get(), 20)
            task = types.Task.model_validate_json(body)
            if task.status.state == state:
                return headers, task


@pytest.fixture
async def inbox():
    inbox = Inbox()
    app = Starlette(routes=[Route("/", inbox.take, methods=["POST"])])
    async with serving(lambda _: app) as url:
        inbox.url = f"{url}/"
        yield inbox


async def test_the_card_names_the_url_the_skills_and_the_token(caller, analyst):
    card = caller.card
    assert (card.url, card.preferred_transport) == (analyst.a2a_url, "JSONRPC")
    assert card.protocol_version == "0.3.0"
    assert [skill.id for skill in card.skills] == ["log_analysis"]
    assert card.capabilities.streaming and card.capabilities.push_notifications
    assert card.security == [{"bearer": []}]
    assert card.security_schemes["bearer"].root.scheme.lower() == "bearer"


async def test_the_extended_card_adds_the_input_schema(server, caller, analyst, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text('{"type": "object", "required": ["log_lines"]}')
    server.run("agent", "describe", "--input-schema", schema, token=analyst.token)
    card = await caller.sdk.get_card()
    assert card.url == analyst.a2a_url and "log_lines" in card.model_dump_json()


async def test_a_blocking_send_gives_the_output(caller, analyst):
    task, work = await asyncio.gather(caller.send(message("Count")), analyst.finish_next("Three"))
    assert (task.id, task.status.state) == (work.id, State.completed)
    assert get_text_parts(output(task)) == ["Three"]


async def test_a_task_that_is_not_waited_for_is_read_later(caller, analyst):
    task = await caller.start("Count", context_id="monday")
    assert task.status.state == State.submitted
    await analyst.finish_next("Three")
    done = await caller.get(task.id)
    assert (done.context_id, get_text_parts(output(done))) == ("monday", ["Three"])
    assert (done.history[0].role, get_message_text(done.history[0])) == ("user", "Count")


async def test_a_repeated_message_is_the_same_task(caller):
    once = message("Count")
    first, second = [await caller.send(once, polling=True) for _ in range(2)]
    assert first.id == second.id


async def test_a_stream_carries_notes_chunks_and_the_output_and_one_final_event(caller, analyst):
    stream = caller.sdk.send_message(message("Count"))
    await anext(stream)
    work = await analyst.take()
    await work.report(note="halfway")
    await work.chunk("draft", "Th")
    await work.chunk("draft", "ree", is_last=True)
    await work.finish("Three")
    events = await rest_of(stream)
    task = events[-1][0]
    statuses = [update for _, update in events if update.kind == "status-update"]
    notes = [get_message_text(each.status.message) for each in statuses if each.status.message]
    assert "halfway" in notes
    assert [each.status.state for each in statuses if each.final] == [State.completed]
    texts = {each.artifact_id: "".join(get_text_parts(each.parts)) for each in task.artifacts}
    assert texts == {"draft": "Three", "output": "Three"}


async def test_a_resubscription_follows_a_task_to_its_end(caller, analyst):
    stream = caller.resubscribe((await caller.start()).id)
    await anext(stream)
    await analyst.finish_next("Three")
    task, last = (await rest_of(stream))[-1]
    assert (task.status.state, last.final) == (State.completed, True)
    assert get_text_parts(output(task)) == ["Three"]


async def test_a_resubscription_ends_at_a_question(caller, analyst):
    stream = caller.resubscribe((await caller.start()).id)
    await anext(stream)
    await (await analyst.take()).ask("Which day?")
    task, last = (await asyncio.wait_for(rest_of(stream), 10))[-1]
    assert (task.status.state, last.final) == (State.input_required, True)


async def test_a_resubscription_during_a_question_ends_at_once(caller, analyst):
    task = await caller.start()
    await (await analyst.take()).ask("Which day?")
    task, _ = (await asyncio.wait_for(rest_of(caller.resubscribe(task.id)), 5))[-1]
    assert task.status.state == State.input_required


@pytest.mark.postgres
async def test_a_streamed_question_is_answered_in_a_second_stream(caller, analyst):
    stream = caller.sdk.send_message(message("Count"))
    await anext(stream)
    await (await analyst.take()).ask("Which day?")
    task, last = (await rest_of(stream))[-1]
    assert (task.status.state, last.final) == (State.input_required, True)
    assert get_message_text(task.status.message) == "Which day?"

    answer = message("Tuesday", task_id=task.id, context_id=task.context_id)
    events, work = await asyncio.gather(
        rest_of(caller.sdk.send_message(answer)), analyst.finish_next("Three")
    )
    assert work.answers() == ["Tuesday"]
    assert get_text_parts(output(events[-1][0])) == ["Three"]


async def test_a_task_is_canceled(caller):
    task = await caller.start()
    assert (await caller.cancel(task.id)).status.state == State.canceled


async def test_a_failure_has_its_cause(caller, analyst):
    task = await caller.start()
    await (await analyst.take()).fail("The log is gone", retryable=False)
    status = (await caller.get(task.id)).status
    assert status.state == State.failed and "The log is gone" in get_message_text(status.message)


@pytest.mark.postgres
async def test_text_data_and_file_parts_reach_the_worker_and_the_history(caller, analyst):
    content = types.FileWithBytes(bytes="AAH+/w==", name="scan.pdf", mime_type="application/pdf")
    link = types.FileWithUri(uri="https://example.com/log.txt")
    files = [types.FilePart(file=content), types.FilePart(file=link)]
    task = await caller.start("Count", types.DataPart(data={"day": "Monday"}), *files)
    work = await analyst.take()
    assert (work.packet["task"]["goal"], work.packet["payload"]) == ("Count", {"day": "Monday"})
    assert "scan.pdf" in str(work.packet) and link.uri in str(work.packet)
    parts = [part.root for part in (await caller.get(task.id)).history[0].parts]
    stored, linked = [part.file for part in parts if part.kind == "file"]
    assert (stored.name, stored.mime_type, linked.uri) == ("scan.pdf", "application/pdf", link.uri)
    assert (await caller.http.get(stored.uri)).content == base64.b64decode(content.bytes)


async def test_an_object_comes_as_a_data_part_with_its_keys_untouched(caller, analyst):
    task = await caller.start(wanting(COUNT_SCHEMA))
    await analyst.finish_next('{"n": 3, "role": "ROLE_USER", "kind": null}')
    data = get_data_parts(output(await caller.get(task.id)))
    assert data == [{"n": 3, "role": "ROLE_USER", "kind": None}]


async def test_a_whole_number_in_a_data_part_stays_whole(caller, analyst):
    task = await caller.start(wanting(COUNT_SCHEMA))
    await analyst.finish_next('{"n": 3}')
    [data] = get_data_parts(output(await caller.get(task.id)))
    assert json.dumps(data) == '{"n": 3}'


async def test_json_that_is_no_object_comes_as_text(caller, analyst):
    task = await caller.start(wanting({"type": "array"}))
    await analyst.finish_next("[1,2]")
    assert get_text_parts(output(await caller.get(task.id))) == ["[1,2]"]


async def test_a_results_file_comes_as_bytes(caller, analyst):
    task = await caller.start()
    work = await analyst.take()
    await work.finish_with_files(await work.upload("chart.png", b"\0\1\xfe\xff", "image/png"))
    parts = [part.root for each in (await caller.get(task.id)).artifacts for part in each.parts]
    assert [part.file for part in parts if part.kind == "file"] == [
        types.FileWithBytes(bytes="AAH+/w==", name="chart.png", mime_type="image/png")
    ]


async def code_of(call):
    with pytest.raises(A2AClientJSONRPCError) as caught:
        await call
    return caught.value.error.code


async def test_errors_have_the_protocols_codes(caller, analyst):
    ended = await caller.start()
    await analyst.finish_next("Three")
    assert await code_of(caller.get("no-such-task")) == -32001
    assert await code_of(caller.cancel(ended.id)) == -32002
    assert await code_of(caller.start("And Monday?", task_id=ended.id)) == -32004
    assert await code_of(caller.send(message())) == -32602


async def test_a_refused_resubscription_gives_the_protocols_code(caller):
    assert await code_of(rest_of(caller.resubscribe("no-such-task"))) == -32001


async def test_a_refused_streamed_send_gives_the_protocols_code(caller):
    assert await code_of(rest_of(caller.sdk.send_message(message()))) == -32602


async def test_a_call_needs_a_good_token(caller):
    caller.http.headers.update(bearer("wrong"))
    with pytest.raises(A2AClientHTTPError, match="401"):
        await caller.start()


async def test_push_configurations_are_set_read_listed_and_deleted(caller, inbox):
    task = await caller.start()
    made = await caller.set_push(task, url=inbox.url, authentication={"schemes": ["Bearer"]})
    config = made.push_notification_config
    assert (made.task_id, config.url) == (task.id, inbox.url)
    assert config.authentication.schemes == ["Bearer"]
    assert await caller.get_push(task, config.id) == config
    assert await caller.list_push(task) == [config]
    await caller.delete_push(task, config.id)
    assert await caller.list_push(task) == []


async def test_a_push_configuration_is_read_by_the_tasks_id_alone(caller, inbox):
    task = await caller.start()
    await caller.set_push(task, url=inbox.url)
    assert (await caller.get_push(task)).url == inbox.url


@pytest.mark.postgres
async def test_a_notification_is_a_task(caller, analyst, inbox):
    task = await caller.start()
    authentication = {"schemes": ["Bearer"], "credentials": "for-the-inbox"}
    await caller.set_push(task, url=inbox.url, token="mine", authentication=authentication)
    await analyst.finish_next("Three")
    headers, pushed = await inbox.until(State.completed)
    assert (pushed.id, get_text_parts(output(pushed))) == (task.id, ["Three"])
    assert headers["x-a2a-notification-token"] == "mine"
    assert headers["authorization"] == "Bearer for-the-inbox"
    assert headers["content-type"] == "application/json"


async def test_a_send_may_carry_its_push_configuration(caller, analyst, inbox):
    configs = [types.PushNotificationConfig(url=inbox.url)]
    await caller.send(message("Count"), polling=True, push_notification_configs=configs)
    await (await analyst.take()).ask("Which day?")
    _, pushed = await inbox.until(State.input_required)
    assert get_message_text(pushed.status.message) == "Which day?"
