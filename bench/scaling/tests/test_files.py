import asyncio
import os
from pathlib import Path

import pytest

from scaling import files
from scaling.files import Result
from scaling.plan import Plan

needs_server = pytest.mark.skipif("BATON_BIN" not in os.environ, reason="BATON_BIN names no server")


def run_small() -> Result:
    return asyncio.run(files.run(Plan(Path(os.environ["BATON_BIN"]).absolute(), 0.001)))


@pytest.mark.parametrize(
    ("result", "are_met"),
    [
        (Result(30, 10, 149, [1, 249]), [True, True, True]),
        (Result(31, 10, 149, [1, 249]), [False, True, True]),
        (Result(30, 10, 150, [1, 249]), [True, False, True]),
        (Result(30, 10, 149, [1, 250]), [True, True, False]),
    ],
)
def test_each_target_is_judged(result: Result, are_met: list[bool]) -> None:
    assert [finding.is_met for finding in result.findings()] == are_met


@needs_server
def test_a_file_goes_there_and_back_beside_heartbeats() -> None:
    assert run_small().beats_ms


@needs_server
def test_other_bytes_end_the_measure(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(files, "_ADDED", "y")
    with pytest.raises(RuntimeError, match="other bytes"):
        run_small()
