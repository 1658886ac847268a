"""Builds a send's request from its arguments."""

import math
from collections.abc import Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import Any, TypedDict

from baton import v1

from ._amounts import money
from ._file import File, collect
from ._schema import json_schema
from ._writing import encode


class SendOptions(TypedDict, total=False):
    goal: str
    files: Sequence[File]
    key: str
    timeout: float
    delay: float | timedelta
    at: datetime
    fairness_key: str
    align: bool
    tools: Sequence[str] | Set[str]
    labels: Mapping[str, str]
    max_cost: int
    user_token: str
    envelope: v1.Envelope


def send_request(
    to: str | v1.Route, payload: Any, returns: Any, options: SendOptions
) -> v1.SendHandoffRequest:
    if unknown := options.keys() - SendOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    request = v1.SendHandoffRequest(
        envelope=options.get("envelope"),
        idempotency_key=options.get("key", ""),
        user_token=options.get("user_token", ""),
    )
    envelope = request.envelope
    if to:
        envelope.route.MergeFrom(v1.Route(agent=to) if isinstance(to, str) else to)
    if payload is not None:
        envelope.payload_json = encode(payload)
    for file in map(collect, options.get("files", ())):
        envelope.state.artifacts.add(name=file.name, parts=[v1.Part(file=file)])
    if returns not in (None, str):
        envelope.return_contract.output_schema_json = encode(json_schema(returns))
    if options.get("align"):
        envelope.return_contract.align = True
    if "goal" in options:
        envelope.task.goal = options["goal"]
    if "timeout" in options:
        envelope.task.timeout.FromTimedelta(timedelta(seconds=options["timeout"]))
    if "delay" in options and "at" in options:
        raise ValueError("give either delay or at, not both")
    if "delay" in options:
        envelope.task.ClearField("earliest_start")
        envelope.task.delay.FromTimedelta(_delay(options["delay"]))
    if "at" in options:
        envelope.task.ClearField("delay")
        envelope.task.earliest_start.FromDatetime(_moment(options["at"]))
    if "fairness_key" in options:
        envelope.metadata.fairness_key = options["fairness_key"]
    if "tools" in options:
        tools = [options["tools"]] if isinstance(options["tools"], str) else options["tools"]
        # A set has another order in each process, which would make this another send.
        tools = sorted(tools) if isinstance(tools, Set) else tools
        envelope.policy.allowed_tools.CopyFrom(v1.StringList(values=tools))
    if "labels" in options:
        envelope.metadata.labels.update(options["labels"])
    if "max_cost" in options:
        envelope.budget.max_cost = money("max_cost", options["max_cost"])
    return request


def _delay(delay: object) -> timedelta:
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"delay must be seconds or a timedelta, not {type(delay).__name__}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"delay must be finite and not negative, and is {seconds} seconds")
    return timedelta(seconds=seconds)


def _moment(at: object) -> datetime:
    if not isinstance(at, datetime):
        raise TypeError(f"at must be a datetime, not {type(at).__name__}")
    if at.utcoffset() is None:
        raise ValueError(f"at has no time zone: give {at} a tzinfo, such as datetime.UTC")
    return at
