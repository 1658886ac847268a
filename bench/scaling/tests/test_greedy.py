import asyncio
import os
from collections import Counter
from pathlib import Path

import pytest

from scaling import greeds
from scaling.bystander import Calls
from scaling.greedy import Result, beside
from scaling.plan import Plan


@pytest.mark.parametrize(
    ("calls", "peak_mib", "cells"),
    [
        (Calls(5, "send", 250), 511, "5 | 0 | 250 (send) | 511 | yes"),
        (Calls(5, "send", 251), 511, "5 | 0 | 251 (send) | 511 | **no**"),
        (Calls(5, "send", 250), 512, "5 | 0 | 250 (send) | 512 | **no**"),
        (Calls(5, "send", 250, ["send: shed"]), 511, "5 | 1 | 250 (send) | 511 | **no**"),
    ],
)
def test_a_kind_must_meet_every_target(calls, peak_mib, cells):
    result = Result("Kind", Counter(held=1, closed=2000), calls, peak_mib)
    assert " | ".join(result.cells()) == f"Kind | 2,000 closed; 1 held | {cells}"


def test_a_bystander_without_calls_proves_nothing():
    assert not Result("Kind", Counter(), Calls(), 1).is_met


def test_a_failed_call_is_counted_with_its_cause():
    calls = Calls()
    with pytest.raises(RuntimeError), calls.timing("send"):
        raise ConnectionResetError
    assert (calls.count, calls.failures) == (1, ["send: ConnectionResetError()"])


@pytest.mark.skipif("BATON_BIN" not in os.environ, reason="BATON_BIN names no server")
@pytest.mark.parametrize("kind", greeds.KINDS)
def test_each_kind_runs_beside_the_bystander(kind):
    result = asyncio.run(beside(Plan(Path(os.environ["BATON_BIN"]).absolute(), 0.001), kind))
    assert (result.calls.count > 0, result.calls.failures) == (True, [])
    assert result.outcomes or kind == "None"
