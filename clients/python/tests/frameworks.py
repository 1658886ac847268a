"""What the tests of the agent frameworks share."""

from decimal import Decimal

from pydantic import BaseModel
from support import attempts, until_event

from baton import v1

LONG = "1.000000000000000000000000001"


class Order(BaseModel):
    id: int
    amount: Decimal


def careful():
    """An envelope in which `pay` needs approval."""
    envelope = attempts(2)
    envelope.policy.approval_required.append("pay")
    return envelope


def decide(server, sent, **decision):
    asked = until_event(sent, v1.EVENT_REASON_APPROVAL_REQUESTED).content.tool_call
    server.admin.call(v1.DecideApprovalRequest(approval_id=asked.approval_id, **decision))
    return asked


def tokens_by_model(sent):
    models = sent.status().run_usage.models
    return {it.model: it.usage.input_tokens + it.usage.output_tokens for it in models}
