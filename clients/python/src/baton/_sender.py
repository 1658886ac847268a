"""What a client and a job have in common: sending."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any, Unpack

from google.protobuf.message import Message

from baton import v1

from . import _listing
from ._connection import Connection
from ._envelope import SendOptions, send_request
from ._file import File, collect, collecting, file_at
from ._handoff import AsyncHandoff, Handoff, T
from ._listing import Filters, HandoffSummary
from ._loop import block_on, iterate
from ._routes import To
from ._sources import Origin
from ._uploading import upload


class AsyncSender:
    _connection: Connection

    async def send(
        self,
        to: To,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> T:
        """Hands over a task, and waits for its output."""
        with collecting() as files:
            request = send_request(to, payload, returns, options)
        handoff, status = await self._send(request, files.values(), returns)
        return handoff._output(*await handoff._outcome(None, status))

    async def start(
        self,
        to: To,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> AsyncHandoff[T]:
        """Hands over a task, and returns once it is on disk."""
        with collecting() as files:
            request = send_request(to, payload, returns, options)
        return await self._start(request, files.values(), returns)

    def handoff(self, handoff_id: str, *, returns: type[T] | None = None) -> AsyncHandoff[T]:
        """A handle on a handoff that was sent earlier."""
        return AsyncHandoff(self._connection, handoff_id, returns, self._origin().connection)

    def handoffs(self, **filters: Unpack[Filters]) -> AsyncGenerator[HandoffSummary, None]:
        """The handoffs that the caller may see and that meet every filter, from the newest."""
        return _listing.handoffs(self._connection, _listing.list_request(filters))

    async def upload(self, file: File) -> File:
        """Stores a file now, and gives one that no longer needs its path. A send does this too."""
        message = collect(file)
        await self._upload(file)
        return file_at(message, self._origin())

    async def call(self, request: Message) -> Any:
        """Makes the unary call that takes this `baton.v1` request, and gives its response."""
        return await self._connection.call(request)

    async def _start(
        self, request: v1.SendHandoffRequest, files: Iterable[File], returns: type[T] | None
    ) -> AsyncHandoff[T]:
        await self._prepare(request, files)
        return self.handoff((await self._connection.call(request)).handoff.id, returns=returns)

    async def _send(
        self, request: v1.SendHandoffRequest, files: Iterable[File], returns: type[T] | None
    ) -> tuple[AsyncHandoff[T], v1.Handoff]:
        """Waits in the call that sends, so that short work needs no other."""
        await self._prepare(request, files)
        connection = self._connection
        # A server that has yet to answer would get little patience if it restarted in the wait.
        call = connection.long_poll if connection.link.has_answered else connection.call
        status: v1.Handoff = (await call(request)).handoff
        return self.handoff(status.id, returns=returns), status

    async def _prepare(self, request: v1.SendHandoffRequest, files: Iterable[File]) -> None:
        if not request.idempotency_key:
            self._give_key(request)
        await upload(self._connection, files)

    async def _upload(self, file: File) -> None:
        await upload(self._connection, [file])

    def _origin(self) -> Origin:
        return Origin(self._connection)

    def _give_key(self, request: v1.SendHandoffRequest) -> None:
        """Outside a handler no later run will look for it, and the connection makes one up."""


class Sender:
    _async: AsyncSender

    def send(
        self,
        to: To,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> T:
        """Hands over a task, and waits for its output."""
        # Writing and reading run the user's validators, which must not hold up the network loop.
        with collecting() as files:
            request = send_request(to, payload, returns, options)
        handoff, status = block_on(self._async._send(request, files.values(), returns))
        return handoff._output(*block_on(handoff._outcome(None, status)))

    def start(
        self,
        to: To,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> Handoff[T]:
        """Hands over a task, and returns once it is on disk."""
        with collecting() as files:
            request = send_request(to, payload, returns, options)
        return Handoff(block_on(self._async._start(request, files.values(), returns)))

    def handoff(self, handoff_id: str, *, returns: type[T] | None = None) -> Handoff[T]:
        """A handle on a handoff that was sent earlier."""
        return Handoff(self._async.handoff(handoff_id, returns=returns))

    def handoffs(self, **filters: Unpack[Filters]) -> Iterator[HandoffSummary]:
        """The handoffs that the caller may see and that meet every filter, from the newest."""
        return iterate(self._async.handoffs(**filters))

    def upload(self, file: File) -> File:
        """Stores a file now, and gives one that no longer needs its path. A send does this too."""
        return block_on(self._async.upload(file))

    def call(self, request: Message) -> Any:
        """Makes the unary call that takes this `baton.v1` request, and gives its response."""
        return block_on(self._async.call(request))
