"""PostgreSQL under steady load, through a long transaction that holds vacuum back."""

import time

from peers import usage
from peers.model import figure
from peers.report import row, table

from . import rates, servers
from .plan import Plan
from .postgres import cluster
from .report import Finding, Goal, say, show

_SAMPLE_SECONDS = 15
_A_MINUTE = 60 // _SAMPLE_SECONDS


async def measure(plan: Plan) -> None:
    async with cluster() as postgres, servers.on_cluster(plan, postgres) as server:
        await rates.over(server, server.trial.warm_up)
        per_second: list[float] = []
        resident: list[float] = []
        start = time.monotonic()

        async def load(minutes: int, transaction: str) -> None:
            for _ in range(minutes * _A_MINUTE):
                rate = await rates.over(server, plan.seconds(_SAMPLE_SECONDS))
                per_second.append(rate.per_second)
                resident.append(usage.resident_mib(server.pid))
                cells = map(figure, (rate.per_second, rate.p99_ms, resident[-1]))
                elapsed = f"{time.monotonic() - start:.0f}"
                print(row((elapsed, *cells, transaction)), flush=True)

        print(table(("Second", "Rate", "p99, ms", "Baton's memory, MiB", "Long transaction"), []))
        await load(3, "")
        async with postgres.long_transaction():
            await load(3, "open")
        await load(4, "")

        say("\nFlat memory is taken to be growth of at most a tenth after the first minute.")
        first, last = per_second[0], per_second[-1]
        show(
            [
                Finding("Lowest rate, against the first", min(per_second), first),
                Finding("Last rate, against the first", last, first, Goal("at least", 0.8)),
                Finding(
                    "Resident MiB at the end, against after a minute",
                    resident[-1],
                    resident[_A_MINUTE - 1],
                    Goal("at most", 1.1),
                ),
                Finding("Peak MiB", usage.peak_mib(server.pid), goal=Goal("under", 150)),
            ]
        )
