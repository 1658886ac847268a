"""A sender's handle on one handoff."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic

from pydantic import ValidationError
from typing_extensions import TypeVar

from baton import v1

from ._attachments import in_result
from ._connection import Connection
from ._errors import (
    CanceledError,
    FailedError,
    NeedsInputError,
    NotFoundError,
    OutputError,
    PartialError,
    word,
)
from ._file import File, collect, collecting, received_from
from ._listing import state_of
from ._loop import block_on, iterate
from ._reading import faults
from ._result import Result, output_of
from ._routes import OneRoute, route
from ._sources import Origin
from ._uploading import upload

T = TypeVar("T", default=Any)


@dataclass(frozen=True)
class TextPiece:
    """A piece of what a handler streams."""

    text: str
    # The first piece of a run. Any text before it is void.
    starts_text: bool
    # As `after`, it resumes behind this piece.
    sequence: int


class AsyncHandoff(Generic[T]):
    """A handoff that was sent. Get one from `start` or `handoff`."""

    def __init__(
        self,
        connection: Connection,
        handoff_id: str,
        returns: type[T] | None,
        downloads: Connection,
    ) -> None:
        self.id = handoff_id
        self._connection = connection
        self._returns = returns
        # In a job, this one outlasts a stop of the worker.
        self._downloads = downloads
        self._question_seen = 0

    async def status(self) -> v1.Handoff:
        """The handoff as it stands."""
        return self._seen(await self._get(self.id))

    async def state(self) -> str:
        """Where it stands, in a word such as `working` or `needs_input`."""
        return state_of(await self.status())

    async def result(self, wait: float | None = None) -> T:
        """Waits for the output. Raises a HandoffError if there is none, or a question.

        After `wait` seconds it raises TimeoutError, and the handoff goes on. 0 asks once.
        The handle moves on to the newest redrive.
        """
        return self._output(*await self._outcome(wait))

    async def outcome(self, wait: float | None = None) -> Result[T]:
        """Waits and raises as `result` does, but takes a partial result too.

        A partial output that does not fit `returns` is given as plain JSON or text.
        """
        return self._result(*await self._outcome(wait))

    async def files(self, wait: float | None = None) -> list[File]:
        """Waits and raises as `result` does. Gives the result's files, even if it is partial."""
        status, advice = await self._outcome(wait)
        if status.state != v1.HANDOFF_STATE_PARTIAL or status.is_erased:
            _require_output(status, advice)
        return in_result(status.result, Origin(self._downloads, status.id))

    def events(self, after: int = 0) -> AsyncGenerator[v1.HandoffEvent, None]:
        """Its events up to the one that ends it, without gap or repeat."""
        return self._connection.events(self.id, after)

    async def text(self, after: int = 0) -> AsyncGenerator[TextPiece, None]:
        """The text that its holders stream, until it has ended or has an open question."""
        async with aclosing(self.events(after)) as events:
            async for event in events:
                if event.content.text:
                    yield TextPiece(event.content.text, event.content.starts_text, event.sequence)
                # The reader may be the one who has to answer.
                is_asking = event.state == v1.HANDOFF_STATE_NEEDS_INPUT
                if (
                    is_asking
                    and (await self._get(event.handoff_id)).last_sequence == event.sequence
                ):
                    return

    def tree(self, after: str = "") -> AsyncGenerator[v1.StreamTreeResponse, None]:
        """Its events and its descendants', until all have ended. `after` is an item's cursor."""
        return self._connection.follow(v1.StreamTreeRequest(handoff_id=self.id, after_cursor=after))

    async def watch_token(self, lifetime: float | None = None, *, show_notes: bool = False) -> str:
        """A token with which a web page follows this tree, and can do nothing else."""
        request = v1.CreateWatchTokenRequest(handoff_id=self.id, show_notes=show_notes)
        if lifetime is not None:
            request.lifetime.FromTimedelta(timedelta(seconds=lifetime))
        response: v1.CreateWatchTokenResponse = await self._connection.call(request)
        return response.token

    async def answer(self, text: str, files: Sequence[File] = ()) -> None:
        """Answers the question that this handle saw last, or else the open one."""
        with collecting() as collected:
            parts = [v1.Part(text=text), *(v1.Part(file=collect(file)) for file in files)]
        await upload(self._connection, collected.values())
        await self._provide(v1.ProvideInputRequest(parts=parts))

    async def accept_draft(self) -> None:
        """Takes the draft as the result, in place of answering."""
        await self._provide(v1.ProvideInputRequest(accept_draft=True))

    async def cancel(self, note: str = "") -> None:
        """Calls it off, with its descendants."""
        await self._connection.call(v1.CancelHandoffRequest(handoff_id=self.id, note=note))

    async def redrive(
        self, fresh: bool = False, *, include_dismissed: bool = False, to: OneRoute | None = None
    ) -> "AsyncHandoff[T]":
        """Takes failed work up again as a new handoff, with what was finished unless `fresh`.

        What was dismissed runs again only with `include_dismissed`. `to` replaces its routes.
        """
        request = v1.RedriveHandoffRequest(
            handoff_id=self.id,
            fresh=fresh,
            include_dismissed=include_dismissed,
            route=route(to) if to else None,
        )
        response: v1.RedriveHandoffResponse = await self._connection.call(request)
        return AsyncHandoff(self._connection, response.handoff.id, self._returns, self._downloads)

    async def _outcome(
        self, wait: float | None, known: v1.Handoff | None = None
    ) -> tuple[v1.Handoff, str]:
        """The status once it has ended or asks, and advice for its error."""
        asks_once = wait is not None and wait <= 0
        async with asyncio.timeout(None if asks_once else wait):
            status = (known or v1.Handoff()) if wait is None else await self._newest()
            request = v1.GetStatusRequest(handoff_id=self.id)
            while not status.is_final and status.state != v1.HANDOFF_STATE_NEEDS_INPUT:
                if asks_once:
                    raise TimeoutError
                status = (await self._connection.long_poll(request)).handoff
                self.id = status.id
        advice = await self._advice(status)
        return self._seen(status), advice

    def _output(self, status: v1.Handoff, advice: str) -> T:
        _require_output(status, advice)
        with received_from(Origin(self._downloads, status.id)):
            output: T = _read(status, self._returns)
        return output

    def _result(self, status: v1.Handoff, advice: str) -> Result[T]:
        packet = status.result
        is_partial = status.state == v1.HANDOFF_STATE_PARTIAL and not status.is_erased
        if is_partial:
            with received_from(Origin(self._downloads, status.id)):
                try:
                    output = output_of(packet, self._returns)
                except ValidationError:
                    output = output_of(packet, None)
        else:
            output = self._output(status, advice)
        confidence = packet.confidence if packet.HasField("confidence") else None
        return Result(output, partial=is_partial, confidence=confidence, summary=packet.summary)

    async def _newest(self) -> v1.Handoff:
        """A wait follows redrives too, but one that times out does not say where it got to."""
        status = await self._get(self.id)
        # The caller may have no right to read a redrive.
        with suppress(NotFoundError):
            while status.redriven_as:
                status = await self._get(status.redriven_as)
        self.id = status.id
        return status

    async def _advice(self, status: v1.Handoff) -> str:
        if not (status.parent_id and status.rollback.work_began):
            return ""
        envelope = (await self._get(status.id, v1.VIEW_FULL)).envelope
        advice = f". It is at most once, and runs again only by `baton redrive {status.id}`"
        return advice if envelope.delivery.retry.at_most_once else ""

    async def _get(
        self, handoff_id: str, view: "v1.View.ValueType" = v1.VIEW_UNSPECIFIED
    ) -> v1.Handoff:
        request = v1.GetStatusRequest(handoff_id=handoff_id, view=view)
        response: v1.GetStatusResponse = await self._connection.call(request)
        return response.handoff

    def _seen(self, status: v1.Handoff) -> v1.Handoff:
        self._question_seen = status.open_question
        return status

    async def _provide(self, request: v1.ProvideInputRequest) -> None:
        request.handoff_id = self.id
        # With no open question, any number gets the error that says so.
        request.question_number = self._question_seen or (await self.status()).open_question or 1
        await self._connection.call(request)
        self._question_seen = 0


