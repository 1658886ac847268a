"""The results as Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence

from .model import MANY, Figures, Guarantees, Outcome, Results, figure
from .targets import targets


def markdown(results: Results) -> str:
    outcomes = list(results.outcomes.values())
    sections = [
        "A round trip: a sender hands over 1,024 bytes, a worker returns 250, and the sender "
        f"checks them. {conditions(results)} CPU and memory are the server's alone.",
        "### 1 sender",
        _figures((outcome, outcome.one) for outcome in outcomes),
        f"### {MANY} senders",
        _figures((outcome, outcome.many) for outcome in outcomes),
    ]
    if ratios := [
        (target.measure, figure(target.ratio), target.goal, "yes" if target.is_met else "**no**")
        for target in targets(results)
    ]:
        sections += ["### Baton's targets", table(("Measure", "Ratio", "Target", "Met"), ratios)]
    setups = [(outcome.name, outcome.version, outcome.setup) for outcome in outcomes]
    sections += ["### Setups", table(("System", "Version", "Setup"), setups)]
    sections += ["### Guarantees, as set up here", _guarantees(outcomes)]
    return "\n\n".join(sections)


def conditions(results: Results) -> str:
    cores = len(os.sched_getaffinity(0))
    return (
        f"Each figure is from {results.seconds:g} s on a new server, after a warm-up. Server and "
        f"clients shared {cores} {platform.machine()} {'core' if cores == 1 else 'cores'}."
    )


def _figures(rows: Iterable[tuple[Outcome, Figures]]) -> str:
    return table(
        ("System", "p50, ms", "Round trips/s", "CPU per round trip, ms", "Peak memory, MiB"),
        (
            (outcome.label, *map(figure, (of.p50_ms, of.per_second, of.cpu_ms, of.peak_mib)))
            for outcome, of in rows
        ),
    )


def _guarantees(outcomes: Iterable[Outcome]) -> str:
    # Baton's two rows are one server.
    names: dict[Guarantees, str] = {}
    for outcome in outcomes:
        names.setdefault(outcome.guarantees, outcome.name)
    return table(
        ("System", "Syncs before it replies", "Gives", "Does not give"),
        ((name, "yes" if of.syncs else "**no**", of.gives, of.lacks) for of, name in names.items()),
    )


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([row(head), "|---" * len(head) + "|", *map(row, rows)])


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
