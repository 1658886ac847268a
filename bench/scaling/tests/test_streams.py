import asyncio
import os
from pathlib import Path

import pytest

from scaling import streams
from scaling.plan import Plan
from scaling.streams import Result, Text


def is_met(*texts: Text) -> bool:
    return all(finding.is_met for finding in Result(texts, 0, 0).findings())


def test_a_lag_counts_from_each_tokens_own_making() -> None:
    text = Text("StreamTree", 3, start=10, arrivals=[(10.1, "0 1 "), (10.3, "2 ")])
    assert text.lags_ms() == pytest.approx([100, 80, 260])


@pytest.mark.parametrize(
    ("piece", "met"),
    [("0 1 2 ", True), ("0 2 ", False), ("0 1 1 2 ", False), ("0 2 1 ", False), ("", False)],
)
def test_every_token_must_come_once_and_in_order(piece: str, met: bool) -> None:
    assert is_met(Text("StreamTree", 3, arrivals=[(0.1, piece)])) == met


@pytest.mark.parametrize(("late", "met"), [(1, True), (2, False)])
def test_one_token_in_a_hundred_may_be_late(late: int, met: bool) -> None:
    lags = [0.25] * late + [0.249] * (100 - late)
    assert is_met(*(Text("StreamTree", 1, arrivals=[(lag, "0 ")]) for lag in lags)) == met


@pytest.mark.skipif("BATON_BIN" not in os.environ, reason="BATON_BIN names no server")
def test_both_kinds_of_reader_get_the_whole_text() -> None:
    result = asyncio.run(
        streams.run(Plan(Path(os.environ["BATON_BIN"]).absolute(), 0.01), "sqlite")
    )
    wholes = {text.method: text.is_whole for text in result.texts}
    assert wholes == {"StreamProgress": True, "StreamTree": True}
