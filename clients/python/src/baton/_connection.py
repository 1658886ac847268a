"""Makes calls, repeats them safely, and resumes streams."""

import asyncio
import copy
import math
import re
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from baton import v1
from baton.v1 import admin_service_pb2, agent_service_pb2, handoff_service_pb2

from ._client_stream import reply_to
from ._credentials import TokenFile
from ._errors import BatonError, InvalidRequestError, Stopped, UnavailableError
from ._link import Link, Pems
from ._loop import next_or_none, on_network_loop, until
from ._resuming import METHODS, Resumable, advance
from ._retry import Backoff, from_elsewhere, from_server, is_unauthenticated
from ._secrets import Secrets
from ._tracing import current_trace

# A call that takes this much longer than its wait is taken for lost, and made again.
_SILENCE = 30.0
# A call that was open for this long, and then cut by something other than Baton, met an idle limit.
_IDLE = 0.5
# Under the idle timeout of common proxies, and under the server's default limit.
_LONG_WAIT = 25.0
# For an address that has never answered as Baton, and so may be wrong.
_PATIENCE_WITH_STRANGERS = 2.0
_SECONDS = {"ms": 0.001, "s": 1}

T = TypeVar("T")
# Gives the messages of an upload from their start, once for each try.
Upload = Callable[[], AsyncGenerator[v1.UploadFileRequest, None]]

