"""Turns what a handler returned into a submission."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from typing import Any

from baton import v1

from ._errors import TaskError
from ._file import File, collect, collecting
from ._result import Result
from ._writing import UnwritableError, encode


@dataclass(frozen=True)
class Submission:
    request: v1.SubmitResultRequest
    # Those that the request refers to.
    files: Collection[File]


def submission(output: Any, attached: list[File], delivery: v1.Delivery) -> Submission:
    with collecting() as files:
        request = _request(output, delivery)
        request.files.extend(map(collect, attached))
    return Submission(request, files.values())


def _request(output: Any, delivery: v1.Delivery) -> v1.SubmitResultRequest:
    if isinstance(output, v1.ResultPacket):
        return v1.SubmitResultRequest(result=output)
    if isinstance(output, Result):
        return v1.SubmitResultRequest(result=_packet(output, delivery))
    if isinstance(output, str) and not _is_the_value(output, delivery):
        return v1.SubmitResultRequest(raw_text=output)
    try:
        return v1.SubmitResultRequest(result=v1.ResultPacket(output_json=encode(output)))
    except UnwritableError as error:
        # Another attempt would do the work again, and end in the same way.
        message = f"the output cannot be sent: {error}"
        raise TaskError(message, code="result_not_taken", retryable=False) from None


def _packet(result: Result[Any], delivery: v1.Delivery) -> v1.ResultPacket:
    bare = _request(result.output, delivery)
    packet = bare.result if bare.HasField("result") else v1.ResultPacket(output_text=bare.raw_text)
    status = v1.RESULT_STATUS_PARTIAL if result.partial else v1.RESULT_STATUS_COMPLETED
    packet.MergeFrom(
        v1.ResultPacket(status=status, confidence=result.confidence, summary=result.summary)
    )
    return packet


def _is_the_value(text: str, delivery: v1.Delivery) -> bool:
    """Read as a model's text, a bare `spam` would be refused for holding no JSON."""
    if isinstance(text, Enum):
        return True
    contract = delivery.envelope.return_contract
    written = delivery.bundled_output_schema_json or contract.output_schema_json
    if not written or delivery.handoff.steps_left:
        return False
    schema = json.loads(written)
    choices = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    choices = [_resolved(choice, schema) for choice in choices]
    if any(text in choice.get("enum", [choice.get("const")]) for choice in choices):
        return True
    kinds = [kind for choice in choices for kind in _kinds(choice) if kind != "null"]
    return set(kinds) == {"string"} and not _is_json_string_or_null(text)


def _resolved(choice: Any, schema: dict[str, Any]) -> dict[str, Any]:
    if isinstance(choice, dict) and choice.get("$ref", "").startswith("#/$defs/"):
        choice = schema.get("$defs", {}).get(choice["$ref"].removeprefix("#/$defs/"))
    return choice if isinstance(choice, dict) else {}


def _kinds(choice: dict[str, Any]) -> list[str]:
    # The server may still find a listed value in the text.
    kind = "listed" if choice.keys() & {"enum", "const"} else choice.get("type", "any")
    return kind if isinstance(kind, list) else [kind]


def _is_json_string_or_null(text: str) -> bool:
    try:
        return text.lstrip().startswith(('"', "null")) and isinstance(json.loads(text), str | None)
    except ValueError:
        return False