class Handoff(Generic[T]):
    """The blocking form of AsyncHandoff."""

    def __init__(self, handoff: AsyncHandoff[T]) -> None:
        self._async = handoff

    @property
    def id(self) -> str:
        return self._async.id

    def status(self) -> v1.Handoff:
        return block_on(self._async.status())

    def state(self) -> str:
        return block_on(self._async.state())

    def result(self, wait: float | None = None) -> T:
        # Reading runs the user's validators, which must not hold up the network loop.
        return self._async._output(*block_on(self._async._outcome(wait)))

    def outcome(self, wait: float | None = None) -> Result[T]:
        return self._async._result(*block_on(self._async._outcome(wait)))

    def files(self, wait: float | None = None) -> list[File]:
        return block_on(self._async.files(wait))

    def events(self, after: int = 0) -> Iterator[v1.HandoffEvent]:
        return iterate(self._async.events(after))

    def text(self, after: int = 0) -> Iterator[TextPiece]:
        return iterate(self._async.text(after))

    def tree(self, after: str = "") -> Iterator[v1.StreamTreeResponse]:
        return iterate(self._async.tree(after))

    def watch_token(self, lifetime: float | None = None, *, show_notes: bool = False) -> str:
        return block_on(self._async.watch_token(lifetime, show_notes=show_notes))

    def answer(self, text: str, files: Sequence[File] = ()) -> None:
        block_on(self._async.answer(text, files))

    def accept_draft(self) -> None:
        block_on(self._async.accept_draft())

    def cancel(self, note: str = "") -> None:
        block_on(self._async.cancel(note))

    def redrive(
        self, fresh: bool = False, *, include_dismissed: bool = False, to: OneRoute | None = None
    ) -> "Handoff[T]":
        return Handoff(
            block_on(self._async.redrive(fresh, include_dismissed=include_dismissed, to=to))
        )


def _require_output(status: v1.Handoff, advice: str) -> None:
    match status.state:
        case v1.HANDOFF_STATE_COMPLETED if status.is_erased:
            raise OutputError("was erased", status)
        case v1.HANDOFF_STATE_COMPLETED:
            return
        case v1.HANDOFF_STATE_NEEDS_INPUT:
            raise NeedsInputError("needs input", status)
        case v1.HANDOFF_STATE_PARTIAL:
            raise PartialError("has only a partial result", status)
        case v1.HANDOFF_STATE_CANCELED:
            raise CanceledError(f"was canceled{advice}", status)
    cause = f": {status.failures[-1].message}" if status.failures else ""
    raise FailedError(f"failed ({word(v1.EventReason, status.reason)}){cause}{advice}", status)


def _read(status: v1.Handoff, returns: Any) -> Any:
    try:
        return output_of(status.result, returns)
    except ValidationError as error:
        message = f"has an output that is no valid {error.title}: {faults(error)}"
        raise OutputError(message, status) from error
