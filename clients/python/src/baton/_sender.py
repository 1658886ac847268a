"""What a client and a job have in common: sending."""

from collections.abc import Iterable
from typing import Any, Unpack

from google.protobuf.message import Message

from baton import v1

from ._connection import Connection
from ._envelope import SendOptions, send_request
from ._file import File, collect, collecting, file_at
from ._handoff import AsyncHandoff, Handoff, T
from ._loop import block_on
from ._sources import Origin
from ._uploading import upload


class AsyncSender:
    _connection: Connection

    async def send(
        self,
        to: str | v1.Route,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> T:
        """Hands over a task, and waits for its output."""
        return await (await self.start(to, payload, returns=returns, **options)).result()

    async def start(
        self,
        to: str | v1.Route,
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
        if not request.idempotency_key:
            self._give_key(request)
        await upload(self._connection, files)
        return self.handoff((await self.call(request)).handoff.id, returns=returns)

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
        to: str | v1.Route,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> T:
        """Hands over a task, and waits for its output."""
        return self.start(to, payload, returns=returns, **options).result()

    def start(
        self,
        to: str | v1.Route,
        payload: Any = None,
        *,
        returns: type[T] | None = None,
        **options: Unpack[SendOptions],
    ) -> Handoff[T]:
        """Hands over a task, and returns once it is on disk."""
        # Writing runs the user's validators, which must not hold up the network loop.
        with collecting() as files:
            request = send_request(to, payload, returns, options)
        return Handoff(block_on(self._async._start(request, files.values(), returns)))

    def handoff(self, handoff_id: str, *, returns: type[T] | None = None) -> Handoff[T]:
        """A handle on a handoff that was sent earlier."""
        return Handoff(self._async.handoff(handoff_id, returns=returns))

    def upload(self, file: File) -> File:
        """Stores a file now, and gives one that no longer needs its path. A send does this too."""
        return block_on(self._async.upload(file))

    def call(self, request: Message) -> Any:
        """Makes the unary call that takes this `baton.v1` request, and gives its response."""
        return block_on(self._async.call(request))
