"""What one operation costs, and how that compares between two servers."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from peers.model import figure

MOST_GROWTH = 1.5


@dataclass(frozen=True)
class Cost:
    ms: float
    cpu_ms: float


@dataclass(frozen=True)
class Growth:
    """The samples of one operation beside little unrelated work, and beside much."""

    little: Sequence[Cost]
    much: Sequence[Cost]

    @property
    def medians_ms(self) -> tuple[float, float]:
        return (
            statistics.median(cost.ms for cost in self.little),
            statistics.median(cost.ms for cost in self.much),
        )

    @property
    def latency(self) -> float:
        little, much = self.medians_ms
        return much / little

    @property
    def cpu(self) -> float | None:
        little, much = (_steady([c.cpu_ms for c in side]) for side in (self.little, self.much))
        return much / little if little and much else None

    @property
    def is_met(self) -> bool:
        return max(self.latency, self.cpu or 0) <= MOST_GROWTH

    def cell(self) -> str:
        text = f"{self.latency:.2f}" + (f" ({self.cpu:.2f})" if self.cpu else "")
        little, much = map(figure, self.medians_ms)
        return text if self.is_met else f"**{text}, {little} to {much} ms**"


def cpu_seconds(pid: int) -> float:
    # The clock that clock_getcpuclockid gives. /proc counts in ticks, longer than most calls.
    return time.clock_gettime(~pid << 3 | 2)


async def of(pid: int, call: Callable[[], Awaitable[object]]) -> Cost:
    cpu, start = cpu_seconds(pid), time.perf_counter()
    await call()
    seconds = time.perf_counter() - start
    # What the server does just after its reply counts as CPU too.
    await asyncio.sleep(0.002)
    return Cost(seconds * 1000, (cpu_seconds(pid) - cpu) * 1000)


def _steady(values: Sequence[float]) -> float | None:
    """The median, if the middle half of the values spans at most half of it."""
    low, median, high = statistics.quantiles(values, n=4, method="inclusive")
    return median if high - low <= median / 2 else None
