"""Turns values into JSON and back, without rounding a number."""

import json
import math
from decimal import Decimal
from functools import lru_cache
from typing import Any

import simplejson
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import DatetimeSchema, TimeSchema

_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]+)?"


@lru_cache(maxsize=256)
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class _Schema(GenerateJsonSchema):
    """Baton enforces `format`, which wants an offset that a plain `datetime` need not have."""

    def datetime_schema(self, schema: DatetimeSchema) -> JsonSchemaValue:
        return _or_naive(super().datetime_schema(schema), schema, f"{_DATE}T{_TIME}")

    def time_schema(self, schema: TimeSchema) -> JsonSchemaValue:
        return _or_naive(super().time_schema(schema), schema, _TIME)


def _or_naive(
    aware: JsonSchemaValue, schema: DatetimeSchema | TimeSchema, pattern: str
) -> JsonSchemaValue:
    naive = {"type": "string", "pattern": f"^{pattern}$"}
    if "format" not in aware or schema.get("tz_constraint") not in (None, "naive"):
        return aware
    return naive if schema.get("tz_constraint") else {"anyOf": [aware, naive]}


def schema(kind: Any) -> str:
    return encode(adapter(kind).json_schema(schema_generator=_Schema))


def encode(value: Any) -> str:
    plain = adapter(Any).dump_python(value, mode="json", by_alias=True)
    exact = _with_numbers(plain, adapter(Any).dump_python(value, by_alias=True))
    return simplejson.dumps(exact, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _with_numbers(plain: Any, rich: Any) -> Any:
    """Pydantic writes a Decimal as a string, where other languages expect a number."""
    if isinstance(rich, Decimal) and rich.is_finite() and plain == str(rich):
        return rich
    # It writes NaN and infinity as null, which would change the value without a word.
    if isinstance(rich, float) and not math.isfinite(rich) and plain is None:
        return rich
    if isinstance(plain, dict) and isinstance(rich, dict) and len(plain) == len(rich):
        return dict(zip(plain, map(_with_numbers, plain.values(), rich.values()), strict=True))
    if isinstance(plain, list) and isinstance(rich, list | tuple) and len(plain) == len(rich):
        return list(map(_with_numbers, plain, rich))
    return plain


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
        return adapter(kind).validate_json(text)
    # Pydantic's own parser would round. Strict mode would refuse a date that is given as text.
    return adapter(kind).validate_python(value, strict=False)