_UNARY_METHODS = {
    method.input_type.full_name: method
    for module in (handoff_service_pb2, agent_service_pb2, admin_service_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if not method.server_streaming
}


@dataclass(frozen=True, repr=False)
class _Credentials:
    pems: Pems
    headers: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Connection:
    link: Link
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    patience: float
    token_file: TokenFile | None = None
    # Once this is set, calls raise Stopped.
    stop: asyncio.Event | None = None
    # These are taken out of every note.
    secrets: Secrets | None = None

    def under_lease(self, lease: v1.Lease) -> "Connection":
        headers = (("authorization", f"Bearer {lease.token}"),)
        return replace(self, headers=headers, token_file=None, secrets=Secrets(lease))

    def with_patience(self, patience: float) -> "Connection":
        return replace(self, patience=patience)

    async def call(self, request: Message) -> Any:
        request = copy.deepcopy(request)
        if isinstance(request, v1.SendHandoffRequest) and not request.HasField("trace"):
            request.MergeFrom(v1.SendHandoffRequest(trace=current_trace()))
        if self.secrets and hasattr(request, "note"):
            request.note = self.secrets.redacted(request.note)
        return await on_network_loop(self._until_stopped(self._call, request))

    async def long_poll(
        self, request: v1.GetStatusRequest | v1.ReceiveHandoffRequest | v1.SendHandoffRequest
    ) -> Any:
        """Makes a call with a long wait, or with the longest that the server allows."""
        if not request.HasField("wait"):
            request.wait.FromTimedelta(timedelta(seconds=_LONG_WAIT))
        try:
            return await self.call(request)
        except InvalidRequestError as error:
            if error.metadata.get("limit") != "max_wait":
                raise
            parts = re.findall(r"(\d+)(ms|s)", error.metadata["maximum"])
        request.wait.FromTimedelta(timedelta(seconds=sum(int(n) * _SECONDS[u] for n, u in parts)))
        return await self.call(request)

    def events(self, handoff_id: str, after: int) -> AsyncGenerator[v1.HandoffEvent, None]:
        return self.follow(v1.StreamProgressRequest(handoff_id=handoff_id, after_sequence=after))

    async def follow(self, request: Resumable) -> AsyncGenerator[Any, None]:
        """What a stream brings, without gap or repeat."""
        items = self._follow(request)
        while (item := await on_network_loop(self._next_until_stopped(items))) is not None:
            yield item

    async def upload(self, messages: Upload) -> None:
        await on_network_loop(self._until_stopped(self._upload, messages))

    async def _next_until_stopped(self, items: AsyncGenerator[T, None]) -> T | None:
        if self.stop is None:
            return await next_or_none(items)
        item = await _while_leased(self.stop, next_or_none(items))
        if self.stop.is_set():
            raise Stopped
        return item

    async def _until_stopped(
        self, call: Callable[[T], Coroutine[Any, Any, Any]], request: T
    ) -> Any:
        if self.stop is None:
            return await call(request)
        if (response := await _while_leased(self.stop, call(request))) is None:
            raise Stopped
        return response

    async def _call(self, request: Any) -> Any:
        method = _UNARY_METHODS.get(request.DESCRIPTOR.full_name)
        if method is None:
            raise TypeError(f"{type(request).__name__} is not the request of a unary call")
        key = "idempotency_key" if method.name == "SendHandoff" else "request_id"
        if hasattr(request, key) and not getattr(request, key):
            setattr(request, key, str(uuid.uuid4()))
        path = f"/{method.containing_service.full_name}/{method.name}"
        parse = GetMessageClass(method.output_type).FromString
        wait = request.wait.ToMilliseconds() / 1000 if hasattr(request, "wait") else 0
        wait_end, backoff = time.monotonic() + wait, Backoff()
        while True:
            used, began = self._credentials(), time.monotonic()
            try:
                async with self.link.channel(used.pems) as channel:
                    rpc: Any = channel.unary_unary(path, type(request).SerializeToString, parse)
                    response = await rpc(request, metadata=used.headers, timeout=wait + _SILENCE)
            except grpc.aio.AioRpcError as failure:
                was_idle = began + _IDLE <= time.monotonic() < wait_end and not from_server(failure)
                # A first call may be a wait that outlasts one certificate after another.
                if was_idle and (self.link.has_answered or self.link.pems() != used.pems):
                    backoff = Backoff()
                else:
                    await self._recover(backoff, failure, used)
            else:
                self.link.has_answered = True
                return response
            if wait:
                request.wait.FromTimedelta(timedelta(seconds=max(0, wait_end - time.monotonic())))

    async def _upload(self, messages: Upload) -> Any:
        backoff = Backoff()
        while True:
            used = self._credentials()
            try:
                async with self.link.channel(used.pems) as channel:
                    rpc: Any = channel.stream_unary(
                        "/baton.v1.FileService/UploadFile",
                        v1.UploadFileRequest.SerializeToString,
                        v1.UploadFileResponse.FromString,
                    )
                    return await reply_to(rpc(metadata=used.headers), messages(), 2 * _SILENCE)
            except grpc.aio.AioRpcError as failure:
                await self._recover(backoff, failure, used)
            except TimeoutError:
                await self._pause(backoff, UnavailableError("the upload stood still"))

    async def _follow(self, request: Resumable) -> AsyncGenerator[Any, None]:
        backoff = Backoff()
        while True:
            used, opened = self._credentials(), math.inf
            try:
                async with self._stream(request, used) as stream:
                    # Silence for longer than keepalives take means a dead connection.
                    async with asyncio.timeout(2 * _SILENCE):
                        await stream.initial_metadata()
                    opened = time.monotonic()
                    while True:
                        async with asyncio.timeout(2 * _SILENCE):
                            message = await stream.read()
                        if not isinstance(message, Message):
                            return
                        self.link.has_answered, backoff = True, Backoff()
                        if (item := advance(request, message)) is not None:
                            yield item
            except grpc.aio.AioRpcError as failure:
                # A quiet stream can be ended again and again before its first keepalive.
                if time.monotonic() >= opened + _IDLE:
                    backoff = Backoff()
                await self._recover(backoff, failure, used)
            except TimeoutError:
                await self._pause(backoff, UnavailableError("the stream fell silent"))

    @asynccontextmanager
    async def _stream(self, request: Resumable, credentials: _Credentials) -> AsyncIterator[Any]:
        path, response = METHODS[type(request)]
        async with self.link.channel(credentials.pems) as channel:
            rpc: Any = channel.unary_stream(
                path, type(request).SerializeToString, response.FromString
            )
            stream = rpc(request, metadata=credentials.headers)
            try:
                yield stream
            finally:
                stream.cancel()

    def _credentials(self) -> _Credentials:
        headers = self.headers
        if self.token_file:
            headers += (("authorization", f"Bearer {self.token_file.token()}"),)
        return _Credentials(self.link.pems(), headers)

    async def _recover(
        self, backoff: Backoff, failure: grpc.aio.AioRpcError, used: _Credentials
    ) -> None:
        """Returns when the call is to be repeated, and otherwise raises its error."""
        error = self._read(failure)
        if not (is_unauthenticated(error) and self._credentials() != used):
            await self._pause(backoff, error)

    def _read(self, failure: grpc.aio.AioRpcError) -> BatonError:
        if error := from_server(failure):
            self.link.has_answered = True
        return error or from_elsewhere(failure, self.link.address)

    async def _pause(self, backoff: Backoff, error: BatonError) -> None:
        limit = self.patience if self.link.has_answered else _PATIENCE_WITH_STRANGERS
        await backoff.pause_after(error, min(self.patience, limit))


async def _while_leased(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """A call can hear of a cancel before the lease's watcher does."""
    try:
        return await until(stop, work)
    except BatonError as error:
        if error.reason != "LEASE_LOST":
            raise
        stop.set()
        return None
