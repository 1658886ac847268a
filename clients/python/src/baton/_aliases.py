"""Lets a field be read under the name that it is written under, where Pydantic has two."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator

_WITH_FIELDS = ("model-fields", "typed-dict", "dataclass-args")
# These parts of a core schema hold the user's values, or have no part in reading.
OPAQUE = ("default", "expected", "members", "metadata", "serialization")

Paths = list[list[str | int]]


def reader(
    adapter: TypeAdapter[Any], change: Callable[[Any], Any] | None = None
) -> TypeAdapter[Any] | SchemaValidator:
    """Reads all that the adapter reads, and what it writes. `change` is applied to its schema."""
    if not adapter.pydantic_complete:
        adapter.rebuild()
    schema = _widened(change(adapter.core_schema) if change else adapter.core_schema)
    if schema == adapter.core_schema:
        return adapter
    # Pydantic would otherwise use each model's own validator, whatever the schema says.
    return SchemaValidator(schema, _use_prebuilt=False)


def widen_json_schema(json_schema: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Makes an object's JSON Schema take a field under its written name too."""
    fields, properties = _fields(schema), json_schema.get("properties", {})
    for name, field in fields.items():
        listed, written = _listed_name(name, field), _written_name(name, field)
        if written in properties or listed not in properties or _is_taken(written, name, fields):
            continue
        properties[written] = dict(properties[listed])
        if listed in json_schema.get("required", []):
            json_schema["required"].remove(listed)
            either = {"anyOf": [{"required": [listed]}, {"required": [written]}]}
            json_schema.setdefault("allOf", []).append(either)
    return json_schema


def _widened(node: Any) -> Any:
    if type(node) in (list, tuple):
        return type(node)(map(_widened, node))
    if not isinstance(node, dict):
        return node
    opaque = OPAQUE if isinstance(node.get("type"), str) else ()
    copy = {key: part if key in opaque else _widened(part) for key, part in node.items()}
    if node.get("type") in _WITH_FIELDS:
        fields = _fields(node)
        for name, field in _fields(copy).items():
            paths = _read_paths(name, field)
            for key in (_listed_name(name, field), _written_name(name, field)):
                if [key] not in paths and not _is_taken(key, name, fields):
                    field["validation_alias"] = paths = [*paths, [key]]
    return copy


def _fields(schema: Mapping[str, Any]) -> dict[str, Any]:
    fields = schema["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def _read_paths(name: str, field: Mapping[str, Any]) -> Paths:
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return [[alias]]
    return alias if isinstance(alias[0], list) else [alias]


def _written_name(name: str, field: Mapping[str, Any]) -> str:
    return field.get("serialization_alias") or name


def _listed_name(name: str, field: Mapping[str, Any]) -> str:
    """Pydantic's JSON Schema lists a field under this name."""
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return alias
    return next((path[0] for path in alias if isinstance(path, list) and len(path) == 1), name)


def _is_taken(key: str, name: str, fields: dict[str, Any]) -> bool:
    """A key that another field reads keeps that meaning."""
    others = (_read_paths(other, field) for other, field in fields.items() if other != name)
    return any(path[0] == key for paths in others for path in paths)
