"""Makes a reference a File also where no type asks for one, as in a plain dict."""

from contextlib import suppress
from typing import Any

from pydantic_core import core_schema

from ._aliases import OPAQUE
from ._file import validated
from ._references import KEY


def reading_files(node: Any) -> Any:
    """The core schema, with each `Any` in it looking for references."""
    if type(node) in (list, tuple):
        return type(node)(map(reading_files, node))
    if not isinstance(node, dict):
        return node
    if node.get("type") == "any":
        return core_schema.no_info_plain_validator_function(with_files, ref=node.get("ref"))
    # This is Pydantic's JsonValue, which is to stay plain.
    if node.get("type") == "json-or-python" and node["json_schema"]["type"] == "any":
        return node
    opaque = OPAQUE if isinstance(node.get("type"), str) else ()
    return {key: part if key in opaque else reading_files(part) for key, part in node.items()}


def with_files(value: Any) -> Any:
    if type(value) is list:
        return [with_files(item) for item in value]
    if type(value) is not dict:
        return value
    if KEY in value:
        with suppress(ValueError):
            return validated(value)
    return {key: with_files(member) for key, member in value.items()}
