"""The model worker against a real model. Its answers vary with the CPU, so only their shape is
checked here. bench/models/run counts the right ones."""

import json

import jsonschema
import pytest

from models import llama, tasks
from models.process import serving
from models.ways import hand_off, worker_flags

KEY = "the-right-key"
TASKS = {task.goal: task for task in tasks.load()}
ORDER = TASKS["The name and order number are extracted"]


@pytest.fixture(scope="module")
def locked_model():
    with llama.served("135M", "--threads", "1", "--api-key", KEY) as served:
        yield served


def assert_fits(handoff, task):
    assert handoff["state"] == "HANDOFF_STATE_COMPLETED", handoff
    jsonschema.validate(json.loads(handoff["result"]["outputJson"]), task.schema)


@pytest.mark.parametrize(
    "goal",
    [
        "The invoice number and total are recorded",
        "Classify the sentiment of the review",
        "It is known whether the build passed",
        "List the fruits that are mentioned",
        "Extract the customer and their address",
    ],
)
def test_a_task_completes_with_a_result_that_fits(baton, model, goal):
    assert_fits(hand_off(baton, TASKS[goal], worker_flags(model)), TASKS[goal])


def test_the_tokens_are_reported(baton, model):
    usage = hand_off(baton, ORDER, worker_flags(model))["spend"]["usage"]
    assert int(usage["inputTokens"]) > 0
    assert int(usage["outputTokens"]) > 0


def test_a_task_completes_without_the_constraint(baton, model):
    assert_fits(hand_off(baton, ORDER, [*worker_flags(model), "--no-constraint"]), ORDER)


def test_a_send_prints_the_answer_of_a_waiting_worker(baton, model):
    baton.output("agent", "add", "extractor")
    connection = ["--addr", baton.address, "--data", baton.folder / "data"]
    worker = [baton.binary, "work", *connection, "--as", "extractor", *worker_flags(model)]
    with serving(worker, "(waiting for work)"):
        output = baton.output(
            *("send", "--as", "supervisor", "--to", "extractor", "--goal", ORDER.goal),
            *("--payload", '"Ana here, about order 118"'),
            *("--schema", baton.schema_file(ORDER), "--output"),
        )
    jsonschema.validate(json.loads(output), ORDER.schema)


def test_the_key_comes_from_the_environment(baton, locked_model):
    assert_fits(hand_off(baton, ORDER, worker_flags(locked_model), BATON_MODEL_KEY=KEY), ORDER)


def test_a_wrong_key_stops_the_worker_without_spending_an_attempt(baton, locked_model):
    agent = baton.new_agent()
    id = baton.send(ORDER, agent)
    work = ["work", "--as", agent, *worker_flags(locked_model)]

    stopped = baton.run(*work, BATON_MODEL_KEY="a-wrong-key")
    assert stopped.returncode == 1, stopped.stderr
    assert "a-wrong-key" not in stopped.stderr
    handoff = baton.handoff(id)
    assert handoff["state"] == "HANDOFF_STATE_QUEUED"
    assert "failures" not in handoff

    baton.run(*work, "--once", BATON_MODEL_KEY=KEY)
    handoff = baton.handoff(id)
    assert_fits(handoff, ORDER)
    assert handoff["attempt"] == 1
