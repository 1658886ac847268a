"""Frees the slots of handlers that do not end with their leases. It lives on the network loop."""

import asyncio

from ._lease import Lease, log
from ._run import Run

# Each abandoned handler keeps a thread or a task, and all that it refers to.
_ABANDONED_AT_LEAST = 16
# A loop that takes longer than this to run an empty task is blocked.
_LOOP_SECONDS = 1.0
_REMINDER_SECONDS = 60.0


class StuckHandlers:
    def __init__(self, concurrency: int, grace: float) -> None:
        self._limit = max(_ABANDONED_AT_LEAST, concurrency)
        self._grace = grace
        self._abandoned: set[asyncio.Task[None]] = set()

    async def wait_or_abandon(self, run: Run, lease: Lease) -> None:
        """Returns once the slot of a handler whose lease has ended may take other work."""
        if run.outcome.done():
            return
        name, ending = lease.delivery.handoff.id, asyncio.create_task(run.ended())
        if (await asyncio.wait([ending], timeout=self._grace))[0]:
            return
        stack = lease.secrets.redacted(run.stack())
        log.warning("%s is over, but its handler is stuck here:\n%s", name, stack)
        if run.loop:
            await _until_responsive(run.loop, name)
        while not ending.done() and len(self._abandoned) >= self._limit:
            log.error(
                "%s keeps its slot, because %d stuck handlers are abandoned already: "
                "the slot takes no work until one ends, or the worker is restarted",
                name,
                self._limit,
            )
            await asyncio.wait(
                [ending, *self._abandoned],
                timeout=_REMINDER_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        if not ending.done():
            self._abandoned.add(ending)
            ending.add_done_callback(self._abandoned.discard)
            log.warning("%s: its handler is abandoned, and its slot takes other work", name)


async def _until_responsive(loop: asyncio.AbstractEventLoop, name: str) -> None:
    """Work that was taken while the handlers' loop is blocked could not even begin."""
    answer = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop))
    patience = _LOOP_SECONDS
    while not (await asyncio.wait([answer], timeout=patience))[0]:
        log.error("%s keeps its slot, because the event loop is blocked: use a plain handler", name)
        patience = _REMINDER_SECONDS
