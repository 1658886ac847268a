"""a2a-sdk on each binding: push configurations, and what they deliver."""

import asyncio

import pytest
from a2a import types
from a2a.utils.errors import (
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotFoundError,
)
from google.protobuf.json_format import Parse
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from support.a2a_client import artifact, message, state, text
from support.web import serving


class Inbox:
    def __init__(self):
        self.arrivals = asyncio.Queue()

    async def take(self, request):
        self.arrivals.put_nowait((request, await request.body()))
        return Response()

    async def next(self):
        request, body = await asyncio.wait_for(self.arrivals.get(), 20)
        return request, Parse(body, types.StreamResponse()).task


@pytest.fixture
def flags():
    return ["--webhook-allow", "127.0.0.1"]


@pytest.fixture
async def inbox():
    inbox = Inbox()
    app = Starlette(routes=[Route("/{name}", inbox.take, methods=["POST"])])
    async with serving(lambda _: app) as inbox.url:
        yield inbox


async def create(caller, task, url, **fields):
    config = types.TaskPushNotificationConfig(task_id=task.id, url=url, **fields)
    return await caller.sdk.create_task_push_notification_config(config)


async def get(caller, task, id):
    request = types.GetTaskPushNotificationConfigRequest(task_id=task.id, id=id)
    return await caller.sdk.get_task_push_notification_config(request)


async def listed(caller, task):
    request = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
    response = await caller.sdk.list_task_push_notification_configs(request)
    return {config.id: config.url for config in response.configs}


async def delete(caller, task, id):
    request = types.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id=id)
    await caller.sdk.delete_task_push_notification_config(request)


async def test_configurations_are_created_read_listed_and_deleted(caller, analyst, inbox):
    task = await caller.start()
    kept = await create(caller, task, f"{inbox.url}/kept")
    await create(caller, task, f"{inbox.url}/dropped", id="dropped")
    assert kept.id and kept.task_id == task.id
    assert (await get(caller, task, kept.id)).url == f"{inbox.url}/kept"
    assert await listed(caller, task) == {kept.id: kept.url, "dropped": f"{inbox.url}/dropped"}

    for _ in range(2):
        await delete(caller, task, "dropped")
    assert await listed(caller, task) == {kept.id: kept.url}
    with pytest.raises(TaskNotFoundError):
        await get(caller, task, "dropped")

    work = await analyst.take()
    assert (await inbox.next())[0].url.path == "/kept"
    await work.finish("Three")
    assert (await inbox.next())[0].url.path == "/kept"


async def test_the_task_is_pushed_when_work_begins_at_a_question_and_at_the_end(
    caller, analyst, inbox
):
    config = {
        "url": f"{inbox.url}/tasks",
        "token": "for-this-task",
        "authentication": {"scheme": "Bearer", "credentials": "for-this-inbox"},
    }
    task = await caller.send(
        message("Count"), return_immediately=True, task_push_notification_config=config
    )
    work = await analyst.take()
    request, pushed = await inbox.next()
    assert (pushed.id, state(pushed)) == (task.id, "working")
    assert request.headers["X-A2A-Notification-Token"] == "for-this-task"
    assert request.headers["Authorization"] == "Bearer for-this-inbox"
    assert request.headers["webhook-signature"].startswith("v1,")

    await work.ask("Which day?")
    _, pushed = await inbox.next()
    assert (state(pushed), text(pushed.status.message)) == ("input_required", "Which day?")

    await caller.start("Tuesday", task_id=task.id)
    await analyst.finish_next("Three")
    while state(pushed) != "completed":
        _, pushed = await inbox.next()
    assert text(artifact(pushed)) == "Three"


async def test_a_configuration_that_comes_or_moves_late_is_told_the_end(caller, analyst, inbox):
    task = await caller.start()
    await analyst.finish_next("Three")
    for path in ["/first", "/moved"]:
        await create(caller, task, inbox.url + path, id="mine")
        request, pushed = await inbox.next()
        assert (request.url.path, state(pushed)) == (path, "completed")


async def test_a_destination_that_is_not_allowed_is_refused(caller, inbox):
    task = await caller.start()
    with pytest.raises(InvalidParamsError):
        await create(caller, task, inbox.url.replace("127.0.0.1", "localhost"))
    assert await listed(caller, task) == {}


async def test_a_task_takes_eight_configurations(caller, inbox):
    task = await caller.start()
    for number in range(8):
        await create(caller, task, f"{inbox.url}/{number}")
    with pytest.raises(InvalidParamsError):
        await create(caller, task, f"{inbox.url}/8")
    assert len(await listed(caller, task)) == 8


async def test_someone_elses_configurations_do_not_exist(server, connect, caller, analyst, inbox):
    task = await caller.start()
    await create(caller, task, inbox.url, id="mine")
    other = await connect(analyst, server.agent("other").token)
    for call, *arguments in [(create, inbox.url), (get, "mine"), (listed,), (delete, "mine")]:
        with pytest.raises(TaskNotFoundError):
            await call(other, task, *arguments)
    assert list(await listed(caller, task)) == ["mine"]


@pytest.mark.parametrize("flags", [[]])
async def test_with_no_destination_allowed_there_is_no_push(caller, inbox):
    task = await caller.start()
    for call, *arguments in [(create, inbox.url), (get, "any"), (listed,), (delete, "any")]:
        with pytest.raises(PushNotificationNotSupportedError):
            await call(caller, task, *arguments)
