"""The OpenAI Agents SDK's A2A client."""

import asyncio

import httpx2
import pytest
from agents import set_tracing_disabled
from agents.extensions.a2a import A2AClient, A2AError

from support.a2a_client import artifact, state, text
from support.server import bearer

set_tracing_disabled(True)


@pytest.fixture
async def client(sender, analyst):
    async with httpx2.AsyncClient(headers=bearer(sender.token)) as http:
        yield A2AClient(rpc_url=analyst.a2a_url, card_url=analyst.card_url, http_client=http)


async def test_it_finds_the_agent_sends_and_answers_a_question(client, analyst):
    assert [skill.id for skill in (await client.discover()).skills] == ["log_analysis"]
    sending = asyncio.create_task(client.send_message("Count the errors", context_id="outage"))
    await (await analyst.take()).ask("Which day?")
    task = await sending
    assert (state(task), text(task.status.message)) == ("input_required", "Which day?")

    task, work = await asyncio.gather(
        client.continue_task("Tuesday", task_id=task.id), analyst.finish_next("Three")
    )
    assert work.answers() == ["Tuesday"]
    assert (task.context_id, state(task), text(artifact(task))) == ("outage", "completed", "Three")


async def test_it_reads_and_cancels_a_task(client, analyst):
    task = await client.send_message("Count the errors", return_immediately=True)
    work = await analyst.take()
    assert state(await client.refresh_task(task)) == "working"
    assert state(await client.cancel_task(task.id, context_id=task.context_id)) == "canceled"
    assert (await work.report())["stop"]


async def test_it_tells_a_missing_task_from_a_missing_token(client, analyst):
    without_token = A2AClient(rpc_url=analyst.a2a_url, card_url=analyst.card_url)
    for each, reason in [(client, "remote"), (without_token, "authorization")]:
        with pytest.raises(A2AError) as caught:
            await each.get_task("no-such-task")
        assert caught.value.reason == reason
