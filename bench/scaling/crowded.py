"""The rate with a long history and a long queue, against an empty database's."""

from peers.systems.baton_server import Server

from . import fill, rates, servers
from .plan import ENDED, QUEUED, Plan
from .report import Finding, Goal, show
from .servers import Start

# Enough that no queue passes 10,000, where an agent's status stops counting.
_AGENTS = 20


async def compare(plan: Plan, server: Server, per_second: float, empty: Start) -> None:
    ended = await fill.end(server, plan.count(ENDED), per_second)
    agents = await fill.register(server, "absent", _AGENTS)
    # One sender will do: this is a tenth of the default --max-backlog.
    sender = await server.command("agent", "add", "backlogged")
    queued = len(await fill.queue(server, sender, list(agents), plan.count(QUEUED)))
    full, new = await rates.in_turns(
        lambda: rates.warmed(server), lambda: rates.when_empty(plan, empty)
    )
    if (left := await fill.total(server, "queued")) != queued:
        raise RuntimeError(f"{left:,} handoffs are queued, and not {queued:,}")
    name = f"with {ended:,} ended and {queued:,} queued, against empty databases in turn"
    show(
        [
            Finding(f"Rate {name}", full.per_second, new.per_second, Goal("at least", 0.9)),
            Finding("p99 in ms, the same", full.p99_ms, new.p99_ms),
        ]
    )


async def on_postgres(plan: Plan) -> None:
    async with servers.on_postgres(plan) as server:
        await compare(plan, server, (await rates.warmed(server)).per_second, servers.on_postgres)
