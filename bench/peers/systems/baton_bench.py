"""Baton under `baton bench`, whose Rust clients leave more of the cores to the server."""

import json

from .. import programs, usage
from ..model import Figures, System, Trial
from .baton_server import GUARANTEES, Server, serving


async def round_trips_per_echo_call(trial: Trial) -> float:
    """A trial of its own, so that echo calls do not count towards the server's CPU."""
    async with serving(trial) as server:
        await _bench(server, trial.warm_up, "--no-echo")
        return (await _bench(server, trial.seconds))["round_trips_per_echo_call"]


async def _measure(trial: Trial) -> Figures:
    async with serving(trial) as server:
        await _bench(server, trial.warm_up, "--no-echo")
        cpu = usage.cpu_seconds(server.pid)
        figures = await _bench(server, trial.seconds, "--no-echo")
        return Figures(
            per_second=figures["round_trips_per_second"],
            p50_ms=figures["p50_ms"],
            cpu_ms=(usage.cpu_seconds(server.pid) - cpu) / figures["round_trips"] * 1000,
            peak_mib=usage.peak_mib(server.pid),
        )


async def _bench(server: Server, seconds: float, *flags: str) -> dict[str, float]:
    load = ("--senders", str(server.trial.senders), "--seconds", str(seconds))
    figures: dict[str, float] = json.loads(await server.command("bench", "--json", *load, *flags))
    return figures


SYSTEM = System(
    name="Baton, Rust clients",
    program=programs.baton,
    version=programs.version,
    measure=_measure,
    setup="The same server under `baton bench`, whose senders and workers share one process",
    guarantees=GUARANTEES,
)
