"""The work that every system carries: 1,024 bytes of JSON in, and 250 out."""

import json
from typing import Any

Json = dict[str, Any]


def encode(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"))


def _padded(value: Json, member: str, size: int) -> Json:
    return value | {member: "x" * (size - len(encode(value | {member: ""})))}


TASK = _padded({}, "text", 1024)
_RESULT = _padded({"read": len(TASK["text"])}, "answer", 250)


def answer(task: Json) -> Json:
    """The result depends on the task, which shows that the worker got all of it."""
    return _RESULT | {"read": len(task["text"])}


def check(result: object) -> None:
    if result != _RESULT:
        raise RuntimeError(f"a round trip gave the wrong result: {result!r}")
