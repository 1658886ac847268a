"""Reads JSON as a type, without rounding a number."""

import json
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator

from . import _aliases


@lru_cache(maxsize=256)
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@lru_cache(maxsize=256)
def _reader(kind: Any) -> TypeAdapter[Any] | SchemaValidator:
    return _aliases.reader(adapter(kind))


class _WrittenFloat(float):
    """Pydantic makes a Decimal from a float's `str`, so this keeps the zero of 19.90."""

    text: str

    def __str__(self) -> str:
        return self.text


def decode(text: str, kind: Any = Any) -> Any:
    floats_suffice = True

    def number(written: str) -> float | Decimal:
        nonlocal floats_suffice
        nearest = float(written)
        if repr(nearest) == written:
            return nearest
        floats_suffice = False
        if Decimal(repr(nearest)) != Decimal(written):
            return Decimal(written)
        kept = _WrittenFloat(nearest)
        kept.text = written
        return kept

    value = json.loads(text, parse_float=number)
    if floats_suffice:
        return _reader(kind).validate_json(text)
    # Pydantic's own parser would round. Strict mode would refuse a date that is given as text.
    return _reader(kind).validate_python(value, strict=False)
