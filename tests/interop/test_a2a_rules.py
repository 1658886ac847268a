"""a2a-sdk on each binding: rules of the specification that a good day does not show."""

import pytest
from a2a import types
from a2a.utils.errors import InvalidParamsError

from support.a2a_client import message, state
from support.server import bearer

HOOK = "http://127.0.0.1:9/hook"


@pytest.fixture
def flags():
    return ["--webhook-allow", "127.0.0.1"]


async def asking(caller, analyst):
    task = await caller.start()
    await (await analyst.take()).ask("Which day?")
    return task


async def test_each_artifact_of_a_task_has_its_own_id(caller, analyst):
    task = await caller.start()
    artifacts = [{"id": id, "content": "x"} for id in ["a", "a", "artifact-0", "output", ""]]
    await (await analyst.take()).submit("completed", result={"artifacts": artifacts})
    ids = [artifact.artifact_id for artifact in (await caller.get(task.id)).artifacts]
    assert len(set(ids)) == len(ids) == 6


async def test_an_answer_keeps_its_message_id(caller, analyst):
    task = await asking(caller, analyst)
    await caller.start("Tuesday", task_id=task.id, message_id="mine")
    assert (await caller.get(task.id)).history[-1].message_id == "mine"


async def test_an_answer_with_one_push_configuration_too_many_is_not_taken(caller, analyst):
    task = await asking(caller, analyst)
    for id in range(8):
        config = types.TaskPushNotificationConfig(task_id=task.id, url=HOOK, id=str(id))
        await caller.sdk.create_task_push_notification_config(config)
    ninth = types.TaskPushNotificationConfig(url=HOOK, id="ninth")
    with pytest.raises(InvalidParamsError):
        await caller.send(message("Tuesday", task_id=task.id), task_push_notification_config=ninth)
    assert state(await caller.get(task.id)) == "input_required"


async def test_push_credentials_need_a_scheme(caller):
    task, secret = await caller.start(), types.AuthenticationInfo(credentials="s")
    config = types.TaskPushNotificationConfig(task_id=task.id, url=HOOK, authentication=secret)
    with pytest.raises(InvalidParamsError):
        await caller.sdk.create_task_push_notification_config(config)


@pytest.mark.parametrize("size", [0, -1])
async def test_a_page_size_below_one_is_refused(caller, size):
    with pytest.raises(InvalidParamsError):
        await caller.list(page_size=size)


async def test_an_unknown_method_gets_the_protocols_error(server, sender, analyst):
    reply = await server.door.post(f"{analyst.a2a_url}/nope", headers=bearer(sender.token), json={})
    assert (reply.status_code, reply.json()["error"]["status"]) == (404, "NOT_FOUND")
    assert reply.headers["connection"] == "close"


async def test_a_weak_tag_among_others_matches_the_card(server, analyst):
    tag = (await server.door.get(analyst.card_url)).headers["etag"]
    again = await server.door.get(analyst.card_url, headers={"If-None-Match": f'"x", W/{tag}'})
    assert again.status_code == 304
