"""Baton's targets, each a ratio within one run, because speeds vary between runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from .model import MANY, Results

BATON, BATON_BENCH, RESTATE = "baton", "baton-bench", "restate"


@dataclass(frozen=True)
class Target:
    measure: str
    ratio: float
    goal: str
    is_met: bool


def targets(results: Results) -> Iterator[Target]:
    """Those for which the run has both sides."""
    outcomes = results.outcomes
    if (ratio := results.round_trips_per_echo_call) is not None:
        measure = f"Round trips per echo call, {MANY} senders, Rust clients"
        yield Target(measure, ratio, "at least 0.12", ratio >= 0.12)

    sides = ((BATON, "Python clients", 0.35), (BATON_BENCH, "Rust clients", 0.25))
    for key, clients, p50_bound in sides:
        if (baton := outcomes.get(key)) and (restate := outcomes.get(RESTATE)):
            ratio = baton.many.cpu_ms / restate.many.cpu_ms
            measure = f"Server CPU per round trip, {MANY} senders, {clients}, to Restate's"
            yield Target(measure, ratio, "at most 1/6", ratio <= 1 / 6)
            ratio = baton.one.p50_ms / restate.one.p50_ms
            measure = f"p50, 1 sender, {clients}, to Restate's"
            yield Target(measure, ratio, f"at most {p50_bound}", ratio <= p50_bound)

    if baton := outcomes.get(BATON):
        for key, peer in outcomes.items():
            if key not in (BATON, BATON_BENCH) and peer.guarantees.syncs:
                ratio = baton.many.per_second / peer.many.per_second
                measure = f"Round trips/s, {MANY} senders, Python clients, to {peer.name}'s"
                yield Target(measure, ratio, "above 1", ratio > 1)
