"""The time of a round trip with a large payload, against one a tenth its size."""

import statistics
import time
from collections.abc import Callable, Mapping

from peers import task
from peers.systems.baton import exchange

from . import servers
from .plan import Plan
from .report import Finding, Goal, say, show

_LARGE, _SMALL = 999_000, 100_000
_RECORD = {"id": 1234, "name": "a line of an order", "tags": ["a", "b"], "price": 12.5}
_SHAPES: Mapping[str, Callable[[int], task.Json]] = {
    "one string": lambda size: {"text": "x" * size},
    "small objects": lambda size: {"text": [_RECORD] * (size // (len(task.encode(_RECORD)) + 1))},
}


async def measure(plan: Plan) -> None:
    times = max(3, plan.count(100))
    say(
        f"Medians of {times} round trips of each size in turn, in ms, with one sender on SQLite. "
        "The clients are Python's, and the worker's decoding of the JSON counts."
    )
    findings = []
    async with servers.on_sqlite(plan) as server, exchange(server, 1) as round_trip:

        async def timed(payload: task.Json) -> float:
            text, began = task.encode(payload), time.monotonic()
            result = await round_trip(text)
            taken = time.monotonic() - began
            if result != task.answer(payload):
                raise RuntimeError(f"a round trip gave the wrong result: {result!r}")
            return taken * 1000

        for name, shape in _SHAPES.items():
            pair = shape(_LARGE), shape(_SMALL)
            _warm_up, *turns = [[await timed(one) for one in pair] for _ in range(times + 1)]
            large, small = map(statistics.median, zip(*turns, strict=True))
            sizes = " against ".join(f"{len(task.encode(one)):,}" for one in pair)
            findings.append(Finding(f"{sizes} bytes, {name}", large, small, Goal("at most", 12)))
    show(findings)
