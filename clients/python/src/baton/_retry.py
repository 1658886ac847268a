"""Reads the error out of a failed call, and decides whether to repeat it."""

import asyncio
import random
import time

import grpc
from google.rpc import error_details_pb2, status_pb2

from ._errors import (
    BatonError,
    ConflictError,
    DeniedError,
    InvalidRequestError,
    MayHaveRunError,
    NotFoundError,
    UnavailableError,
)

_Code = grpc.StatusCode
_KINDS: dict[grpc.StatusCode, type[BatonError]] = {
    _Code.INVALID_ARGUMENT: InvalidRequestError,
    _Code.OUT_OF_RANGE: InvalidRequestError,
    _Code.UNAUTHENTICATED: DeniedError,
    _Code.PERMISSION_DENIED: DeniedError,
    _Code.NOT_FOUND: NotFoundError,
    _Code.ALREADY_EXISTS: ConflictError,
    _Code.ABORTED: ConflictError,
    _Code.FAILED_PRECONDITION: ConflictError,
    _Code.UNAVAILABLE: UnavailableError,
    _Code.RESOURCE_EXHAUSTED: UnavailableError,
}
_LOST = {_Code.UNAVAILABLE, _Code.UNKNOWN, _Code.INTERNAL, _Code.CANCELLED, _Code.DEADLINE_EXCEEDED}
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 2.0


def from_server(failure: grpc.aio.AioRpcError) -> BatonError | None:
    """The error that Baton gave, unless the failure came from the network or a proxy."""
    info, request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    encoded = (failure.trailing_metadata() or grpc.aio.Metadata()).get("grpc-status-details-bin")
    if not isinstance(encoded, bytes):
        return None
    for detail in status_pb2.Status.FromString(encoded).details:
        for known in (info, request, retry):
            detail.Unpack(known)
    if info.domain != "baton":
        return None
    kind = MayHaveRunError if info.reason == "MAY_HAVE_RUN" else _KINDS.get(failure.code())
    return (kind or BatonError)(
        failure.details() or info.reason,
        reason=info.reason,
        metadata=info.metadata,
        fields={fault.field: fault.description for fault in request.field_violations},
        retry_after=retry.retry_delay.ToMilliseconds() / 1000 if retry.ByteSize() else None,
    )


def from_elsewhere(failure: grpc.aio.AioRpcError, address: str) -> BatonError:
    if failure.code() in _LOST:
        message = f"no Baton server answered at {address}: {failure.details()}"
        return UnavailableError(message, reason="UNAVAILABLE")
    message = f"{address} refused the call: {failure.code().name}. {failure.details()}"
    # A proxy that checks tokens refuses an expired one before Baton can.
    reason = "UNAUTHENTICATED" if failure.code() == _Code.UNAUTHENTICATED else ""
    return _KINDS.get(failure.code(), BatonError)(message, reason=reason)


def is_unauthenticated(error: BaseException | None) -> bool:
    return isinstance(error, DeniedError) and error.reason == "UNAUTHENTICATED"


class Backoff:
    def __init__(self) -> None:
        self._failing_since: float | None = None
        self._ceiling = _FIRST_PAUSE

    async def pause_after(self, error: BatonError, patience: float) -> None:
        """Pauses if the call is worth repeating, and otherwise raises its error."""
        pause = (error.retry_after or 0) + random.uniform(0, self._ceiling)
        self._ceiling = min(self._ceiling * 2, _LONGEST_PAUSE)
        self._failing_since = self._failing_since or time.monotonic()
        is_overdue = time.monotonic() - self._failing_since + pause >= patience
        if is_overdue or not isinstance(error, UnavailableError):
            raise error from None
        await asyncio.sleep(pause)
