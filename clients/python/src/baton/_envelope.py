"""Builds a send's request from its arguments."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from baton import v1

from ._file import File, collect
from ._periods import duration, moment
from ._routes import To, routes
from ._schema import json_schema
from ._terms import Terms, member, refuse_unknown, write_terms
from ._writing import encode


class SendOptions(Terms, total=False):
    goal: str
    then: Sequence[To]
    files: Sequence[File]
    key: str
    timeout: float
    delay: float | timedelta
    at: datetime
    fairness_key: str
    align: bool
    labels: Mapping[str, str]
    priority: Literal["low", "normal", "high", "critical"]
    task_id: str
    task_type: str
    conversation_id: str
    user_token: str
    envelope: Mapping[str, Any] | v1.Envelope


def send_request(to: To, payload: Any, returns: Any, options: SendOptions) -> v1.SendHandoffRequest:
    refuse_unknown(options, SendOptions)
    given = options.get("envelope")
    request = v1.SendHandoffRequest(
        envelope=v1.Envelope(**given) if isinstance(given, Mapping) else given,
        idempotency_key=options.get("key", ""),
        user_token=options.get("user_token", ""),
    )
    envelope = request.envelope
    _write_routes(envelope, to, options.get("then", ()))
    write_terms(envelope, options)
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
        envelope.task.delay.FromTimedelta(duration("delay", options["delay"]))
    if "at" in options:
        envelope.task.ClearField("delay")
        envelope.task.earliest_start.FromDatetime(moment("at", options["at"]))
    if "fairness_key" in options:
        envelope.metadata.fairness_key = options["fairness_key"]
    if "labels" in options:
        envelope.metadata.labels.update(options["labels"])
    if "priority" in options:
        word = options["priority"]
        envelope.metadata.priority = member(v1.Priority, "PRIORITY_", "priority", word)
    if "task_id" in options:
        envelope.task.id = options["task_id"]
    if "task_type" in options:
        envelope.task.type = options["task_type"]
    if "conversation_id" in options:
        envelope.metadata.conversation_id = options["conversation_id"]
    return request


def _write_routes(envelope: v1.Envelope, to: To, then: Sequence[To]) -> None:
    later = [then] if isinstance(then, str) else then
    steps = [routes(step) for step in [to or "", *later]]
    if len(steps) > 1 or len(steps[0]) > 1:
        envelope.delivery.steps.extend(v1.Step(routes=step) for step in steps)
    elif to:
        envelope.route.MergeFrom(steps[0][0])
