"""`baton.testing`, as a user's tests would use it."""

import asyncio
import os
import subprocess
import sys

import pytest
from support import BINARY, documented

import baton
from baton.testing import Server


@pytest.fixture
def private(monkeypatch, no_settings_from_outside):
    monkeypatch.setenv("BATON_BIN", str(BINARY))
    with Server() as server:
        yield server


def test_the_manuals_test_passes_with_the_fixture(tmp_path):
    (tmp_path / "test_refunds.py").write_text(documented("test_refunds.py"))
    variables = {**os.environ, "BATON_BIN": str(BINARY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "baton.testing.plugin"]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)


def test_a_missing_server_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="BATON_BIN"):
        Server()


def test_a_server_that_does_not_start_says_why(monkeypatch):
    monkeypatch.setenv("BATON_BIN", str(BINARY))
    with pytest.raises(RuntimeError, match="--nonsense"):
        Server(["--nonsense"])


def test_the_environments_settings_are_kept_out(monkeypatch):
    monkeypatch.setenv("BATON_BIN", str(BINARY))
    for name in ["BATON_DATABASE", "BATON_NAMESPACE", "BATON_AS", "BATON_CA_CERT"]:
        monkeypatch.setenv(name, "nonsense")
    with Server() as server:
        assert server.run(lambda n: n + 1, 1) == 2


def test_the_output_has_the_annotated_type(private):
    @baton.worker
    def distinct(numbers: list[int]) -> baton.Result[set[int]]:
        return baton.Result(set(numbers))

    assert private.run(distinct, [1, 1]) == {1}


def test_an_async_handler_runs_on_the_tests_loop(private):
    async def test():
        loop = asyncio.get_running_loop()

        async def handler(_):
            return asyncio.get_running_loop() is loop

        assert await private.arun(handler)

    asyncio.run(test())


@pytest.mark.parametrize("script", [4, lambda n: n * n])
def test_a_child_is_scripted(private, script):
    assert private.run(lambda n, job: job.send("square", n), 2, children={"square": script}) == 4


def test_a_child_can_fail(private):
    children = {"bank": baton.TaskError("closed", retryable=False)}
    with pytest.raises(baton.FailedError, match="closed"):
        private.run(lambda n, job: job.send("bank", n), 2, children=children, attempts=1)


def test_answers_are_given_in_order(private):
    assert private.run(lambda _, job: job.ask("A?") + job.ask("B?"), answers=["a", "b"]) == "ab"


def test_a_question_without_an_answer_is_raised(private):
    with pytest.raises(baton.NeedsInputError):
        private.run(lambda _, job: job.ask("A?"))


def pay(euros, job):
    try:
        return job.authorize("pay", {"euros": euros}) or "paid"
    except baton.DeniedError:
        return "denied"


def test_an_approval_can_depend_on_the_arguments(private):
    approvals = {"pay": lambda arguments: arguments["euros"] < 50}
    assert [private.run(pay, n, approvals=approvals) for n in (5, 500)] == ["paid", "denied"]


def test_an_approval_without_a_script_fails_the_test(private):
    with pytest.raises(AssertionError, match="'pay'"):
        private.run(pay, 5, tools=["pay"], needs_approval=["pay"])


@pytest.mark.parametrize("is_async", [False, True])
def test_saved_work_outlives_a_crash(private, is_async):
    charges = []

    def handler(_, job):
        job.once("charge", lambda: charges.append(1))
        return job.attempt

    async def async_handler(_, job):
        await job.once("charge", lambda: charges.append(1))
        return job.attempt

    assert private.run(async_handler if is_async else handler, crash_after="charge") == 2
    assert charges == [1]


def test_a_crash_inside_a_side_effect_saves_nothing(private):
    with pytest.raises(baton.FailedError, match=r"MayHaveRun|may have"):
        private.run(lambda _, job: job.once("charge", private.crash, at_most_once=True))


def test_a_crash_that_never_comes_fails_the_test(private):
    with pytest.raises(AssertionError, match="nothing crashed"):
        private.run(lambda _: 1, crash_after="charge")
