"""a2a-sdk on each binding: cards, and sending, reading, listing and canceling tasks."""

import asyncio
import json

import grpc
import pytest
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError
from a2a.helpers import get_data_parts, new_data_part
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from google.protobuf.json_format import MessageToJson

from support.a2a_client import artifact, message, state, text
from support.server import COUNT_SCHEMA, packet

COUNTS_SCHEMA = {"type": "object", "required": ["counts"]}


def json_text(value):
    return types.Part(text=json.dumps(value), media_type="application/json")


async def test_the_card_needs_no_token_and_lists_skills_bindings_and_the_extension(server, analyst):
    card = await A2ACardResolver(server.door, analyst.a2a_url).get_agent_card()
    assert card.name == "analyst"
    assert [skill.id for skill in card.skills] == ["log_analysis"]
    assert {
        interface.protocol_binding: (interface.url, interface.tenant, interface.protocol_version)
        for interface in card.supported_interfaces
    } == {
        "JSONRPC": (analyst.a2a_url, "", "1.0"),
        "HTTP+JSON": (analyst.a2a_url, "", "1.0"),
        "GRPC": (server.grpc, "analyst", "1.0"),
    }
    [extension] = card.capabilities.extensions
    assert (extension.uri, extension.required) == ("urn:baton:handoff:v1", False)
    assert card.capabilities.streaming and not card.capabilities.push_notifications
    [scheme] = card.security_schemes.values()
    assert scheme.http_auth_security_scheme.scheme.lower() == "bearer"


async def test_the_extended_card_adds_the_input_schema(server, caller, analyst, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps({"type": "object", "required": ["log_lines"]}))
    server.run("agent", "describe", "--input-schema", schema, token=analyst.token)
    card = await caller.sdk.get_extended_agent_card(types.GetExtendedAgentCardRequest())
    assert card.name == "analyst"
    assert "log_lines" in MessageToJson(card)
    assert "log_lines" not in (await server.door.get(analyst.card_url)).text


async def test_the_extended_card_over_grpc_names_the_host_that_was_called(server, sender, analyst):
    called = server.grpc.replace("127.0.0.1", "localhost")
    metadata = [("authorization", f"Bearer {sender.token}"), ("a2a-version", "1.0")]
    request = types.GetExtendedAgentCardRequest(tenant="analyst")
    async with grpc.aio.insecure_channel(called) as channel:
        card = await A2AServiceStub(channel).GetExtendedAgentCard(request, metadata=metadata)
    urls = {interface.url for interface in card.supported_interfaces}
    assert urls == {called, analyst.a2a_url.replace("127.0.0.1", "localhost")}


@pytest.mark.parametrize("binding", ["GRPC"])
async def test_a_result_of_many_small_values_fits_grpcs_default_limit(caller, analyst):
    output = json.dumps({"counts": [n % 10 for n in range(400_000)]}, separators=(",", ":"))
    task = await caller.start(json_text(packet(return_contract={"output_schema": COUNTS_SCHEMA})))
    await analyst.finish_next(output)
    [part] = artifact(await caller.get(task.id)).parts
    assert part.media_type == "application/json"
    assert json.loads(part.text) == json.loads(output)


async def test_a_send_waits_for_the_output(caller, analyst):
    task, work = await asyncio.gather(
        caller.send(message("Zähle die Fehler")), analyst.finish_next("Drei, 三")
    )
    assert work.packet["task"]["goal"] == "Zähle die Fehler"
    assert task.id == work.id
    assert task.context_id == work.packet["metadata"]["conversation_id"]
    assert (state(task), text(artifact(task))) == ("completed", "Drei, 三")
    assert task.status.HasField("timestamp")
    rest = json.loads(task.metadata["urn:baton:handoff:v1"]["result"])
    assert (rest["status"], rest["metadata"]["receiver_id"]) == ("completed", "analyst")


async def test_get_follows_the_handoff(caller, analyst):
    task = await caller.start()
    assert state(task) == "submitted"
    work = await analyst.take()
    assert state(await caller.get(task.id)) == "working"
    await work.finish("Three")
    task = await caller.get(task.id, history_length=0)
    assert (state(task), text(artifact(task))) == ("completed", "Three")
    assert not task.history


async def test_parts_and_metadata_reach_the_worker(caller, analyst):
    file = types.Part(raw=b"\x00\xff", filename="dump.bin", media_type="application/octet-stream")
    payload = new_data_part({"day": "Tuesday", "lines": 120})
    await caller.start("Count", payload, file, context_id="outage", metadata={"team": "payments"})
    sent = (await analyst.take()).packet
    assert json.dumps(sent["payload"], sort_keys=True) == '{"day": "Tuesday", "lines": 120}'
    assert sent["metadata"]["conversation_id"] == "outage"
    assert sent["metadata"]["extensions"]["a2a"]["metadata"] == {"team": "payments"}
    [files] = sent["state"]["artifacts"]
    [part] = files.get("parts", [files])
    assert (files["id"], part["file"]["name"], part["file"]["size"]) == ("message", "dump.bin", 2)


@pytest.mark.parametrize("as_part", [new_data_part, json_text])
async def test_a_packet_brings_its_contract(caller, analyst, as_part):
    contract = {"output_schema": COUNT_SCHEMA}
    sent = packet(return_contract=contract, budget={"max_tool_calls": 2})
    task = await caller.start(as_part(sent))
    work = await analyst.take()
    assert work.packet["budget"]["max_tool_calls"] == 2
    with pytest.raises(AssertionError, match="422"):
        await work.finish('{"n": "three"}')
    assert state(await caller.get(task.id)) == "working"
    await work.finish("It is {'n': 3}.")
    assert get_data_parts(artifact(await caller.get(task.id)).parts) == [{"n": 3}]


