"""An output, with what its writer says of it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic

from typing_extensions import TypeVar

from baton import v1

from ._reading import decode
from ._writing import encode

T = TypeVar("T", default=Any)


@dataclass(frozen=True)
class Result(Generic[T]):
    """A handler may return one, and `Handoff.outcome` gives one."""

    output: T
    _: KW_ONLY
    # Part of the work is done, and no more will be. The output need not fit.
    partial: bool = False
    # From 0 to 1.
    confidence: float | None = None
    summary: str = ""


def output_of(packet: v1.ResultPacket, returns: Any) -> Any:
    text, json = packet.output_text, packet.output_json
    if returns is str and json.startswith('"'):
        return decode(json)
    if returns is str or (returns is None and not json):
        return text or json
    return decode(json or encode(text), returns or Any)
