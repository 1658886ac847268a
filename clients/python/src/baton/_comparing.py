"""Finds where a value differs from what was read back."""

import dataclasses
import pickle
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

SECRETS = (Secret, SecretBytes, SecretStr)

Path = tuple[Any, ...]


def difference(sent: Any, arrived: Any, path: Path) -> tuple[Path, Any] | None:
    """Gives the first place that differs, and what was sent there.

    It goes field by field, because a model's own `==` may look at only some of them.
    """
    ours, theirs = parts(sent), parts(arrived)
    if ours is None or theirs is None:
        return None if _is_same(sent, arrived) else (path, sent)
    for key, part in ours.items():
        if key not in theirs:
            return (*path, key), part
        if found := difference(part, theirs[key], (*path, key)):
            return found
    return None if len(ours) == len(theirs) and _family(sent) is _family(arrived) else (path, sent)


def parts(value: Any) -> dict[Any, Any] | None:
    """The members of a model or a container, by name or index."""
    if isinstance(value, BaseModel):
        fields = {name: getattr(value, name, None) for name in type(value).__pydantic_fields__}
        return fields | (value.__pydantic_extra__ or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def _family(value: Any) -> type:
    """Values of two families are unequal, even if their parts are equal."""
    if isinstance(value, BaseModel):
        return value.__pydantic_generic_metadata__["origin"] or type(value)
    return next((kind for kind in (dict, list, tuple) if isinstance(value, kind)), type(value))


def _is_same(sent: Any, arrived: Any) -> bool:
    # In the hour that a clock change repeats, a time equals none in another zone.
    if isinstance(sent, datetime) and isinstance(arrived, datetime):
        return sent == arrived or sent.isoformat() == arrived.isoformat()
    with suppress(Exception):
        if sent == arrived:
            return True
    # Some types have no `==` that gives an answer, such as arrays and plain classes.
    with suppress(Exception):
        return type(sent) is type(arrived) and pickle.dumps(sent) == pickle.dumps(arrived)
    return False
