"""What the bridge makes of finished tasks that a2a-sdk would not write."""

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from support.bridge import Bridge
from support.server import COUNT_SCHEMA, output_of, packet
from support.web import serving

PART = {"text": "Three"}
ARTIFACT = {"artifactId": "a1", "parts": [PART]}
STATUS = {"state": "TASK_STATE_COMPLETED"}
MESSAGE = {"messageId": "m1", "role": "ROLE_AGENT", "parts": [{"text": "Done"}]}


def task(**fields):
    return {"id": "t1", "contextId": "c1", "status": STATUS, "artifacts": [ARTIFACT], **fields}


def without(thing, key):
    return {name: value for name, value in thing.items() if name != key}


def with_status(**fields):
    return task(status={**STATUS, **fields})


def with_parts(*parts):
    return task(artifacts=[{**ARTIFACT, "parts": parts}])


def thought(text):
    return {"text": text, "metadata": {"adk_thought": True}}


FLAWED = {
    "a timestamp with no zone": with_status(timestamp="2025-03-01T10:00:00.123456"),
    "a number as the timestamp": with_status(timestamp=1740823200),
    "a list as the task's metadata": task(metadata=["a"]),
    "a string as a part's metadata": with_parts({**PART, "metadata": "a"}),
    "unknown keys": task(
        cost=1,
        status={**STATUS, "cost": 1, "message": {**MESSAGE, "cost": 1}},
        artifacts=[{**ARTIFACT, "cost": 1, "parts": [{**PART, "cost": 1}]}],
    ),
    "an empty part": with_parts({}, PART),
    "an artifact with no parts": task(artifacts=[{"artifactId": "a0", "parts": []}, ARTIFACT]),
    "a status message with no parts": with_status(message={**MESSAGE, "parts": []}),
    "no task id": without(task(), "id"),
    "no context id": without(task(), "contextId"),
    "no artifact id": task(artifacts=[without(ARTIFACT, "artifactId")]),
    "no message id": with_status(message=without(MESSAGE, "messageId")),
    "a number as a message id": task(history=[{**MESSAGE, "messageId": 7}]),
    "an unknown role": with_status(message={**MESSAGE, "role": "assistant"}),
    "a string as the status message": with_status(message="Done"),
    "an object as the history": task(history={}),
}


class Replier:
    task = None

    def app(self, url):
        interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        card = JSONResponse({"name": "counter", "supportedInterfaces": [interface]})
        calls = Route("/", self.reply, methods=["POST"])
        return Starlette(routes=[Route("/.well-known/agent-card.json", card), calls])

    async def reply(self, request):
        call = await request.json()
        if call["method"] != "GetTask":
            reply = {"result": {"task": self.task}}
        elif call["params"]["id"] == self.task.get("id"):
            reply = {"result": self.task}
        else:
            reply = {"error": {"code": -32001, "message": "Task not found"}}
        return JSONResponse({"jsonrpc": "2.0", "id": call["id"], **reply})


@pytest.fixture
async def outcome_of(sender, analyst):
    """How a handoff ends when the remote agent answers with a given task."""
    replier = Replier()

    async def outcome_of(task, **fields):
        replier.task = task
        body = packet(delivery={"retry": {"max_attempts": 1}}, **fields)
        return await sender.outcome(await sender.send(analyst, body))

    async with serving(replier.app) as url:
        bridge = Bridge(url, analyst)
        yield outcome_of
        bridge.kill()


@pytest.mark.parametrize("flaw", FLAWED)
async def test_a_flaw_in_a_field_that_is_not_needed_loses_no_task(outcome_of, flaw):
    done = await outcome_of(FLAWED[flaw])
    assert not done["result"].get("error")
    assert output_of(done) == "Three"


async def test_json_in_a_thought_does_not_compete_with_the_answer(outcome_of):
    reply = with_parts(thought('Perhaps {"n": 10}. No.'), {"text": '{"n": 25}'})
    done = await outcome_of(reply, return_contract={"output_schema": COUNT_SCHEMA})
    assert output_of(done) == {"n": 25}


async def test_json_in_a_thought_does_not_stand_in_for_an_answer(outcome_of):
    reply = with_parts(thought('I could say {"n": 10}.'), {"text": "I cannot see the log."})
    done = await outcome_of(reply, return_contract={"output_schema": COUNT_SCHEMA})
    assert done["status"] == "failed"
