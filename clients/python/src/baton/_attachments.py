"""Finds the files in what was delivered and in a result."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from baton import v1

from ._comparing import parts
from ._file import File, file_at, received_from
from ._sources import Origin
from ._untyped import with_files


def given_in(delivery: v1.Delivery, origin: Origin) -> list[File]:
    transfer, envelope = delivery.transfer, delivery.envelope
    state = transfer.state if transfer.HasField("state") else envelope.state
    answers = (turn for turn in delivery.handoff.dialogue if turn.is_answer)
    found = [
        *_in_parts(state.artifacts, origin),
        *in_json(transfer.payload_json or envelope.payload_json, origin),
        *in_result(delivery.previous_result, origin),
        *_in_parts(answers, origin),
    ]
    return list(dict.fromkeys(found))


def in_result(result: v1.ResultPacket, origin: Origin) -> list[File]:
    found = [*_in_parts(result.artifacts, origin), *in_json(result.output_json, origin)]
    return list(dict.fromkeys(found))


def _in_parts(wholes: Iterable[v1.Artifact | v1.DialogueTurn], origin: Origin) -> Iterator[File]:
    for part in (part for whole in wholes for part in whole.parts):
        if part.HasField("file"):
            yield file_at(part.file, origin)
        yield from in_json(part.json, origin)


def in_json(text: str, origin: Origin | None = None) -> list[File]:
    with received_from(origin):
        return list(_in_value(with_files(json.loads(text or "null"))))


def _in_value(value: Any) -> Iterator[File]:
    if isinstance(value, File):
        yield value
    for member in (parts(value) or {}).values():
        yield from _in_value(member)
