"""What is measured, and what comes of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

MANY = 64


@dataclass(frozen=True)
class Trial:
    """One measurement, on a new server whose data goes in `folder`."""

    program: Path
    folder: Path
    senders: int
    seconds: float

    @property
    def warm_up(self) -> float:
        return min(2.0, self.seconds)


@dataclass(frozen=True)
class Figures:
    per_second: float
    p50_ms: float
    cpu_ms: float
    peak_mib: float


@dataclass(frozen=True)
class Guarantees:
    syncs: bool
    gives: str
    lacks: str


@dataclass(frozen=True)
class System:
    name: str
    # Finds the server, and installs or builds it if need be.
    program: Callable[[], Path]
    version: Callable[[Path], str]
    measure: Callable[[Trial], Awaitable[Figures]]
    setup: str
    guarantees: Guarantees


@dataclass(frozen=True)
class Outcome:
    name: str
    version: str
    setup: str
    guarantees: Guarantees
    one: Figures
    many: Figures

    @property
    def label(self) -> str:
        return self.name if self.guarantees.syncs else f"{self.name} (no fsync)"


@dataclass(frozen=True)
class Results:
    seconds: float
    # By the names that --only takes.
    outcomes: dict[str, Outcome]
    round_trips_per_echo_call: float | None


def figure(value: float) -> str:
    """Three significant digits, or all those of a whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
