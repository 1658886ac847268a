"""Makes the JSON Schema of what a type reads."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import (
    DataclassArgsSchema,
    DatetimeSchema,
    ModelFieldsSchema,
    TimeSchema,
    TypedDictSchema,
)

from ._aliases import widen_json_schema
from ._reading import adapter

_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]+)?"
# Pydantic leaves a bound on a union or on Any under its own name, which is no keyword.
_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}


def json_schema(kind: Any) -> JsonSchemaValue:
    return adapter(kind).json_schema(schema_generator=_Schema)


class _Schema(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        generated = dict(super().generate_inner(schema))
        for name, keyword in _BOUNDS.items():
            # JSON Schema bounds only numbers. The type's own validator checks the others.
            if isinstance(bound := generated.pop(name, None), int | float):
                generated[keyword] = bound
        return generated

    def model_fields_schema(self, schema: ModelFieldsSchema) -> JsonSchemaValue:
        return widen_json_schema(super().model_fields_schema(schema), schema)

    def typed_dict_schema(self, schema: TypedDictSchema) -> JsonSchemaValue:
        return widen_json_schema(super().typed_dict_schema(schema), schema)

    def dataclass_args_schema(self, schema: DataclassArgsSchema) -> JsonSchemaValue:
        return widen_json_schema(super().dataclass_args_schema(schema), schema)

    def datetime_schema(self, schema: DatetimeSchema) -> JsonSchemaValue:
        return _or_naive(super().datetime_schema(schema), schema, f"{_DATE}T{_TIME}")

    def time_schema(self, schema: TimeSchema) -> JsonSchemaValue:
        return _or_naive(super().time_schema(schema), schema, _TIME)


def _or_naive(
    aware: JsonSchemaValue, schema: DatetimeSchema | TimeSchema, pattern: str
) -> JsonSchemaValue:
    """Baton enforces `format`, which wants an offset that a plain `datetime` need not have."""
    naive = {"type": "string", "pattern": f"^{pattern}$"}
    if "format" not in aware or schema.get("tz_constraint") not in (None, "naive"):
        return aware
    return naive if schema.get("tz_constraint") else {"anyOf": [aware, naive]}
