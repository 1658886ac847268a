"""Reads JSON as a type, without rounding a number."""

import json
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from . import _aliases
from ._references import KEY
from ._untyped import reading_files

# The key can also be written with escapes.
_MAY_HOLD_FILES = re.compile(rf"{KEY}|\\u00[567]")


@lru_cache(maxsize=256)
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@lru_cache(maxsize=256)
def _reader(kind: Any, may_hold_files: bool) -> TypeAdapter[Any] | SchemaValidator:
    return _aliases.reader(adapter(kind), reading_files if may_hold_files else None)


class _WrittenFloat(float):
    """Pydantic makes a Decimal from a float's `str`, so this keeps the zero of 19.90."""

    text: str

    def __str__(self) -> str:
        return self.text


def faults(error: Exception) -> str:
    """Names each field that could not be read."""
    if not isinstance(error, ValidationError):
        return repr(error)
    return "; ".join(f"/{'/'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())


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
    reader = _reader(kind, bool(_MAY_HOLD_FILES.search(text)))
    if floats_suffice:
        return reader.validate_json(text)
    # Pydantic's own parser would round. Strict mode would refuse a date that is given as text.
    return reader.validate_python(value, strict=False)
