"""The rate of the binary under test, against that of another."""

from dataclasses import replace

from . import rates, servers
from .plan import Plan
from .report import Finding, Goal, say, show


async def measure(plan: Plan, database: str) -> bool:
    if plan.against is None:
        raise ValueError("there is no binary to compare with")
    other = replace(plan, program=plan.against)

    async def run(side: Plan) -> rates.Rate:
        async with servers.STARTS[database](side) as server:
            await rates.over(server, side.seconds(1))
            return await rates.over(server, side.seconds(3))

    say(f"Medians of {rates.TURNS} runs of each binary in turn, every run on a new database.")
    ours, theirs = await rates.in_turns(lambda: run(plan), lambda: run(other))
    rate = Finding("Rate", ours.per_second, theirs.per_second, Goal("at least", 1))
    show([rate, Finding("p99 in ms", ours.p99_ms, theirs.p99_ms)])
    return rate.is_met
