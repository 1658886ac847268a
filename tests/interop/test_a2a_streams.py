"""a2a-sdk on each binding: streamed sends and subscriptions."""

import pytest
from a2a.client import A2AClientError

from support.a2a_client import artifact, message, rest_of, state, text, until_note, updates


def chunks(events, id):
    return [(text(each.artifact), each.append, each.last_chunk) for each in updates(events, id)]


async def test_a_stream_carries_progress_chunks_and_the_output(caller, analyst):
    stream = caller.stream(message("Write the report"))
    task = (await anext(stream)).task
    assert state(task) == "submitted"
    work = await analyst.take()
    await work.report(note="reading")
    update = await until_note(stream, "reading")
    assert (update.task_id, update.context_id) == (work.id, task.context_id)
    assert state(update) == "working"

    await work.chunk("report", "One, ")
    await work.chunk("report", "two, ")
    await work.chunk("report", "three", is_last=True)
    await work.finish("Written")
    events = await rest_of(stream)
    assert chunks(events, "report") == [
        ("One, ", False, False),
        ("two, ", True, False),
        ("three", True, True),
    ]
    assert chunks(events, "output") == [("Written", False, True)]
    assert state(events[-1].status_update) == "completed"
    assert text(artifact(await caller.get(task.id), "report")) == "One, two, three"


async def test_a_retry_shows_no_end_and_replaces_the_chunks(caller, analyst):
    stream = caller.stream(message("Write the report"))
    task = (await anext(stream)).task
    work = await analyst.take()
    await work.chunk("report", "Wrong")
    await work.fail("The disk is busy", retryable=True)
    work = await analyst.take()
    await work.chunk("report", "Right", is_last=True)
    await work.finish("Written")
    events = await rest_of(stream)
    assert chunks(events, "report") == [("Wrong", False, False), ("Right", False, True)]
    *before, last = [state(e.status_update) for e in events if e.HasField("status_update")]
    assert (set(before), last) == ({"working"}, "completed")
    assert text(artifact(await caller.get(task.id), "report")) == "Right"


async def test_streamed_text_arrives_as_updates_of_one_artifact(caller, analyst):
    stream = caller.stream(message("Tell a story"))
    await anext(stream)
    work = await analyst.take()
    await work.report(text="Once ")
    await work.report(text="upon a time")
    await work.report(note="thinking")
    events = []
    async for event in stream:
        if text(event.status_update.status.message) == "thinking":
            break
        events.append(event)
    await work.finish("Told")
    await rest_of(stream)
    assert chunks(events, "text") == [("Once ", False, False), ("upon a time", True, False)]


async def test_text_that_starts_anew_is_not_appended(caller, analyst):
    stream = caller.stream(message("Tell a story"))
    await anext(stream)
    work = await analyst.take()
    await work.report(text="Wrong")
    await work.fail("The disk is busy", retryable=True)
    work = await analyst.take()
    await work.report(text="Right")
    await work.finish("Told")
    events = await rest_of(stream)
    assert chunks(events, "text") == [("Wrong", False, False), ("Right", False, False)]


async def test_a_late_subscriber_gets_the_text_so_far_and_then_the_rest(caller, analyst):
    task = await caller.start("Tell a story")
    work = await analyst.take()
    await work.report(text="Once ")
    await work.report(text="upon ")
    subscription = caller.subscribe(task.id)
    assert text(artifact((await anext(subscription)).task, "text")) == "Once upon "
    await work.report(text="a time")
    await work.finish("Told")
    assert chunks(await rest_of(subscription), "text") == [("a time", True, False)]


async def test_a_question_ends_a_streamed_send_but_not_a_subscription(caller, analyst):
    stream = caller.stream(message("Count the errors"))
    task = (await anext(stream)).task
    subscription = caller.subscribe(task.id)
    assert (await anext(subscription)).task.id == task.id
    await (await analyst.take()).ask("Which day?")
    asked = (await rest_of(stream))[-1].status_update
    assert (state(asked), text(asked.status.message)) == ("input_required", "Which day?")
    assert state(await until_note(subscription, "Which day?")) == "input_required"

    stream = caller.stream(message("Tuesday", task_id=task.id, context_id=task.context_id))
    assert (await anext(stream)).task.id == task.id
    assert (await analyst.finish_next("Three")).answers() == ["Tuesday"]
    for each in [stream, subscription]:
        assert state((await rest_of(each))[-1].status_update) == "completed"


async def test_a_cancel_ends_every_subscription(caller):
    task = await caller.start()
    subscriptions = [caller.subscribe(task.id), caller.subscribe(task.id)]
    for each in subscriptions:
        await anext(each)
    await caller.cancel(task.id)
    for each in subscriptions:
        assert state((await rest_of(each))[-1].status_update) == "canceled"


async def test_a_task_and_its_subscription_carry_on_after_a_kill(
    server, connect, caller, sender, analyst
):
    task = await caller.start("Write the report", message_id="m1")
    subscription = caller.subscribe(task.id)
    await anext(subscription)
    work = await analyst.take()
    await work.chunk("report", "Before, ")
    await work.report(note="halfway")
    await until_note(subscription, "halfway")

    server.kill()
    server.start()
    with pytest.raises(A2AClientError):
        await rest_of(subscription)

    await work.chunk("report", "between, ")
    caller = await connect(analyst, sender.token)
    assert (await caller.start("Write the report", message_id="m1")).id == task.id
    subscription = caller.subscribe(task.id)
    resumed = (await anext(subscription)).task
    assert (state(resumed), text(artifact(resumed, "report"))) == ("working", "Before, between, ")
    await work.chunk("report", "after", is_last=True)
    await work.finish("Written")
    events = await rest_of(subscription)
    assert chunks(events, "report") == [("after", True, True)]
    assert chunks(events, "output") == [("Written", False, True)]
    assert state(events[-1].status_update) == "completed"
    assert (await sender.status(task.id))["attempt"] == 1
