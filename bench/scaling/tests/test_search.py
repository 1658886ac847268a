import asyncio
import os
from pathlib import Path

import pytest

from scaling import search
from scaling.plan import Plan
from scaling.report import Finding, Goal

pytestmark = pytest.mark.skipif("BATON_BIN" not in os.environ, reason="BATON_BIN names no server")


def run_small() -> list[Finding]:
    return asyncio.run(search.run(Plan(Path(os.environ["BATON_BIN"]).absolute(), 0.001), "sqlite"))


def test_each_search_is_timed_at_both_sizes() -> None:
    judged = [finding for finding in run_small() if finding.goal == Goal("at most", 2)]
    assert [finding.measure.partition(", ")[2] for finding in judged] == [
        f"{rows} rows against {rows}" for rows in (1, 1, 100, 1, 1, 0)
    ]


def test_other_handoffs_end_the_measure(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(search, "_goal", lambda _: "Refund order 10000000")
    with pytest.raises(RuntimeError, match="other handoffs"):
        run_small()
