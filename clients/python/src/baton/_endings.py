"""Sorts out what a handler raised."""

from baton import v1

from ._errors import BatonError, NeedsInputError, Stopped, TaskError

_LASTING_REASONS = (
    "IDEMPOTENCY_KEY_REUSED",
    "RESULT_DOES_NOT_FIT",
    "MAY_HAVE_RUN",
    "APPROVAL_USED",
)


class Asked(Stopped):
    def __init__(self, question: str, key: str) -> None:
        # Text that cannot be sent would otherwise show outside the handler, and end the worker.
        self.packet = v1.ResultPacket(
            status=v1.RESULT_STATUS_NEEDS_INPUT, question=question, question_key=key
        )


class Waiting(Stopped):
    def __init__(self, wait_for: "v1.WaitFor.ValueType") -> None:
        self.wait_for = wait_for


def leaves(error: BaseException) -> list[BaseException]:
    """A task group wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for part in error.exceptions for leaf in leaves(part)]
    return [error]


def is_lasting(error: BaseException) -> bool:
    """Whether a retry would end in the same way."""
    if isinstance(error, TaskError):
        return error.retryable is False
    return isinstance(error, BatonError) and error.reason in _LASTING_REASONS


def says_nothing_happened(error: BaseException) -> bool:
    return isinstance(error, TaskError) and (error.retry_after is not None or bool(error.retryable))


def is_childs_question(error: BaseException, parent: v1.Handoff) -> bool:
    """A review has nobody to pass a question on to."""
    is_own = isinstance(error, NeedsInputError) and error.status.parent_id == parent.id
    return is_own and not parent.is_review


def decisive(raised: BaseException, parent: v1.Handoff, is_at_most_once: bool) -> BaseException:
    """The error of a group that says what becomes of the handoff. A later run meets the others."""

    def rank(error: BaseException) -> tuple[int, float]:
        if isinstance(error, Stopped):
            return (0 if isinstance(error, Asked | Waiting) else 1), 0
        if is_childs_question(error, parent):
            return 3, 0
        if isinstance(error, TaskError) and error.retry_after is not None:
            return 4, -error.retry_after
        # Work that is at most once must not run again after a failure that may have had effects.
        is_final = is_lasting(error) or (is_at_most_once and not says_nothing_happened(error))
        return (2 if is_final else 5), 0

    return min(leaves(raised), key=rank)
