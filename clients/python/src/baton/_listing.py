"""Lists handoffs and pending approvals."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

from baton import v1

from ._connection import Connection
from ._periods import moment
from ._reading import decode
from ._routes import Names, names
from ._terms import member, refuse_unknown


class Filters(TypedDict, total=False):
    search: str
    states: Names
    agent: str
    sender: str
    labels: Mapping[str, str]
    key: str
    parent_id: str
    conversation_id: str
    task_id: str
    task_type: str
    failure_code: str
    build: str
    dead_letters: bool
    since: datetime
    until: datetime


@dataclass(frozen=True)
class HandoffSummary:
    """A handoff in a list. `client.handoff(summary.id)` has its content."""

    id: str
    state: str
    title: str
    sender: str
    agent: str
    labels: Mapping[str, str]
    parent_id: str
    failure_code: str
    created: datetime


@dataclass(frozen=True)
class Approval:
    """A tool call that waits for someone's decision."""

    id: str
    handoff_id: str
    requester: str
    tool: str
    arguments: Any


def state_of(handoff: v1.Handoff) -> str:
    """A newer server may send a state that is unknown."""
    known = v1.HandoffState.DESCRIPTOR.values_by_number.get(handoff.state)
    return known.name.removeprefix("HANDOFF_STATE_").lower() if known else str(handoff.state)


def list_request(filters: Filters) -> v1.ListHandoffsRequest:
    refuse_unknown(filters, Filters)
    fields: dict[str, Any] = dict(filters)
    fields["idempotency_key"] = fields.pop("key", "")
    words = names(filters.get("states", ()))
    fields["states"] = [member(v1.HandoffState, "HANDOFF_STATE_", "a state", w) for w in words]
    for name in fields.keys() & {"since", "until"}:
        fields[name] = moment(name, fields[name])
    return v1.ListHandoffsRequest(**fields)


async def handoffs(
    connection: Connection, request: v1.ListHandoffsRequest
) -> AsyncGenerator[HandoffSummary, None]:
    async for page in _pages(connection, request):
        for it in page.handoffs:
            yield HandoffSummary(
                id=it.id,
                state=state_of(it),
                title=it.title,
                sender=it.sender,
                agent=it.agent,
                labels=dict(it.labels),
                parent_id=it.parent_id,
                failure_code=it.failure_code,
                created=it.create_time.ToDatetime(UTC),
            )


async def approvals(connection: Connection) -> list[Approval]:
    return [
        Approval(it.id, it.handoff_id, it.requester, it.tool, decode(it.arguments_json or "null"))
        async for page in _pages(connection, v1.ListApprovalsRequest())
        for it in page.approvals
    ]


async def _pages(
    connection: Connection, request: v1.ListHandoffsRequest | v1.ListApprovalsRequest
) -> AsyncGenerator[Any, None]:
    while True:
        page = await connection.call(request)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
