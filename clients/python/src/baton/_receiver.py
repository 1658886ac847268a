"""Takes work and fills a worker's slots with it. It lives on the network loop."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from baton import v1

from ._attempt import MESSAGE_BYTES, Attempt
from ._connection import Connection
from ._errors import BatonError, ConflictError, DeniedError, NotFoundError, UnavailableError
from ._handler import Handler
from ._lease import Lease, log
from ._loop import until
from ._reading import faults
from ._retry import is_unauthenticated
from ._run import Run
from ._secrets import Secrets
from ._sources import Origin
from ._stuck import StuckHandlers

_PATIENCE = 10.0
# A worker that is stopping does not wait long for a server that is down.
_TIME_TO_GIVE_BACK = 5.0
_PAUSE_FOR_RENEWAL = 1.0
# How long a result's reply may wait for the next offer.
_NEXT_WAIT = timedelta(milliseconds=200)


@dataclass
class Receiver:
    connection: Connection
    handler: Handler
    handler_loop: asyncio.AbstractEventLoop
    concurrency: int
    lease_period: float | None
    grace: float
    instance: str
    build: str
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    # No more work is taken, though what is held may go on.
    _closed: asyncio.Event = field(default_factory=asyncio.Event)
    _overdue: asyncio.Event = field(default_factory=asyncio.Event)
    # The handlers that have not ended, whether or not they still have a slot.
    running: set[Run] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._stuck = StuckHandlers(self.concurrency, self.grace)

    async def serve(self) -> None:
        # A first call that does not wait shows at once whether the server and the token are right.
        await until(self.stop, self.connection.call(v1.ListAgentsRequest(page_size=1)))
        log.info("waiting for work")
        slots = [
            asyncio.create_task(self._fill_slot(self._closed)) for _ in range(self.concurrency)
        ]
        await until(self.stop, self._until_failed(slots))
        self.stop.set()
        self._closed.set()
        await asyncio.wait(slots, timeout=self.grace)
        self._overdue.set()
        ended, stuck = await asyncio.wait(slots, timeout=_TIME_TO_GIVE_BACK)
        for slot in stuck:
            slot.cancel()
        for error in [slot.exception() for slot in ended]:
            if error:
                raise error

    async def _until_failed(self, slots: list[asyncio.Task[None]]) -> None:
        """Held work needs only its lease, so it goes on when the agent's token is refused."""
        ended, busy = await asyncio.wait(slots, return_when=asyncio.FIRST_COMPLETED)
        self._closed.set()
        errors = [slot.exception() for slot in ended]
        if busy and all(map(is_unauthenticated, errors)):
            log.warning("taking no more work, and ending once what is held is done: %s", errors[0])
            await asyncio.wait(busy)

    async def _fill_slot(self, closed: asyncio.Event, ancestor_id: str = "") -> None:
        def next_terms() -> v1.ReceiveHandoffRequest | None:
            if ancestor_id or closed.is_set() or self.stop.is_set():
                return None
            terms = self._terms("")
            terms.wait.FromTimedelta(_NEXT_WAIT)
            return terms

        in_hand: v1.Delivery | None = None
        while offer := in_hand or await until(closed, self._next_offer(ancestor_id)):
            if in_hand and (closed.is_set() or self.stop.is_set()):
                return await self._decline(offer)
            in_hand = None
            try:
                if await self._accept(offer):
                    await self._work_on(lease := Lease(self.connection, offer, next_terms))
                    in_hand = lease.next_offer
            except BatonError as error:
                # What concerns more than this handoff shows at the next receive.
                log.warning("%s abandoned: %s", offer.handoff.id, error)

    def _terms(self, ancestor_id: str) -> v1.ReceiveHandoffRequest:
        # Two workers that wait for each other's children can each do the other's in a lent slot.
        request = v1.ReceiveHandoffRequest(
            ancestor_id=ancestor_id,
            include_deeper=bool(ancestor_id),
            instance=self.instance,
            build=self.build,
        )
        if self.lease_period is not None:
            request.lease_period.FromTimedelta(timedelta(seconds=self.lease_period))
        return request

    async def _next_offer(self, ancestor_id: str) -> v1.Delivery:
        """Work is offered first and accepted after, so that a lost delivery costs no attempt."""
        request = self._terms(ancestor_id)
        connection, refusal = self.connection.with_patience(_PATIENCE), ""
        while True:
            try:
                response: v1.ReceiveHandoffResponse = await connection.long_poll(request)
            except UnavailableError as error:
                log.warning("still trying: %s", error)
                continue
            except DeniedError as error:
                if not (connection.token_file and is_unauthenticated(error)):
                    raise
                if str(error) != refusal:
                    log.warning("still trying, until the token file is renewed: %s", error)
                refusal = str(error)
                await asyncio.sleep(_PAUSE_FOR_RENEWAL)
                continue
            refusal = ""
            if response.HasField("delivery"):
                return response.delivery

    async def _accept(self, offer: v1.Delivery) -> bool:
        answer = v1.Acknowledgment(accept=v1.Acceptance())
        holder = self.connection.with_patience(_PATIENCE).under_lease(offer.lease)
        try:
            origin = Origin(holder, offer.handoff.id)
            await asyncio.to_thread(self.handler.read_payload, offer, origin)
        except Exception as error:
            answer.reject.reason = v1.REJECTION_REASON_INVALID_PAYLOAD
            answer.reject.message = Secrets(offer.lease).clipped(faults(error), MESSAGE_BYTES)
        response = await holder.call(v1.AcknowledgeHandoffRequest(acknowledgment=answer))
        offer.lease.MergeFrom(response.lease)
        offer.lease.period.CopyFrom(response.lease.period)
        offer.handoff.attempt, offer.handoff.state = response.attempt, v1.HANDOFF_STATE_WORKING
        return answer.HasField("accept")

    async def _decline(self, offer: v1.Delivery) -> None:
        """An offer that this does not reach lapses by itself."""
        busy = v1.Rejection(reason=v1.REJECTION_REASON_BUSY, message="the worker was stopped")
        request = v1.AcknowledgeHandoffRequest(acknowledgment=v1.Acknowledgment(reject=busy))
        with suppress(BatonError):
            await self.connection.with_patience(1).under_lease(offer.lease).call(request)

    async def _work_on(self, lease: Lease) -> None:
        async def pass_on_stop() -> None:
            await self.stop.wait()
            lease.stop.set()

        attempt = Attempt(lease, lambda why: self._start(lease, why))
        duties = (lease.renew(), lease.watch(), lease.text.keep_sending(), pass_on_stop())
        chores = [asyncio.create_task(duty) for duty in duties]
        lending = asyncio.create_task(self._lend_slot(lease))
        try:
            await attempt.run(self._overdue)
        finally:
            lease.end()
            for chore in chores:
                chore.cancel()
            try:
                if run := attempt.last_run:
                    await until(self._overdue, self._stuck.wait_or_abandon(run, lease))
            finally:
                await lending

    def _start(self, lease: Lease, refusal: v1.Refusal | None) -> Run:
        run = self.handler.start(lease, refusal, self.handler_loop)
        self.running.add(run)
        run.outcome.add_done_callback(lambda _: self.running.discard(run))
        return run

    async def _lend_slot(self, lease: Lease) -> None:
        """A handler that has delegated may wait for work that only this worker can do."""
        await until(lease.stop, lease.has_delegated.wait())
        try:
            await self._fill_slot(lease.stop, lease.delivery.handoff.id)
        except (ConflictError, NotFoundError):
            log.debug("%s is no longer held", lease.delivery.handoff.id)
        except DeniedError as error:
            log.warning("%s cannot lend its slot: %s", lease.delivery.handoff.id, error)
