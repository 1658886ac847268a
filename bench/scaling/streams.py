"""The lag from a token's making to its arrival, with many holders writing at once."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from baton import v1

from peers import usage
from peers.model import figure
from peers.process import PATIENCE

from . import servers, wire
from .client import Client, connected, many, to_agent
from .plan import Plan
from .report import Finding, Goal, say, show

_HOLDERS, _SECONDS, _TOKENS_A_SECOND = 200, 10, 50
_GATHERING = 0.1
# More than a stream ever gets, so that a reader need not grant any.
_WINDOW_BYTES = 1 << 24


@dataclass
class Text:
    """One holder's tokens, each of which is its own number, and when they reached the reader."""

    method: str
    count: int
    start: float = 0
    arrivals: list[tuple[float, str]] = field(default_factory=list)

    def made_at(self, number: int) -> float:
        """By a timetable, so that a slow server or a late writer cannot put the making off."""
        return self.start + number / _TOKENS_A_SECOND

    def tokens(self) -> list[tuple[float, int]]:
        return [(at, int(token)) for at, piece in self.arrivals for token in piece.split()]

    def lags_ms(self) -> list[float]:
        return [(at - self.made_at(number)) * 1000 for at, number in self.tokens()]

    @property
    def is_whole(self) -> bool:
        return [number for _, number in self.tokens()] == list(range(self.count))


@dataclass(frozen=True)
class Result:
    texts: Sequence[Text]
    server_cores: float
    own_cores: float

    def lag_ms(self, share: float, method: str = "") -> float:
        texts = [text for text in self.texts if method in ("", text.method)]
        lags = sorted(lag for text in texts for lag in text.lags_ms())
        return lags[math.ceil(share * len(lags)) - 1] if lags else math.inf

    def findings(self) -> list[Finding]:
        broken = sum(not text.is_whole for text in self.texts)
        methods = sorted({text.method for text in self.texts})
        return [
            Finding("p99 lag in ms", self.lag_ms(0.99), goal=Goal("under", 250)),
            *(Finding(f"p99 lag in ms, by {each}", self.lag_ms(0.99, each)) for each in methods),
            Finding("Median lag in ms", self.lag_ms(0.5)),
            Finding("Longest lag in ms", self.lag_ms(1)),
            Finding("Texts with a token lost, repeated or moved", broken, goal=Goal("at most", 0)),
        ]


@dataclass(frozen=True)
class _Run:
    held: v1.Delivery
    # If there is one, the reader follows its tree.
    parent: v1.Delivery | None
    text: Text


async def measure(plan: Plan, database: str) -> bool:
    result = await run(plan, database)
    reports = sum(len(text.arrivals) for text in result.texts)
    say(
        f"{len(result.texts)} holders each made {result.texts[0].count} tokens, "
        f"{_TOKENS_A_SECOND} a second, which arrived in {reports:,} pieces in all. The lag "
        f"includes up to {_GATHERING * 1000:g} ms of gathering. The server used "
        f"{figure(result.server_cores)} cores, not counting a database's own processes, and the "
        f"holders and readers {figure(result.own_cores)}."
    )
    show(findings := result.findings())
    return all(finding.is_met for finding in findings)


async def run(plan: Plan, database: str) -> Result:
    holders = max(2, plan.count(_HOLDERS))
    tokens = round(plan.seconds(_SECONDS) * _TOKENS_A_SECOND)
    async with servers.STARTS[database](plan) as server, connected(server) as client:
        sender, writer = await client.add("sender"), await client.add("writer")

        async def prepare(number: int) -> _Run:
            top = await client.hold(sender, writer, to_agent("writer"))
            if number % 2:
                return _Run(top, None, Text("StreamProgress", tokens))
            child = await client.hold(top.lease.token, writer, to_agent("writer"))
            return _Run(child, top, Text("StreamTree", tokens))

        return await _stream_all(client, sender, await many(holders, prepare))


async def _stream_all(client: Client, sender: str, runs: Sequence[_Run]) -> Result:
    pid, port = client.server.pid, int(client.server.address.rpartition(":")[2])
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
        for run in runs:
            is_open = asyncio.Event()
            group.create_task(_read(port, sender, run, is_open))
            await is_open.wait()

        start, server_cpu, own_cpu = time.monotonic(), usage.cpu_seconds(pid), time.process_time()
        async with asyncio.TaskGroup() as writers:
            for number, run in enumerate(runs):
                # Time to connect, and then apart, as holders that know nothing of each other are.
                run.text.start = start + _GATHERING * (5 + number / len(runs))
                writers.create_task(_write(port, run))
        seconds = time.monotonic() - runs[0].text.start
        server_cores = (usage.cpu_seconds(pid) - server_cpu) / seconds
        own_cores = (time.process_time() - own_cpu) / seconds

        # This ends the readers' streams, after all that was written.
        for run in runs:
            for held in filter(None, (run.held, run.parent)):
                await client.finish(held)
    return Result([run.text for run in runs], server_cores, own_cores)


async def _write(port: int, run: _Run) -> None:
    """Gathers from the first token that waits, with one report under way at a time."""
    text, sent = run.text, 0
    # Bare HTTP/2, since at this rate grpcio would take the processor from the server.
    async with wire.http2(port) as connection:
        while sent < text.count:
            await asyncio.sleep(max(0, text.made_at(sent) - time.monotonic()) + _GATHERING)
            made = min(text.count, int((time.monotonic() - text.start) * _TOKENS_A_SECOND) + 1)
            piece = "".join(f"{number} " for number in range(sent, made))
            report = v1.ReportProgressRequest(text=piece).SerializeToString()
            # A report that is refused is not repeated, and so shows as lost tokens.
            await connection.call("ReportProgress", run.held.lease.token, report)
            sent = made


async def _read(port: int, sender: str, run: _Run, is_open: asyncio.Event) -> None:
    top = (run.parent or run.held).handoff.id
    request: v1.StreamTreeRequest | v1.StreamProgressRequest
    parse: Callable[[bytes], v1.StreamTreeResponse | v1.StreamProgressResponse]
    if run.parent:
        request, parse = v1.StreamTreeRequest(handoff_id=top), v1.StreamTreeResponse.FromString
    else:
        request = v1.StreamProgressRequest(handoff_id=top)
        parse = v1.StreamProgressResponse.FromString

    def take(reply: bytes) -> None:
        is_open.set()
        if piece := parse(reply).event.content.text:
            run.text.arrivals.append((time.monotonic(), piece))

    async with wire.http2(port, _WINDOW_BYTES) as connection:
        await connection.ask(run.text.method, sender, request.SerializeToString(), take)
    if not is_open.is_set():
        raise RuntimeError(f"the server refused a reader's {run.text.method}")
