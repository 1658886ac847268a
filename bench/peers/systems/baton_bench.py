"""Baton under `baton bench`, whose Rust clients leave more of the cores to the server."""

from .. import programs, usage
from ..model import Figures, System, Trial
from .baton_server import GUARANTEES, serving


async def round_trips_per_echo_call(trial: Trial) -> float:
    """A trial of its own, so that echo calls do not count towards the server's CPU."""
    async with serving(trial) as server:
        await server.bench(trial.warm_up, "--no-echo")
        return (await server.bench(trial.seconds))["round_trips_per_echo_call"]


async def _measure(trial: Trial) -> Figures:
    async with serving(trial) as server:
        await server.bench(trial.warm_up, "--no-echo")
        cpu = usage.cpu_seconds(server.pid)
        figures = await server.bench(trial.seconds, "--no-echo")
        return Figures(
            per_second=figures["round_trips_per_second"],
            p50_ms=figures["p50_ms"],
            cpu_ms=(usage.cpu_seconds(server.pid) - cpu) / figures["round_trips"] * 1000,
            peak_mib=usage.peak_mib(server.pid),
        )


SYSTEM = System(
    name="Baton, Rust clients",
    program=programs.baton,
    version=programs.version,
    measure=_measure,
    setup="The same server under `baton bench`, whose senders and workers share one process",
    guarantees=GUARANTEES,
)
