"""A sender's handle on one handoff."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Generic

from pydantic import ValidationError
from typing_extensions import TypeVar

from baton import v1

from ._connection import Connection
from ._errors import CanceledError, FailedError, NeedsInputError, OutputError, PartialError, word
from ._loop import block_on, iterate
from ._reading import decode
from ._writing import encode

T = TypeVar("T", default=Any)


class AsyncHandoff(Generic[T]):
    """A handoff that was sent. Get one from `start` or `handoff`."""

    def __init__(self, connection: Connection, handoff_id: str, returns: type[T] | None) -> None:
        self.id = handoff_id
        self._connection = connection
        self._returns = returns
        self._question_seen = 0

    async def status(self) -> v1.Handoff:
        """The handoff as it stands."""
        response = await self._connection.call(v1.GetStatusRequest(handoff_id=self.id))
        return self._seen(response.handoff)

    async def result(self, wait: float | None = None) -> T:
        """Waits for the output. Raises a HandoffError if there is none, or a question.

        After `wait` seconds it raises TimeoutError, and the handoff goes on. 0 asks once.
        """
        request = v1.GetStatusRequest(handoff_id=self.id)
        asks_once = wait is not None and wait <= 0
        ask = self._connection.call if asks_once else self._connection.long_poll
        async with asyncio.timeout(None if asks_once else wait):
            while True:
                status = (await ask(request)).handoff
                if status.is_final or status.state == v1.HANDOFF_STATE_NEEDS_INPUT:
                    output: T = _output(self._seen(status), self._returns)
                    return output
                if asks_once:
                    raise TimeoutError

    def events(self, after: int = 0) -> AsyncGenerator[v1.HandoffEvent, None]:
        """Its events up to the one that ends it, without gap or repeat."""
        return self._connection.events(self.id, after)

    async def answer(self, text: str) -> None:
        """Answers the question that this handle saw last, or else the open one."""
        await self._provide(v1.ProvideInputRequest(parts=[v1.Part(text=text)]))

    async def accept_draft(self) -> None:
        """Takes the draft as the result, in place of answering."""
        await self._provide(v1.ProvideInputRequest(accept_draft=True))

    async def cancel(self, note: str = "") -> None:
        """Calls it off, with its descendants."""
        await self._connection.call(v1.CancelHandoffRequest(handoff_id=self.id, note=note))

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
        self.id = handoff.id
        self._async = handoff

    def status(self) -> v1.Handoff:
        return block_on(self._async.status())

    def result(self, wait: float | None = None) -> T:
        return block_on(self._async.result(wait))

    def events(self, after: int = 0) -> Iterator[v1.HandoffEvent]:
        return iterate(self._async.events(after))

    def answer(self, text: str) -> None:
        block_on(self._async.answer(text))

    def accept_draft(self) -> None:
        block_on(self._async.accept_draft())

    def cancel(self, note: str = "") -> None:
        block_on(self._async.cancel(note))


def _output(status: v1.Handoff, returns: Any) -> Any:
    match status.state:
        case v1.HANDOFF_STATE_COMPLETED:
            return _read(status, returns)
        case v1.HANDOFF_STATE_NEEDS_INPUT:
            raise NeedsInputError("needs input", status)
        case v1.HANDOFF_STATE_PARTIAL:
            raise PartialError("has only a partial result", status)
        case v1.HANDOFF_STATE_CANCELED:
            raise CanceledError("was canceled", status)
    cause = f": {status.failures[-1].message}" if status.failures else ""
    raise FailedError(f"failed ({word(v1.EventReason, status.reason)}){cause}", status)


def _read(status: v1.Handoff, returns: Any) -> Any:
    text, json = status.result.output_text, status.result.output_json
    if status.is_erased:
        raise OutputError("was erased", status)
    if returns is str and json.startswith('"'):
        return decode(json)
    if returns is str or (returns is None and not json):
        return text or json
    try:
        return decode(json or encode(text), returns or Any)
    except ValidationError as error:
        raise OutputError(f"has an output that is no valid {error.title}", status) from error
