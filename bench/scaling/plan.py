"""What is measured, at what size, and where its data goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from peers.programs import ROOT

ENDED = 1_000_000
QUEUED = 100_000


@dataclass(frozen=True)
class Plan:
    program: Path
    scale: float
    # The binary that `throughput` compares with.
    against: Path | None = None

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def seconds(self, full: float) -> float:
        return max(0.1, full * self.scale)


@contextmanager
def scratch() -> Iterator[Path]:
    # Not in /tmp, which may be memory, where a sync costs nothing.
    home = ROOT / "target" / "scale"
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home) as folder:
        yield Path(folder)
