"""Keeps a lease alive, and notices when it ends. It lives on the network loop."""

import asyncio
import logging
import math
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn, cast

from google.protobuf.message import Message

from baton import v1

from ._connection import Connection
from ._endings import Asked, Waiting
from ._errors import (
    BatonError,
    ConflictError,
    DeniedError,
    InvalidRequestError,
    Stopped,
    UnavailableError,
)
from ._file import File
from ._loop import done, network_loop
from ._scopes import Scopes
from ._secrets import Secrets
from ._sources import Origin
from ._text import TextStream
from ._uploading import upload

# How long an upload fails before the log says so.
_QUIET_OUTAGE = 5.0
# Most work is done sooner, and so needs no stream to hear of a cancel.
_UNWATCHED = 0.2
# An event such as an approval can come between the offer and its acceptance.
_HELD = (v1.HANDOFF_STATE_OFFERED, v1.HANDOFF_STATE_WORKING)

log = logging.getLogger("baton")


class Lease:
    def __init__(
        self,
        agent: Connection,
        delivery: v1.Delivery,
        next_terms: Callable[[], v1.ReceiveHandoffRequest | None] = lambda: None,
    ) -> None:
        """`next_terms` gives what to ask for with the result, if the slot is to take more work."""
        self.delivery = delivery
        self.secrets = Secrets(delivery.lease)
        # The handler is to stop: the lease has ended, or the worker is stopping.
        self.stop = asyncio.Event()
        self.ended = asyncio.Event()
        self.has_delegated = asyncio.Event()
        self._must_watch = asyncio.Event()
        if delivery.handoff.live_children:
            self.has_delegated.set()
            self._must_watch.set()
        self._submitting = asyncio.Lock()
        self._agent = agent.with_patience(math.inf)
        self._next_terms = next_terms
        self.next_offer: v1.Delivery | None = None
        # Leases outlive an outage of the server, so the work does too.
        # They outlive the agent's token as well, so no call for this work may depend on that.
        self.holder = agent.with_patience(math.inf).under_lease(delivery.lease)
        self.interruptible = replace(self.holder, stop=self.stop)
        # What is under way at a worker's stop may still read and store files.
        self.origin = Origin(replace(self.holder, stop=self.ended), delivery.handoff.id)
        self.scopes = Scopes()
        self.text = TextStream(delivery.handoff.id, self.secrets, self.note)
        # What `authorize` raised. A function that ends with one of these did not call that tool.
        self.authorize_errors: list[BaseException] = []
        self.was_stopped_at_approval = False
        # The question or wait that is on its way out of the handler.
        self.ending: Asked | Waiting | None = None
        self._under_way: set[Future[Any]] = set()
        self._offered_at = delivery.handoff.last_sequence
        self._has_room_for_notes = True

    def end(self) -> None:
        self.ended.set()
        self.stop.set()

    def watch_now(self) -> None:
        """While a send waits, only the events show that it has delegated. For any thread."""
        network_loop().call_soon_threadsafe(self._must_watch.set)

    def end_run(self, ending: Asked | Waiting) -> NoReturn:
        self.ending = ending
        raise ending

    @contextmanager
    def kept(self) -> Iterator[None]:
        """The work is not handed in or given back before this block ends. For any thread."""
        block: Future[None] = Future()
        self._keep_for(block)
        try:
            yield
        finally:
            block.set_result(None)

    async def record(self, request: Message) -> Any:
        """Makes a call that neither a stop nor a cancellation cuts short. For any loop."""
        call = asyncio.run_coroutine_threadsafe(self._call_while_held(request), network_loop())
        self._keep_for(call)
        return await asyncio.shield(asyncio.wrap_future(call))

    async def submit(self, request: v1.SubmitResultRequest) -> v1.SubmitResultResponse:
        """Also asks for the slot's next offer, which saves a call."""
        request.request_id = str(uuid.uuid4())
        # A slot that was lent may still be busy, and would leave the offer unanswered.
        is_lent = self._must_watch.is_set() or self.has_delegated.is_set()
        async with self._submitting:
            if not is_lent and (terms := self._next_terms()):
                asking = v1.SubmitResultRequest(lease_token=self.delivery.lease.token, next=terms)
                asking.MergeFrom(request)
                # Only the agent's token may ask, and the lease outlives it.
                with suppress(DeniedError):
                    response: v1.SubmitResultResponse = await self._agent.call(asking)
                    self.next_offer = response.next if response.HasField("next") else None
                    return response
            return cast(v1.SubmitResultResponse, await self.holder.call(request))

    async def upload(self, files: Collection[File]) -> None:
        """Waits out an outage, since the files may have been paid for. For any loop."""
        connection = self.origin.connection.with_patience(_QUIET_OUTAGE)
        while True:
            try:
                return await upload(connection, files)
            except UnavailableError as error:
                log.warning("%s is still trying to upload: %s", self.delivery.handoff.id, error)
            except Stopped:
                network_loop().call_soon_threadsafe(self.stop.set)
                raise

    async def settled(self) -> None:
        """Waits for all that `kept` and `record` have under way."""
        while waits := [done(future) for future in list(self._under_way)]:
            await asyncio.gather(*waits)

    def _keep_for(self, future: Future[Any]) -> None:
        self._under_way.add(future)
        future.add_done_callback(self._under_way.discard)

    async def _call_while_held(self, request: Message) -> Any:
        try:
            return await replace(self.holder, stop=self.ended).call(request)
        except Stopped:
            self.end()
            raise

    async def report(self, request: v1.ReportProgressRequest) -> None:
        try:
            if (await self.holder.call(request)).stop:
                self.end()
        except (ConflictError, DeniedError):
            self.end()

    async def note(self, request: v1.ReportProgressRequest) -> None:
        """A history that is nearly full takes no more notes, and the work goes on without them."""
        try:
            if self._has_room_for_notes:
                await self.report(request)
        except InvalidRequestError as error:
            if error.reason != "LIMIT_EXCEEDED":
                raise
            # A note and a piece of text can be refused at the same time.
            if self._has_room_for_notes:
                log.warning("%s records no more progress: %s", self.delivery.handoff.id, error)
            self._has_room_for_notes = False

    async def renew(self) -> None:
        while not self.ended.is_set():
            await asyncio.sleep(self.delivery.lease.period.ToMilliseconds() / 3000)
            try:
                await self.report(v1.ReportProgressRequest())
            except BatonError as error:
                log.warning("%s missed a heartbeat: %s", self.delivery.handoff.id, error)

    async def watch(self) -> None:
        """A cancel shows here at once, where the next heartbeat may be far off."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNWATCHED):
                await self._must_watch.wait()
        # A result's reply may be waiting for the next offer, with the work long done.
        async with self._submitting:
            pass
        try:
            events = self.holder.events(self.delivery.handoff.id, self._offered_at)
            async with aclosing(events):
                async for event in events:
                    if event.reason == v1.EVENT_REASON_DELEGATED:
                        self.has_delegated.set()
                    if event.state not in _HELD:
                        break
            self.end()
        except BatonError as error:
            # A lease token is not shown the event that ends its lease.
            if error.reason == "LEASE_LOST":
                self.end()
            else:
                log.warning("%s cannot be watched: %s", self.delivery.handoff.id, error)
