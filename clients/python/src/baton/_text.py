"""Gathers the tokens that a handler streams into few reports."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable

from baton import v1

from ._errors import BatonError
from ._loop import network_loop
from ._secrets import Secrets, StreamRedactor

_PERIOD = 0.1
# A character has up to four bytes, and the server takes 1 MiB.
_REPORT_CHARACTERS = 64 << 10
# Writing never waits, so this bounds what gathers while the server is down.
_BACKLOG_CHARACTERS = 16 << 20

log = logging.getLogger("baton")


class TextStream:
    """Any thread may write. All else is for the network loop."""

    def __init__(
        self,
        handoff_id: str,
        secrets: Secrets,
        report: Callable[[v1.ReportProgressRequest], Awaitable[None]],
    ) -> None:
        self._id = handoff_id
        self._redactor = StreamRedactor(secrets)
        self._report = report
        self._lock = threading.Lock()
        self._backlog: list[str] = []
        self._backlog_characters = 0
        self._is_given_up = False
        self._has_backlog = asyncio.Event()
        # One report at a time keeps the order.
        self._turn = asyncio.Lock()

    def write(self, text: str) -> None:
        with self._lock:
            if self._is_given_up or not text:
                return
            if not self._backlog:
                network_loop().call_soon_threadsafe(self._has_backlog.set)
            self._backlog.append(text)
            self._backlog_characters += len(text)
            if self._backlog_characters > _BACKLOG_CHARACTERS:
                self._give_up("it is written faster than the server takes it")

    async def keep_sending(self) -> None:
        """The first token goes at once, since a person is waiting for it."""
        while True:
            await self._has_backlog.wait()
            self._has_backlog.clear()
            next_at = time.monotonic() + _PERIOD
            await self._send(is_last=False)
            await asyncio.sleep(next_at - time.monotonic())

    async def flush(self) -> None:
        await self._send(is_last=True)

    async def _send(self, is_last: bool) -> None:
        async with self._turn:
            with self._lock:
                tokens, self._backlog, self._backlog_characters = self._backlog, [], 0
            # A lone surrogate is no reason to lose the rest.
            text = "".join(tokens).encode(errors="replace").decode()
            text = self._redactor.passed(text, is_last)
            try:
                for start in range(0, len(text), _REPORT_CHARACTERS):
                    piece = text[start : start + _REPORT_CHARACTERS]
                    await self._report(v1.ReportProgressRequest(text=piece))
            except BatonError as error:
                with self._lock:
                    self._give_up(error)

    def _give_up(self, cause: object) -> None:
        """Text that ends early misleads less than text with a gap."""
        if not self._is_given_up:
            log.warning("%s streams no more text: %s", self._id, cause)
        self._is_given_up, self._backlog = True, []
