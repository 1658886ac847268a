//! The `handoff/v1` form.

use super::mapping::{self, Key, alias, key};
use crate::contract::{
    error::Result,
    json::Json,
    proto::v1::{Delivery, Refusal, SendHandoffRequest, task::Due},
};

pub const FORM: &str = "handoff/v1";

/// Fields of `SendHandoffRequest`.
pub const KEYS: &[Key] = &[
    key("packet_id", "idempotency_key"),
    key("route", "envelope.route"),
    key("task.id", "envelope.task.id"),
    key("task.expected_revision", "envelope.task.expected_revision"),
    key("task.goal", "envelope.task.goal"),
    key("task.skill_hint", "envelope.task.type"),
    key("task.success_criteria", "envelope.task.success_criteria"),
    key("task.deadline_iso", "envelope.task.deadline"),
    key("task.timeout", "envelope.task.timeout"),
    key("task.accept_by", "envelope.task.accept_by"),
    key("task.earliest_start", "envelope.task.earliest_start"),
    key("task.delay", "envelope.task.delay"),
    key("task.scope_boundary", "envelope.task.in_scope"),
    key("task.out_of_scope", "envelope.task.out_of_scope"),
    key("task.required_tools", "envelope.task.required_tools"),
    key("task.permitted_tools", "envelope.policy.allowed_tools"),
    key("payload", "envelope.payload_json"),
    key("context.summary", "envelope.context.summary"),
    key("context.decisions_made", "envelope.context.decisions"),
    key("context.constraints", "envelope.context.constraints"),
    key("context.prior_failures", "envelope.context.prior_failures"),
    alias("context.do_not_retry", "envelope.context.prior_failures"),
    key("state", "envelope.state"),
    key("policy.classification", "envelope.policy.classification"),
    key("policy.disallowed_actions", "envelope.policy.disallowed_actions"),
    key("policy.approval_required", "envelope.policy.approval_required"),
    key("policy.scopes", "envelope.policy.scopes"),
    // A secret, so it is never written.
    alias("user_token", "user_token"),
    key("budget", "envelope.budget"),
    key("return_contract.output_schema", "envelope.return_contract.output_schema_json"),
    key("return_contract.output_format", "envelope.return_contract.format"),
    key("return_contract.return_path", "envelope.return_contract.return_path"),
    key("return_contract.acceptance_criteria", "envelope.return_contract.acceptance_criteria"),
    key("return_contract.min_confidence", "envelope.return_contract.min_confidence"),
    key("return_contract.reviewer", "envelope.return_contract.reviewer"),
    key("return_contract.align", "envelope.return_contract.align"),
    key("delivery", "envelope.delivery"),
    key("metadata.sender_id", "expected_sender"),
    key("metadata.sender_framework", "envelope.metadata.sender_framework"),
    key("metadata.protocol_version", "envelope.metadata.protocol_version"),
    key("metadata.conversation_id", "envelope.metadata.conversation_id"),
    key("metadata.priority", "envelope.metadata.priority"),
    key("metadata.fairness_key", "envelope.metadata.fairness_key"),
    key("metadata.reason", "envelope.metadata.reason"),
    key("metadata.labels", "envelope.metadata.labels"),
    key("metadata.unverified_lineage", "envelope.metadata.unverified_lineage"),
    key("metadata.trace_id", "trace.trace_id"),
    key("metadata.traceparent", "trace.traceparent"),
    key("metadata.tracestate", "trace.tracestate"),
    key("metadata.extensions", "envelope.metadata.extensions_json"),
    alias("policy.allowed_tools", "envelope.policy.allowed_tools"),
    alias("metadata.permitted_tools", "envelope.policy.allowed_tools"),
];

/// Fields of `Delivery`: what a receiver gets besides what the sender wrote.
pub const ATTEMPT_KEYS: &[Key] = &[
    key("handoff_id", "handoff.id"),
    key("number", "handoff.attempt"),
    key("stage", "handoff.stage"),
    key("checkpoint", "handoff.checkpoint_json"),
    key("dialogue", "handoff.dialogue"),
    key("draft.json", "draft.output_json"),
    key("draft.text", "draft.output_text"),
    key("lineage", "handoff.lineage"),
    key("parent_id", "handoff.parent_id"),
    key("steps_left", "handoff.steps_left"),
    key("previous_result.json", "previous_result.output_json"),
    key("previous_result.text", "previous_result.output_text"),
    key("previous_result.summary", "previous_result.summary"),
    key("previous_result.artifacts", "previous_result.artifacts"),
    key("children", "children"),
    key("approvals", "handoff.approvals"),
    key("policy_checksum", "handoff.policy_checksum"),
];

pub fn write(request: &SendHandoffRequest) -> Result<Json> {
    let mut out = Json::object([("packet_schema", FORM.into())]);
    mapping::write(KEYS, request, &mut out)?;
    Ok(out)
}

/// An output that was refused, for a receiver that is to repair it.
#[derive(Clone, Copy)]
pub struct Repair<'a> {
    pub output: &'a str,
    pub refusal: &'a Refusal,
}

/// The send as it holds for this attempt: with the policy, budget, state and deadline in force, and with
/// Baton's record of failures after the sender's own.
pub fn as_delivered(delivery: &Delivery) -> SendHandoffRequest {
    let (handoff, mut envelope) = (delivery.handoff(), delivery.envelope().clone());
    envelope.policy.clone_from(&handoff.policy);
    envelope.task_mut().due = handoff.deadline.map(Due::Deadline);
    envelope.task_mut().delay = None;
    if !delivery.output_schema().is_empty() {
        envelope.return_contract_mut().output_schema_json = delivery.output_schema().to_owned();
    }
    envelope.budget = delivery.remaining_budget;
    if handoff.steps_left > 0 {
        envelope.return_contract = None;
    }
    // Baton delivers the result, and the URL may hold a secret of the sender's.
    envelope
        .return_contract
        .iter_mut()
        .filter(|contract| contract.return_url().is_some())
        .for_each(|contract| contract.return_path.clear());
    if let Some(transfer) = &delivery.transfer {
        envelope.state = transfer.state.clone().or(envelope.state);
        envelope.metadata_mut().reason.clone_from(&transfer.reason);
        if !transfer.payload_json.is_empty() {
            envelope.payload_json.clone_from(&transfer.payload_json);
        }
    }
    for failure in &handoff.failures {
        let failures = envelope.context_mut().prior_failures.get_or_insert_default();
        failures.values.push(format!("Attempt {}: {}", failure.attempt, failure.message));
    }
    SendHandoffRequest {
        envelope: Some(envelope),
        idempotency_key: handoff.packet_id().to_owned(),
        trace: handoff.trace.clone(),
        expected_sender: handoff.sender.clone(),
        ..Default::default()
    }
}

/// The packet that a receiver's program reads. It holds no credential.
pub fn write_delivery(delivery: &Delivery, repair: Option<Repair<'_>>) -> Result<Json> {
    let mut out = write(&as_delivered(delivery))?;
    mapping::write(ATTEMPT_KEYS, delivery, out.entry("attempt"))?;
    if let Some(Repair { output, refusal }) = repair {
        *out.entry("attempt.repair.text") = refusal.repair_text.as_str().into();
        *out.entry("attempt.repair.output") = output.into();
    }
    Ok(out)
}

impl crate::contract::proto::v1::Handoff {
    /// What a result replies to.
    pub(crate) fn packet_id(&self) -> &str {
        if self.idempotency_key.is_empty() { &self.id } else { &self.idempotency_key }
    }
}
