"""The benchmark's own judgement, which needs no model."""

import jsonschema
import pytest

from models import report, tasks
from models.tasks import Task
from models.ways import BASELINES, PROMPT, WORKER, Outcome

TASK = Task("Count", "one", {"type": "integer"}, 1)
OUTCOMES = {
    "right": Outcome(TASK, True, "1"),
    "wrong": Outcome(TASK, True, "2"),
    "failed": Outcome(TASK, False, "repairs_exhausted"),
}


def test_every_known_answer_fits_its_schema():
    for task in tasks.load():
        jsonschema.validate(task.answer, task.schema)


@pytest.mark.parametrize(
    ("output", "answer", "right"),
    [
        ({"name": "ANA"}, {"name": "Ana"}, True),
        ({"name": "Ana", "age": 3}, {"name": "Ana"}, True),
        ({"total": 3.0}, {"total": 3}, True),
        ({"name": "Ana here"}, {"name": "Ana"}, False),
        ({}, {"name": "Ana"}, False),
        ({"n": "1"}, {"n": 1}, False),
        ({"n": 1}, {"n": True}, False),
        (["a", "b", "c"], ["a", "b"], False),
    ],
)
def test_what_counts_as_right(output, answer, right):
    assert Task("", "", {}, answer).is_answered_by(output) == right


@pytest.mark.parametrize(
    ("baseline", "prompt", "worker", "missed"),
    [
        ("right", "right", "right", []),
        ("failed", "failed", "wrong", []),
        ("failed", "right", "failed", [f"m: {WORKER} completed 0 of 1"]),
        ("right", "wrong", "right", [f"m: {PROMPT} got 0 right, and a bare prompt 1"]),
        ("right", "right", "wrong", [f"m: {WORKER} got 0 right, and a bare prompt 1"]),
    ],
)
def test_the_aims(baseline, prompt, worker, missed):
    ways = {**dict.fromkeys(BASELINES, baseline), PROMPT: prompt, WORKER: worker}
    results = {"m": {way: [OUTCOMES[name]] for way, name in ways.items()}}
    assert list(report.missed_aims(results)) == missed
