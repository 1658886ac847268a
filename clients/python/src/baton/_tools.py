"""Asks whether a tool may be called, and waits for its approval."""

from contextlib import aclosing

from baton import v1

from ._endings import Waiting
from ._errors import DeniedError, Stopped, word
from ._lease import Lease

_DECISIONS = (v1.EVENT_REASON_APPROVAL_GRANTED, v1.EVENT_REASON_APPROVAL_DENIED)


async def authorize(lease: Lease, request: v1.AuthorizeToolCallRequest, hold: bool) -> None:
    try:
        await _until_allowed(lease, request, hold)
    except BaseException as error:
        lease.authorize_errors.append(error)
        needs_approval = request.tool in lease.delivery.handoff.policy.approval_required
        if needs_approval and lease.stop.is_set() and not isinstance(error, Exception):
            lease.was_stopped_at_approval = True
        raise
    lease.scopes.note_call()


async def _until_allowed(lease: Lease, request: v1.AuthorizeToolCallRequest, hold: bool) -> None:
    while not lease.stop.is_set():
        # A stop must not drop the answer, since the approval may be used up by then.
        answer: v1.AuthorizeToolCallResponse = await lease.record(request)
        if answer.decision == v1.TOOL_DECISION_ALLOW:
            return
        if answer.decision != v1.TOOL_DECISION_PENDING_APPROVAL:
            raise DeniedError(answer.message, reason=word(v1.DenialReason, answer.denial_reason))
        if not hold:
            lease.end_run(Waiting(v1.WAIT_FOR_APPROVAL))
        await _until_decided(lease, answer.approval_id)
    raise Stopped


async def _until_decided(lease: Lease, approval_id: str) -> None:
    watcher, handoff = lease.interruptible, lease.delivery.handoff
    async with aclosing(watcher.events(handoff.id, handoff.last_sequence)) as events:
        async for event in events:
            if event.reason in _DECISIONS and event.content.approval_id == approval_id:
                return
    raise Stopped
