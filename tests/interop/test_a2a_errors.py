"""a2a-sdk on each binding: the protocol's own errors, which the SDK raises as its own types."""

from uuid import uuid4

import grpc
import pytest
from a2a.client import A2AClientError, ClientConfig, create_client, minimal_agent_card
from a2a.helpers import new_data_part
from a2a.types import GetTaskRequest, SendMessageRequest
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
    VersionNotSupportedError,
)

from support.a2a_client import message, rest_of, state
from support.server import bearer, packet


async def assert_missing(caller, id):
    for call in [
        lambda: caller.get(id),
        lambda: caller.cancel(id),
        lambda: rest_of(caller.subscribe(id)),
        lambda: caller.start("Tuesday", task_id=id),
        lambda: rest_of(caller.stream(message("Tuesday", task_id=id))),
    ]:
        with pytest.raises(TaskNotFoundError):
            await call()


async def test_an_unknown_task_is_not_found(caller):
    await assert_missing(caller, str(uuid4()))
    await assert_missing(caller, "no-such-task")


async def test_a_task_exists_only_for_its_sender_at_its_agent(
    server, connect, caller, sender, analyst
):
    task, other = await caller.start(), server.agent("other")
    for stranger in [await connect(analyst, other.token), await connect(other, sender.token)]:
        await assert_missing(stranger, task.id)
        assert not (await stranger.list()).tasks
    assert state(await caller.get(task.id)) == "submitted"


async def test_the_receiver_cannot_answer_or_cancel_for_the_sender(connect, caller, analyst):
    task = await caller.start()
    await (await analyst.take()).ask("Which day?")
    receiver = await connect(analyst, analyst.token)
    for call in [receiver.start("Tuesday", task_id=task.id), receiver.cancel(task.id)]:
        with pytest.raises(A2AClientError, match=r"403|PERMISSION_DENIED"):
            await call
    assert state(await caller.get(task.id)) == "input_required"


@pytest.mark.parametrize("flags", [["--max-waits", "1"]])
async def test_with_no_room_to_wait_a_send_makes_no_task(caller):
    task = await caller.start()
    subscription = caller.subscribe(task.id)
    await anext(subscription)
    for call in [caller.send(message("Count")), rest_of(caller.stream(message("Count")))]:
        with pytest.raises(A2AClientError, match=r"429|RESOURCE_EXHAUSTED"):
            await call
    assert [each.id for each in (await caller.list()).tasks] == [task.id]


async def test_an_ended_task_takes_no_cancel_message_or_subscription(caller, analyst):
    task = await caller.start()
    await analyst.finish_next("Three")
    with pytest.raises(TaskNotCancelableError):
        await caller.cancel(task.id)
    with pytest.raises(UnsupportedOperationError):
        await caller.start("And Monday?", task_id=task.id)
    with pytest.raises(UnsupportedOperationError):
        await rest_of(caller.subscribe(task.id))


async def test_an_answer_needs_an_open_question_and_the_tasks_context(caller, analyst):
    task = await caller.start()
    work = await analyst.take()
    with pytest.raises(UnsupportedOperationError):
        await caller.start("Tuesday", task_id=task.id)
    await work.ask("Which day?")
    with pytest.raises(InvalidParamsError):
        await caller.start("Tuesday", task_id=task.id, context_id="another")
    assert state(await caller.get(task.id)) == "input_required"


async def test_bad_input_is_invalid_params_and_makes_no_task(caller):
    for bad in [
        message(),
        message("Count", message_id=""),
        message("Count", new_data_part({"order": float(2**53 + 2)})),
        message(new_data_part(packet(no_such_key=1))),
    ]:
        with pytest.raises(InvalidParamsError):
            await caller.send(bad, return_immediately=True)
    for bad in [{"page_size": 101}, {"page_token": "no token"}, {"history_length": -1}]:
        with pytest.raises(InvalidParamsError):
            await caller.list(**bad)
    assert not (await caller.list()).tasks


@pytest.mark.parametrize("token", [None, "wrong"])
async def test_a_call_needs_a_good_token(connect, sender, analyst, token):
    with pytest.raises(A2AClientError, match=r"401|UNAUTHENTICATED"):
        await (await connect(analyst, token)).start()


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["0.3", "1.1", "2.0"])
async def test_another_version_is_not_supported(connect, sender, analyst, version):
    with pytest.raises(VersionNotSupportedError):
        await (await connect(analyst, sender.token, {"A2A-Version": version})).start()


@pytest.mark.parametrize("version", [[], [("a2a-version", "1.1")]])
async def test_a_grpc_call_without_this_version_gets_the_version_error(server, sender, version):
    async with grpc.aio.insecure_channel(server.grpc) as channel:
        metadata = [("authorization", f"Bearer {sender.token}"), *version]
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await A2AServiceStub(channel).GetTask(GetTaskRequest(id="x"), metadata=metadata)
    assert caught.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert b"VERSION_NOT_SUPPORTED" in caught.value.trailing_metadata()["grpc-status-details-bin"]


async def test_the_sdks_client_can_speak_0_3(server, sender, analyst):
    card = minimal_agent_card(analyst.a2a_url, ["JSONRPC"])
    card.supported_interfaces[0].protocol_version = "0.3"
    card.capabilities.streaming = True
    server.door.headers.update(bearer(sender.token))
    client = await create_client(card, ClientConfig(httpx_client=server.door))
    events = client.send_message(SendMessageRequest(message=message("Count")))
    assert (await anext(events)).task.id == (await analyst.take()).id
    await events.aclose()


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("{", -32700),
        ('{"id": 1, "method": "GetTask", "params": {"id": "x"}}', -32600),
        ('{"jsonrpc": "2.0", "id": 1, "method": "Dance"}', -32601),
        ('{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": 1}}', -32602),
    ],
)
async def test_what_no_sdk_would_send_gets_json_rpcs_codes(server, sender, analyst, body, code):
    headers = {**bearer(sender.token), "A2A-Version": "1.0", "Content-Type": "application/json"}
    response = await server.door.post(analyst.a2a_url, content=body, headers=headers)
    assert response.json()["error"]["code"] == code
