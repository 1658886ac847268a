"""A well-behaved agent's calls, and the server's memory, beside each kind of greedy caller."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from peers import usage
from peers.model import figure
from peers.process import PATIENCE
from peers.report import table

from . import bystander, greeds, servers
from .client import connected
from .plan import Plan
from .report import progress, say

_TARGET_MS, _TARGET_MIB = 250, 512
_HEAD = ("Greedy caller", "What it got", "Calls", "Failures", "Slowest in ms", "Peak MiB", "Met")


@dataclass(frozen=True)
class Result:
    kind: str
    outcomes: greeds.Outcomes
    calls: bystander.Calls
    peak_mib: float

    @property
    def is_met(self) -> bool:
        calls = self.calls
        is_served = calls.count > 0 and not calls.failures and calls.slowest_ms <= _TARGET_MS
        return is_served and self.peak_mib < _TARGET_MIB

    def cells(self) -> list[str]:
        return [
            self.kind,
            "; ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.most_common()),
            f"{self.calls.count:,}",
            f"{len(self.calls.failures):,}",
            f"{figure(self.calls.slowest_ms)} ({self.calls.slowest})",
            figure(self.peak_mib),
            "yes" if self.is_met else "**no**",
        ]


async def measure(plan: Plan) -> bool:
    results = [await beside(plan, kind) for kind in greeds.KINDS]
    say(
        "Calls, failures and the slowest call are the well-behaved agent's. The targets are no "
        f"failure, no call over {_TARGET_MS} ms, and a server under {_TARGET_MIB} MiB."
    )
    say(table(_HEAD, (result.cells() for result in results)))
    return all(result.is_met for result in results)


async def beside(plan: Plan, kind: str) -> Result:
    progress(f"Greedy caller: {kind}")
    # A server for each kind, since the peak of memory is never reset.
    async with servers.on_sqlite(plan) as server, connected(server) as client:
        press = await greeds.KINDS[kind](greeds.Caller(plan, client, await client.add(greeds.NAME)))
        async with bystander.watching(client) as calls:
            outcomes = await asyncio.wait_for(press(), PATIENCE)
            # To let go of everything at once is work for the server too.
            await asyncio.sleep(plan.seconds(1))
        peak_mib = usage.peak_mib(server.pid)
    for failure, count in Counter(calls.failures).most_common(5):
        progress(f"Failed {count:,} times: {failure}")
    return Result(kind, outcomes, calls, peak_mib)