async def test_a_number_that_no_double_holds_travels_as_text(caller, analyst):
    exact = {"n": 2**53 + 1}
    sent = packet(payload=exact, return_contract={"output_schema": COUNT_SCHEMA})
    task = await caller.start(json_text(sent))
    assert (await analyst.finish_next(json.dumps(exact))).packet["payload"] == exact
    [part] = artifact(await caller.get(task.id)).parts
    assert (part.media_type, json.loads(part.text)) == ("application/json", exact)


async def test_a_repeated_message_is_the_same_task(server, connect, caller, analyst):
    first = await caller.start("Count", message_id="m1")
    again = await caller.start("Count", message_id="m1")
    assert (again.id, again.context_id) == (first.id, first.context_id)
    assert (await caller.start("Add", message_id="m1")).id != first.id
    other = await connect(analyst, server.agent("other").token)
    assert (await other.start("Count", message_id="m1")).id != first.id


async def test_the_order_of_keys_does_not_make_a_repeat_new(caller):
    pairs = [(key, {"x": 1, "y": 2, "z": 3}) for key in "abcdef"]
    tasks = [
        await caller.start(new_data_part(each), message_id="m1", metadata=each)
        for each in [dict(pairs), dict(reversed(pairs))]
    ]
    assert tasks[0].id == tasks[1].id


async def test_a_repeated_answer_does_not_answer_the_next_question(caller, analyst):
    task = await caller.start()
    await (await analyst.take()).ask("Which day?")
    await caller.start("Tuesday", task_id=task.id, message_id="a1")
    await (await analyst.take()).ask("Which host?")
    task = await caller.start("Tuesday", task_id=task.id, message_id="a1")
    assert (state(task), text(task.status.message)) == ("input_required", "Which host?")


async def test_a_send_with_a_lease_is_a_child_under_its_policy(server, connect, sender, analyst):
    clerk = server.agent("clerk")
    await sender.send(analyst, packet(task={"permitted_tools": ["read"]}))
    parent = await analyst.take()
    holder = await connect(clerk, parent.lease)
    with pytest.raises(A2AClientError, match=r"403|PERMISSION_DENIED"):
        await holder.start(json_text(packet(task={"permitted_tools": ["delete"]})))
    task, child = await asyncio.gather(holder.send(message("Fetch")), clerk.finish_next("Here"))
    assert child.packet["attempt"]["parent_id"] == parent.id
    assert child.packet["task"]["permitted_tools"] == ["read"]
    assert text(artifact(task)) == "Here"


async def test_questions_and_answers_stay_in_one_task(caller, analyst):
    said = message("Count the errors")
    for question, answer in [("Which day?", "Tuesday"), ("Which host?", "pay-1")]:
        sending = asyncio.create_task(caller.send(said))
        work = await analyst.take()
        await work.ask(question)
        task = await sending
        assert (task.id, state(task)) == (work.id, "input_required")
        assert text(task.status.message) == question
        assert task.status.message.role == types.Role.ROLE_AGENT
        said = message(answer, task_id=task.id)
    done, work = await asyncio.gather(caller.send(said), analyst.finish_next("Three"))
    assert work.answers() == ["Tuesday", "pay-1"]
    assert (done.id, done.context_id, state(done)) == (task.id, task.context_id, "completed")


async def test_a_task_fails_only_when_no_retry_is_left(caller, analyst):
    task = await caller.start()
    await (await analyst.take()).fail("The disk is busy", retryable=True)
    assert state(await caller.get(task.id)) == "working"
    await (await analyst.take()).fail("The log is gone", retryable=False)
    task = await caller.get(task.id)
    assert state(task) == "failed"
    assert "The log is gone" in text(task.status.message)


async def test_a_partial_result_is_failed_with_its_artifacts(caller, analyst):
    task = await caller.start()
    await (await analyst.take()).submit("partial", result={"artifacts": [{"content": "Two"}]})
    task = await caller.get(task.id)
    assert (state(task), text(artifact(task))) == ("failed", "Two")


async def test_a_refusal_by_the_receiver_is_rejected(caller, analyst):
    task = await caller.start()
    await analyst.reject(task.id, "Not my field")
    assert state(await caller.get(task.id)) == "rejected"


async def test_cancel_stops_the_worker(caller, analyst):
    task = await caller.start()
    work = await analyst.take()
    assert state(await caller.cancel(task.id)) == "canceled"
    assert (await work.report())["stop"]


async def test_list_filters_and_pages_with_the_last_updated_first(caller, analyst):
    async def ids(**filters):
        return [task.id for task in (await caller.list(**filters)).tasks]

    a, b, c = [(await caller.start(context_id=context)).id for context in ["x", "x", "y"]]
    assert (await analyst.finish_next("Three")).id == a
    assert await ids() == [a, c, b]
    assert await ids(context_id="x") == [a, b]
    assert await ids(status=types.TaskState.TASK_STATE_SUBMITTED) == [c, b]

    first = await caller.list(page_size=2)
    last = await caller.list(page_size=2, page_token=first.next_page_token)
    assert [task.id for task in [*first.tasks, *last.tasks]] == [a, c, b]
    assert (len(first.tasks), first.total_size, last.next_page_token) == (2, 3, "")
    assert not first.tasks[0].artifacts
    assert text(artifact((await caller.list(include_artifacts=True)).tasks[0])) == "Three"


@pytest.mark.parametrize("flags", [["--anonymous", "sender"]])
async def test_a_call_without_credentials_acts_as_the_anonymous_agent(connect, sender, analyst):
    task = await (await connect(analyst, None)).start()
    assert (await sender.status(task.id))["sender_agent_id"] == "sender"
