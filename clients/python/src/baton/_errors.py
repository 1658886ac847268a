"""What calls, handoffs and handlers raise."""

from collections.abc import Mapping
from datetime import timedelta

from baton import v1

from ._periods import seconds_in


class BatonError(Exception):
    """The base of Baton's errors. `reason` is a name from the contract, like `UNKNOWN_AGENT`."""

    def __init__(
        self,
        message: str,
        *,
        reason: str = "",
        metadata: Mapping[str, str] | None = None,
        fields: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.metadata = dict(metadata or {})
        self.fields = dict(fields or {})
        self.retry_after = retry_after


class InvalidRequestError(BatonError):
    """The request is malformed or too large. `fields` says where."""


class DeniedError(BatonError):
    """The credential is bad, or does not allow this call or tool."""


class NotFoundError(BatonError):
    """There is no such handoff or agent, or the caller may not see it."""


class ConflictError(BatonError):
    """The call does not fit how things stand: a used key, a held task, a lost lease."""


class MayHaveRunError(ConflictError):
    """A function that is at most once began in an earlier run, and saved no result."""


class UnavailableError(BatonError):
    """The server stayed unreachable or overloaded. The call may have taken effect."""


class HandoffError(BatonError):
    """A handoff has no result to give. `status` is the handoff as it stands."""

    def __init__(self, message: str, status: v1.Handoff) -> None:
        reason = word(v1.EventReason, status.reason)
        super().__init__(f"handoff {status.id} {message}", reason=reason)
        self.status = status
        self._message = message

    def __reduce__(self) -> tuple[type["HandoffError"], tuple[str, v1.Handoff]]:
        return type(self), (self._message, self.status)


class FailedError(HandoffError):
    """Baton gave up. See `status.failures` and `status.rollback`."""


class CanceledError(HandoffError):
    """The handoff was called off."""


class PartialError(HandoffError):
    """Only part of the work was done. `Handoff.outcome` gives it."""


class OutputError(HandoffError):
    """The result fits the schema, and the model's own validators refuse it."""


class NeedsInputError(HandoffError):
    """The receiver has a question, or a draft that it is unsure of."""

    @property
    def question(self) -> str:
        return text_of(self.status.dialogue[-1]) if self.status.dialogue else ""


class TaskError(Exception):
    """Raise this in a handler to fail the attempt with a code, or to rule out a retry.

    With `retry_after` nothing fails: the work is given back, and the agent gets none for that long.
    With `only_this_work` too, the agent goes on with other work.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str | int = "",
        retryable: bool | None = None,
        retry_after: float | timedelta | str | None = None,
        only_this_work: bool = False,
    ) -> None:
        super().__init__(message)
        # A wrong type would otherwise show outside the handler, and end the worker.
        self.code = str(code)
        self.retryable = None if retryable is None else bool(retryable)
        self.retry_after = (
            None if retry_after is None or retry_after == "" else seconds_in(retry_after)
        )
        self.only_this_work = bool(only_this_work)
        if self.retry_after is not None and self.retryable is False:
            raise ValueError("retry_after asks for a retry, which retryable=False rules out")


class Stopped(BaseException):
    """Ends a handler whose work is over. `except Exception` does not catch it."""


def text_of(turn: v1.DialogueTurn) -> str:
    parts = (part for part in turn.parts if not part.HasField("file"))
    return "\n".join(part.text or part.json or part.uri for part in parts)


def word(enum: type[v1.EventReason] | type[v1.DenialReason], number: int) -> str:
    """An enum value's name without its prefix. A newer server may send one that is unknown."""
    value = enum.DESCRIPTOR.values_by_number.get(number)
    return value.name.partition("_REASON_")[2] if value else str(number)
