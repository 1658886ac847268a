"""Writes and reads the result of a `once`, so that its first run and a replay give the same."""

from typing import Any

from pydantic import ValidationError

from ._attachments import in_json
from ._comparing import difference, parts
from ._errors import TaskError
from ._reading import decode
from ._writing import UnwritableError, encode

# A value that its type would change is saved behind this, so that each replay refuses it too.
_CHANGED = '{"baton.changed_by":'


def written(value: Any, kind: Any) -> str:
    text = encode(value)
    try:
        arrived = decode(text, kind)
    except ValidationError:
        # It has been paid for, and a mended type can still read it.
        return text
    if difference(value, arrived, ()) or (kind is Any and not _keeps_its_types(value, arrived)):
        # The server keeps no file that only a string refers to.
        files = {"files": found} if (found := in_json(text)) else {}
        return encode({"baton.changed_by": repr(kind), "json": text, **files})
    return text


def read(name: str, text: str, kind: Any) -> Any:
    if text.startswith(_CHANGED):
        refused_kind, text, *_ = decode(text).values()
        if refused_kind == repr(kind):
            raise _unreadable(name, f"would not come back equal as {refused_kind}")
    try:
        return decode(text, kind)
    except ValidationError as error:
        fault = error.errors()[0]
        place = UnwritableError(fault["loc"], f"is refused: {fault['msg']}")
        raise _unreadable(name, f"is no valid {error.title} ({place})") from None


def _keeps_its_types(value: Any, arrived: Any) -> bool:
    """An enum equals its string, and a Decimal may equal a float."""
    if not isinstance(arrived, float if isinstance(value, float) else type(value)):
        return False
    ours, theirs = parts(value) or {}, parts(arrived) or {}
    return all(_keeps_its_types(part, theirs[key]) for key, part in ours.items())


def _unreadable(name: str, cause: str) -> TaskError:
    message = f"the result of {name!r} is saved, but {cause}: name its type in `returns`"
    return TaskError(message, code="result_not_read", retryable=False)
