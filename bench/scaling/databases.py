"""PostgreSQL's rate against SQLite's."""

from . import rates, servers
from .plan import Plan
from .report import Finding, Goal, say, show


async def measure(plan: Plan) -> None:
    say(f"Medians of {rates.TURNS} runs on each in turn, every run on a new database.")
    postgres, sqlite = await rates.in_turns(
        lambda: rates.when_empty(plan, servers.on_postgres),
        lambda: rates.when_empty(plan, servers.on_sqlite),
    )
    name, goal = "PostgreSQL against SQLite", Goal("at least", 0.75)
    show(
        [
            Finding(f"Rate, {name}", postgres.per_second, sqlite.per_second, goal),
            Finding(f"p99 in ms, {name}", postgres.p99_ms, sqlite.p99_ms),
        ]
    )
