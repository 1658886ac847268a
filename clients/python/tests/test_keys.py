"""A replay finds its own children and answers, and never those of another send or question."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel
from support import attempts, failure_of, question_of

import baton
from baton import v1


def fail_first(job):
    if job.attempt == 1:
        raise OSError("a passing fault")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"returns": int}),
        ({"returns": int}, {"returns": float}),
        ({}, {"timeout": 60}),
        ({}, {"labels": {"release": "2"}}),
        ({"payload": {"a": 1, "b": 2}}, {"payload": {"b": 2, "a": 1}}),
    ],
)
def test_a_child_is_found_although_this_changed(sender, serve, counter, first, second):
    def parent(_, job):
        number = job.send("counter", goal="Count", **(first if job.attempt == 1 else second))
        fail_first(job)
        return number

    serve(parent)
    assert sender.send("analyst", goal="Delegate", envelope=attempts(2)) == 1


SETS = """
import baton
from pydantic import BaseModel

WORDS = frozenset("abcdefghij")

class Tags(BaseModel):
    tags: set[str]
    groups: list[frozenset[tuple[int, frozenset[str]]]]

@baton.worker
def parent(_, job):
    tags = Tags(tags=WORDS, groups=[{(1, WORDS), (2, WORDS)}])
    payload = [tags, WORDS, dict.fromkeys(WORDS)]
    return [job.send("counter", payload, tools=WORDS), job.ask("More?")]

parent.run()
"""


def test_the_order_of_a_set_plays_no_part(sender, spawn, counter):
    first = spawn("analyst", "-c", SETS, PYTHONHASHSEED="1")
    handoff = sender.start("analyst", goal="Tag", tools=list("abcdefghij"))
    question_of(handoff)
    first.terminate()
    first.wait()
    spawn("analyst", "-c", SETS, PYTHONHASHSEED="2")
    handoff.answer("no")
    assert handoff.result(wait=30) == [1, "no"]


def test_a_result_that_does_not_fit_a_new_schema_is_not_retried(sender, serve, counter):
    class Count(BaseModel):
        n: int

    serve(lambda _, job: [job.send("counter", 0, returns=kind, key="a") for kind in (int, Count)])
    assert "does not fit" in failure_of(sender.start("analyst", goal="Count")).message


def test_a_key_with_another_payload_is_not_retried(sender, serve, counter):
    serve(lambda _, job: [job.send("counter", n, key="a") for n in (1, 2)])
    assert failure_of(sender.start("analyst", goal="Count")).code == "ConflictError"


def instalments(key, read=lambda job: job.restore(int)):
    def pay(_, job):
        for done in range(read(job) or 0, 3):
            job.send("counter", 10, key=key(done))
            job.checkpoint(done + 1)
            if done == 1:
                fail_first(job)

    return pay


@pytest.mark.parametrize(
    "read", [lambda job: job.restore(), lambda job: int(job.delivery.handoff.checkpoint_json or 0)]
)
def test_equal_sends_across_a_checkpoint_ask_for_a_key(sender, serve, counter, read):
    serve(instalments(lambda _: "", read))
    with pytest.raises(baton.FailedError, match="`key`") as failed:
        sender.send("analyst", goal="Pay", envelope=attempts(5))
    assert failed.value.status.attempt == 2


def test_equal_sends_with_keys_are_all_made(sender, serve, counter):
    serve(instalments(str))
    sender.send("analyst", goal="Pay", envelope=attempts(2))
    assert counter == [10, 10, 10]


def test_a_checkpoint_that_was_not_read_changes_no_key(sender, serve, counter):
    def parent(_, job):
        first = job.send("counter", 0)
        job.checkpoint("one")
        job.restore()
        second = job.send("counter", 0)
        fail_first(job)
        return [first, second]

    serve(parent)
    assert sender.send("analyst", goal="Count", envelope=attempts(2)) == [1, 2]


def test_a_send_inside_once_is_counted_apart(sender, serve, counter):
    def parent(_, job):
        numbers = [job.once("a", lambda: job.send("counter", 0)), job.send("counter", 0)]
        fail_first(job)
        return numbers

    serve(parent)
    assert sender.send("analyst", goal="Count", envelope=attempts(2)) == [1, 2]


def test_a_send_from_a_thread_inside_once_is_not_taken_for_a_later_one(sender, serve, counter):
    def parent(_, job):
        with ThreadPoolExecutor() as pool:
            job.once("a", lambda: pool.submit(job.send, "counter", 0).result())
        return job.send("counter", 0)

    serve(parent)
    assert "`key`" in failure_of(sender.start("analyst", goal="Count")).message


def test_a_question_inside_once_is_counted_apart(sender, serve):
    serve(lambda _, job: [job.once("a", lambda: job.ask("Which?")), job.ask("Which?")])
    handoff = sender.start("analyst", goal="Pick")
    for answer in "ab":
        question_of(handoff)
        handoff.answer(answer)
    assert handoff.result() == ["a", "b"]


def test_the_next_step_does_not_get_the_last_ones_answer(sender, serve):
    serve(lambda _, job: job.ask("Go on?"))
    step = v1.Step(routes=[v1.Route(agent="analyst")])
    twice = v1.Envelope(delivery=v1.DeliveryPlan(steps=[step, step]))
    handoff = sender.start("", goal="Ask", envelope=twice)
    for answer in ("yes", "no"):
        question_of(handoff)
        handoff.answer(answer)
    assert handoff.result() == "no"


def confirmations(key):
    def confirm(_, job):
        answers = job.restore() or []
        while len(answers) < 2:
            answers.append(job.ask("Pay?", key=key(len(answers))))
            job.checkpoint(answers)
        return answers

    return confirm


def test_equal_questions_across_a_checkpoint_ask_for_a_key(sender, serve):
    serve(confirmations(lambda _: None))
    handoff = sender.start("analyst", goal="Confirm")
    for answer in ("yes", "no"):
        question_of(handoff)
        handoff.answer(answer)
    assert "`key`" in failure_of(handoff).message


def test_equal_questions_with_keys_get_their_own_answers(sender, serve):
    serve(confirmations(str))
    handoff = sender.start("analyst", goal="Confirm")
    for answer in ("yes", "no"):
        question_of(handoff)
        handoff.answer(answer)
    assert handoff.result() == ["yes", "no"]


def test_a_questions_key_with_other_words_is_an_error(sender, serve):
    serve(lambda _, job: [job.ask(words, key="a") for words in ("Pay 5?", "Pay 500?")])
    handoff = sender.start("analyst", goal="Confirm")
    question_of(handoff)
    handoff.answer("yes")
    assert "other words" in failure_of(handoff).message


@pytest.mark.parametrize("arguments", [("Pay?", 0), ("Pay?", 1), ({"pay": 5},)])
def test_a_question_or_key_that_is_no_string_fails_only_its_handoff(sender, serve, arguments):
    serve(lambda _, job: job.ask(*arguments))
    handoff = sender.start("analyst", goal="Confirm", envelope=attempts(1))
    with pytest.raises(baton.FailedError, match="must be strings"):
        handoff.result(wait=10)


def test_a_substitute_inside_once_keeps_the_failed_child_from_running_again(sender, serve, counter):
    def pay(job):
        try:
            return job.send("bank", 10, envelope=attempts(1))
        except baton.FailedError:
            return job.send("counter", 10)

    calls = []
    serve(lambda amount: calls.append(amount) or 1 / 0, "bank")
    serve(lambda _, job: [job.once("pay", lambda: pay(job)), fail_first(job)])
    sender.send("analyst", goal="Pay", envelope=attempts(2))
    assert (calls, counter) == ([10], [10])
