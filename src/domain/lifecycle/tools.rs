//! Calls to tools, and the approvals that some need.

use prost::Message;

use super::transition::{FULL, Transition, noting};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{Word, v1::*},
    },
    domain::{
        policy,
        stored::{ApprovalRecord, Pointer},
    },
};

#[derive(Debug, Clone)]
pub struct AskedCall {
    /// The call as it was asked for. Its decision is not filled in yet.
    pub call: ToolCall,
    /// Equal for calls to one tool with equal arguments.
    pub digest: Vec<u8>,
}

impl Transition<'_> {
    pub(super) fn authorize(&mut self, asked: &AskedCall) -> Result<()> {
        self.check_history(FULL)?;
        self.renew(None);
        let (namespace_state, policy) = (self.namespace()?, self.record.handoff().policy());
        let agent = namespace_state.agent(&self.caller.name, "")?;
        let left = self.working_set.remaining_budget(&self.record);
        let is_spent = left.max_tool_calls == Some(0) || self.spent_limit().is_some();
        let denial =
            policy::denial(&asked.call.tool, policy, agent, namespace_state.role(&agent.role, "")?);
        let mut call = asked.call.clone();
        if let Some(reason) = denial.or(is_spent.then_some(DenialReason::BudgetSpent)) {
            self.deny(call, reason);
            return Ok(());
        }
        if !policy.approval_required.contains(&call.tool) {
            self.allow(call);
            return Ok(());
        }
        let id = self.record.id().to_owned();
        let is_its = |approval: &&mut ApprovalRecord| {
            approval.digest == asked.digest
                && approval.state() != ApprovalState::Withdrawn
                && (approval.state() != ApprovalState::Used || approval.call_id == call.call_id)
        };
        let Some(approval) = self.record.approvals.iter_mut().find(is_its) else {
            return self.request_approval(call, &asked.digest);
        };
        call.approval_id = approval.id(&id);
        match approval.state() {
            ApprovalState::Approved => {
                approval.set_state(ApprovalState::Used);
                approval.call_id.clone_from(&call.call_id);
                self.allow(call);
            }
            ApprovalState::Denied => self.deny(call, DenialReason::ApprovalDenied),
            // Under the same lease this would have been a repeat, and got its first answer.
            ApprovalState::Used => self.deny(call, DenialReason::ApprovalUsed),
            ApprovalState::Pending | ApprovalState::Withdrawn | ApprovalState::Unspecified => {}
        }
        Ok(())
    }

    pub(super) fn withdraw_approval(&mut self, digest: &[u8]) {
        let id = self.record.id().to_owned();
        let is_its =
            |it: &&mut ApprovalRecord| it.digest == digest && it.state() == ApprovalState::Pending;
        let Some(approval) = self.record.approvals.iter_mut().find(is_its) else { return };
        approval.set_state(ApprovalState::Withdrawn);
        let content = EventContent { approval_id: approval.id(&id), ..EventContent::default() };
        self.emit(HandoffState::Working, EventReason::ApprovalWithdrawn, content);
    }

    fn allow(&mut self, mut call: ToolCall) {
        let one = Usage { tool_calls: 1, ..Usage::default() };
        self.consume(ModelUsage { model: String::new(), usage: Some(one) });
        call.set_decision(ToolDecision::Allow);
        self.record_call(EventReason::ToolCallAllowed, call);
    }

    fn deny(&mut self, mut call: ToolCall, reason: DenialReason) {
        call.set_decision(ToolDecision::Deny);
        call.set_denial_reason(reason);
        self.record_call(EventReason::ToolCallDenied, call);
    }

    fn record_call(&mut self, reason: EventReason, call: ToolCall) {
        self.emit(
            HandoffState::Working,
            reason,
            EventContent { tool_call: Some(call), ..EventContent::default() },
        );
    }

    fn request_approval(&mut self, mut call: ToolCall, digest: &[u8]) -> Result<()> {
        let maximum = self.env.limits.max_approvals;
        if self.record.approvals.len() >= maximum as usize {
            return Err(Error::limit("", "max_approvals", maximum));
        }
        let approval = ApprovalRecord {
            request: Some(Pointer {
                sequence: self.next_sequence(),
                bytes: call.encoded_len() as u64 + 256,
            }),
            digest: digest.to_vec(),
            state: ApprovalState::Pending.into(),
            requester: self.caller.name.clone(),
            requested_at_ms: self.env.now_ms,
            ..ApprovalRecord::default()
        };
        call.approval_id = approval.id(self.record.id());
        call.set_decision(ToolDecision::PendingApproval);
        self.record.approvals.push(approval);
        self.effects.is_provisional = true;
        self.record_call(EventReason::ApprovalRequested, call);
        self.check_carried("arguments_json")
    }

    pub(super) fn decide_approval(&mut self, number: u32, approve: bool, note: &str) -> Result<()> {
        self.caller.require(Right::Approve)?;
        self.caller.require_sight(&self.record, self.parent())?;
        let (id, decision) = (
            self.record.id().to_owned(),
            Pointer { sequence: self.next_sequence(), bytes: note.len() as u64 },
        );
        if self.record.is_final() {
            return Err(self.wrong_state("its approvals no longer matter"));
        }
        let approval =
            self.record.approvals.iter_mut().find(|approval| approval.number() == number);
        let approval = approval.ok_or_else(|| {
            Error::at(ErrorReason::NotFound, "approval_id", "there is no such approval")
        })?;
        if self.caller.is_behind(&approval.requester) {
            return Err(Error::denied(
                "an approval is decided by someone other than its requester",
            ));
        }
        if approval.state() != ApprovalState::Pending {
            return Err(Error::new(
                ErrorReason::WrongState,
                format!("the approval is {} already", approval.state().word()),
            ));
        }
        let (state, reason) = match approve {
            true => (ApprovalState::Approved, EventReason::ApprovalGranted),
            false => (ApprovalState::Denied, EventReason::ApprovalDenied),
        };
        approval.set_state(state);
        approval.decision = Some(decision);
        let content = EventContent { approval_id: approval.id(&id), ..noting(note) };
        if !self.record.approvers.contains(&self.caller.name) {
            self.record.approvers.push(self.caller.name.clone());
        }
        self.record.set_generation(&self.caller.name, self.caller.generation);
        let wakes = self.record.state() == HandoffState::Waiting
            && self.record.waits_for() == WaitFor::Approval;
        self.emit(if wakes { HandoffState::Queued } else { self.record.state() }, reason, content);
        self.check_carried("note")
    }
}
