"""What a round trip stores and writes on SQLite, and the memory that the server takes for it."""

import sqlite3
import statistics
from contextlib import closing

from peers import usage

from . import rates, servers
from .plan import Plan
from .report import Finding, Goal, say, show


async def _once(plan: Plan) -> tuple[float, float, float]:
    async with servers.on_sqlite(plan) as server:
        count = (await server.bench(plan.seconds(10), "--no-echo"))["round_trips"]
        written, peak = usage.written_bytes(server.pid), usage.peak_mib(server.pid)
        # The file's size would leave out what is still in the write-ahead log.
        with closing(sqlite3.connect(server.trial.folder / "data/baton.db")) as database:
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            [stored] = database.execute(sql).fetchone()
        return stored / count / 1000, written / count / 1000, peak


async def measure(plan: Plan) -> None:
    say(f"Medians of {rates.TURNS} runs, each on a new database.")
    runs = [await _once(plan) for _ in range(rates.TURNS)]
    stored, written, peak = (statistics.median(figures) for figures in zip(*runs, strict=True))
    show(
        [
            Finding("kB stored for a round trip", stored, goal=Goal("at most", 3)),
            Finding("kB written for a round trip", written, goal=Goal("at most", 12)),
            Finding("Peak MiB", peak, goal=Goal("under", 120)),
        ]
    )
