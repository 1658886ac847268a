"""Writes a value as JSON, or refuses it if the reader would get another."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import simplejson
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from ._comparing import SECRETS, Path, difference, parts
from ._reading import adapter, decode

_SECRET = "is a secret, and Baton would store it: send a reference to it"
_CHANGED = "would arrive changed: see its type, alias, serializer, validators and `exclude`"


class UnwritableError(ValueError):
    """It names the field and never quotes its value, which may be a secret."""

    def __init__(self, path: Path, cause: str) -> None:
        place = f"the field /{'/'.join(map(str, path))}" if path else "the value"
        super().__init__(f"{place} {cause}")


def encode(value: Any) -> str:
    try:
        return _text(_plain(value, ()))
    except RecursionError:
        raise UnwritableError((), "holds itself, or is too deep for JSON") from None


def _text(plain: Any) -> str:
    try:
        text = simplejson.dumps(plain, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        text.encode()
    except UnicodeEncodeError:
        raise UnwritableError((), "holds a lone surrogate, which UTF-8 cannot hold") from None
    except ValueError as error:
        raise UnwritableError((), f"cannot be written as JSON: {error}") from None
    return text


def _plain(value: Any, path: Path) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, SECRETS):
        raise UnwritableError(path, _SECRET)
    if kind := _model_type(value):
        return _model(value, kind, path)
    if isinstance(value, dict) or dataclasses.is_dataclass(value):
        return _object(parts(value) or {}, path)
    if isinstance(value, list | tuple | set | frozenset | deque | Iterator):
        items = [_plain(item, (*path, index)) for index, item in enumerate(value)]
        return sorted(items, key=_rank) if isinstance(value, set | frozenset) else items
    return _dump(value, adapter(Any), path)


def _rank(plain: Any) -> tuple[int, Any]:
    """A set has another order in each process, and a replay must send the same."""
    return (0, plain) if isinstance(plain, int | float | Decimal) else (1, _text(plain))


def _holds_set(items: Any) -> bool:
    return any(
        isinstance(item, frozenset) or (isinstance(item, tuple) and _holds_set(item))
        for item in items
    )


def _object(members: dict[Any, Any], path: Path) -> dict[str, Any]:
    if any(isinstance(key, SECRETS) for key in members):
        raise UnwritableError(path, f"has a key that {_SECRET}")
    keys = _dump(dict.fromkeys(members), adapter(Any), path)
    if len(keys) != len(members):
        raise UnwritableError(path, "has two keys that are the same in JSON")
    pairs = zip(keys, members.values(), strict=True)
    return {key: _plain(member, (*path, key)) for key, member in pairs}


def _model_type(value: Any) -> Any:
    """The type that a reader of this model or dataclass would name, if Pydantic can read it."""
    if isinstance(value, BaseModel):
        return type(value)
    if not dataclasses.is_dataclass(value):
        return None
    kind: Any = getattr(value, "__orig_class__", type(value))
    if variables := getattr(kind, "__parameters__", ()):
        # A generic dataclass seldom knows its arguments, so they are taken from what it holds.
        held = {field.type: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        kind = kind[tuple(_model_type(held.get(variable)) or Any for variable in variables)]
    try:
        return kind if adapter(kind).pydantic_complete else None
    except PydanticUserError:
        return None


def _model(value: Any, kind: Any, path: Path) -> Any:
    """The usual form comes first, because it has the computed fields that others may read."""
    try:
        return _checked(value, kind, path, round_trip=False)
    except UnwritableError:
        pass
    return _checked(value, kind, path, round_trip=True)


def _checked(value: Any, kind: Any, path: Path, *, round_trip: bool) -> Any:
    plain = _dump(value, adapter(kind), path, round_trip=round_trip)
    try:
        arrived = decode(_text(plain), kind)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"would be refused by its own model: {fault['msg']}"
        raise UnwritableError((*path, *fault["loc"]), cause) from None
    if changed := difference(value, arrived, path):
        place, part = changed
        raise UnwritableError(place, _SECRET if isinstance(part, SECRETS) else _CHANGED)
    return plain


def _dump(value: Any, writer: TypeAdapter[Any], path: Path, *, round_trip: bool = False) -> Any:
    options: dict[str, Any] = {"by_alias": True, "round_trip": round_trip, "warnings": False}
    try:
        plain = writer.dump_python(value, mode="json", **options)
        rich = writer.dump_python(value, **options)
    except (ValueError, TypeError) as error:
        place = (*path, *_failing_part(value, writer))
        raise UnwritableError(place, f"cannot be written as JSON: {error}") from None
    return _exact(plain, rich, path)


def _failing_part(value: Any, writer: TypeAdapter[Any]) -> Path:
    """Pydantic does not say where writing failed, so this writes one part at a time."""

    def fails(path: Path) -> bool:
        only: Any = True
        for key in reversed(path):
            only = {key: only}
        try:
            writer.dump_python(value, mode="json", include=only, warnings=False)
        except (ValueError, TypeError):
            return True
        return False

    path: Path = ()
    part, seen = value, set()
    while id(part) not in seen and (members := parts(part)):
        seen.add(id(part))
        keys = (key for key in members if isinstance(key, str | int) and fails((*path, key)))
        if (key := next(keys, None)) is None:
            break
        path, part = (*path, key), members[key]
    return path


def _exact(plain: Any, rich: Any, path: Path) -> Any:
    """Takes from Pydantic's Python form what its JSON form has lost."""
    # It writes a Decimal as a string, where other languages expect a number.
    if isinstance(rich, Decimal) and rich.is_finite() and plain == str(rich):
        return rich
    if isinstance(rich, float) and not math.isfinite(rich) and not isinstance(plain, str):
        raise UnwritableError(path, "is NaN or infinite, which JSON cannot hold")
    if isinstance(rich, SECRETS) and plain and plain == str(rich):
        raise UnwritableError(path, _SECRET)
    if isinstance(plain, dict) and isinstance(rich, dict) and len(plain) == len(rich):
        pairs = zip(plain.items(), rich.values(), strict=True)
        return {key: _exact(part, twin, (*path, key)) for (key, part), twin in pairs}
    if isinstance(plain, list) and isinstance(rich, set | frozenset):
        # The two forms need not have one order, so only this one shows which lists are sets.
        return _plain(rich, path) if _holds_set(rich) else sorted(plain, key=_rank)
    if (
        isinstance(plain, list)
        and isinstance(rich, list | tuple | deque)
        and len(plain) == len(rich)
    ):
        twins = enumerate(zip(plain, rich, strict=True))
        return [_exact(part, twin, (*path, index)) for index, (part, twin) in twins]
    return plain
