"""Markdown, printed as the results come."""

import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from peers.model import figure
from peers.report import table

_TESTS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Goal:
    relation: Literal["at least", "at most", "under"]
    bound: float


@dataclass(frozen=True)
class Finding:
    """With `against`, the goal is for the ratio. Without it, it is for the value."""

    measure: str
    value: float
    against: float | None = None
    goal: Goal | None = None

    @property
    def judged(self) -> float:
        return self.value if self.against is None else self.value / self.against

    @property
    def is_met(self) -> bool:
        return self.goal is None or bool(_TESTS[self.goal.relation](self.judged, self.goal.bound))

    def cells(self) -> list[str]:
        compared, verdict = ["", ""], ["", ""]
        if self.against is not None:
            compared = [figure(self.against), figure(self.judged)]
        if goal := self.goal:
            verdict = [f"{goal.relation} {goal.bound:g}", "yes" if self.is_met else "**no**"]
        return [self.measure, figure(self.value), *compared, *verdict]


def say(paragraph: str) -> None:
    print(paragraph, end="\n\n", flush=True)


def show(findings: Iterable[Finding]) -> None:
    head = ("Measure", "Figure", "Against", "Ratio", "Target", "Met")
    say(table(head, (finding.cells() for finding in findings)))


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
