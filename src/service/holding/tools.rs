//! A holder asks whether it may call a tool.

use std::sync::Arc;

use super::Holding;
use crate::{
    contract::{envelope::Checks, error::Result, limits::Limits, proto::v1::*},
    domain::{
        audit,
        auth::Caller,
        lifecycle::{AskedCall, HolderAction},
        policy,
    },
    service::handler::serves,
};

const MAX_ARGUMENTS_BYTES: usize = 64 << 10;

serves!(holding: authorize_tool_call, list_permitted_tools);

impl Holding {
    pub async fn authorize_tool_call(
        &self,
        caller: &Arc<Caller>,
        request: AuthorizeToolCallRequest,
    ) -> Result<AuthorizeToolCallResponse> {
        let AuthorizeToolCallRequest {
            lease_token,
            tool,
            arguments_json,
            call_id,
            asker,
            withdraw,
        } = request;
        let mut checks = Checks::new(&self.limits);
        checks.key("asker", &asker);
        checks.finish()?;
        let call = ToolCall { call_id, tool, arguments_json, ..ToolCall::default() };
        let asked = self
            .checker
            .run(call.arguments_json.len(), move |limits| checked(call, limits))
            .await?;
        let no_lease = ToolCall {
            decision: ToolDecision::Deny.into(),
            denial_reason: DenialReason::NoLease.into(),
            ..ToolCall::default()
        };
        if lease_token.is_empty() && caller.lease().is_none() {
            return Ok(answer(&no_lease));
        }
        let lease = self.identity.lease_in(caller, &lease_token, "")?;
        self.identity.screen(&lease, &asked.call).await?;
        if withdraw {
            self.hold(caller, &lease, "", HolderAction::WithdrawApproval(asked.digest)).await?;
            let (decision, message) =
                (ToolDecision::Deny.into(), "the request was withdrawn".into());
            return Ok(AuthorizeToolCallResponse { decision, message, ..Default::default() });
        }
        // The same call id with other arguments is another question.
        let request_id = format!("{}/{}{asker}", asked.call.call_id, hex::encode(&asked.digest));
        let outcome = match self
            .hold(caller, &lease, &request_id, HolderAction::Authorize(asked.clone()))
            .await
        {
            Err(error)
                if matches!(error.reason(), ErrorReason::LeaseLost | ErrorReason::WrongState) =>
            {
                return Ok(answer(&no_lease));
            }
            outcome => outcome?,
        };
        let Some(lease_state) =
            outcome.record.lease_state.as_ref().filter(|_| lease.is_current(&outcome.record))
        else {
            return Ok(answer(&no_lease));
        };
        let pending =
            outcome.record.pending_approvals().find(|approval| approval.digest == asked.digest);
        if let Some(approval) = pending.filter(|_| outcome.sequence.is_none()) {
            let approval_id = approval.id(outcome.record.id());
            return Ok(answer(&ToolCall {
                decision: ToolDecision::PendingApproval.into(),
                approval_id,
                ..asked.call
            }));
        }
        // A program that is run again to repair its result asks again, and has made the call.
        let is_before_repair = outcome.sequence < Some(lease_state.refused_at);
        let record = outcome.record.clone();
        let mut call =
            self.event_of(outcome).await?.content().tool_call.clone().unwrap_or(no_lease);
        if is_before_repair
            && call.decision() == ToolDecision::Allow
            && !call.approval_id.is_empty()
        {
            call.set_decision(ToolDecision::Deny);
            call.set_denial_reason(DenialReason::ApprovalUsed);
        }
        let mut response = answer(&call);
        if call.denial_reason() == DenialReason::ApprovalDenied {
            // Approvals from before a redrive share one event, so all of them are read to find this one.
            let denied = record
                .approvals
                .iter()
                .position(|it| it.digest == asked.digest && it.state() == ApprovalState::Denied);
            let views = self.views.approvals(&record, record.approvals.iter().collect()).await?;
            if let Some(view) =
                denied.and_then(|index| views.get(index)).filter(|view| !view.note.is_empty())
            {
                response.message += &format!(": {}", view.note);
            }
        }
        Ok(response)
    }

    pub async fn list_permitted_tools(
        &self,
        caller: &Arc<Caller>,
        request: ListPermittedToolsRequest,
    ) -> Result<ListPermittedToolsResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, "")?;
        let (record, namespace_state) =
            (self.records.record(&lease.handoff_id).await?, self.registry.namespace(caller)?);
        lease.require_current(&record)?;
        let (policy, agent) = (record.handoff().policy(), namespace_state.agent(&caller.name, "")?);
        let permitted =
            |tool: &&String| policy::denial(tool, policy, agent, &caller.role).is_none();
        Ok(ListPermittedToolsResponse {
            tools: StringList::entries(&policy.allowed_tools)
                .iter()
                .filter(permitted)
                .cloned()
                .collect(),
        })
    }
}

fn checked(call: ToolCall, limits: &Limits) -> Result<AskedCall> {
    let mut checks = Checks::new(limits);
    for (path, name) in [("tool", &call.tool), ("call_id", &call.call_id)] {
        checks.require(!name.is_empty(), path, "is required");
        checks.key(path, name);
    }
    let fits = call.arguments_json.len() <= MAX_ARGUMENTS_BYTES;
    checks.require(fits, "arguments_json", "is over 64 KiB");
    let arguments = checks.json("arguments_json", if fits { &call.arguments_json } else { "" });
    checks.finish()?;
    let digest = audit::hash(
        format!("{}\n{}", call.tool, arguments.map(|value| value.canonical()).unwrap_or_default())
            .as_bytes(),
    );
    Ok(AskedCall { call, digest })
}

fn answer(call: &ToolCall) -> AuthorizeToolCallResponse {
    let tool = &call.tool;
    let message = match call.denial_reason() {
        DenialReason::Unspecified if call.decision() == ToolDecision::Allow => String::new(),
        DenialReason::Unspecified => {
            format!("this call to {tool} waits for the approval {}", call.approval_id)
        }
        DenialReason::NoLease => "no tool may be called without a current lease".into(),
        DenialReason::Disallowed => format!("the handoff's policy forbids {tool}"),
        DenialReason::NotInPolicy => {
            format!("{tool} is not among the tools that the handoff's policy allows")
        }
        DenialReason::NotInRole => format!("{tool} is not among the tools of the agent's role"),
        DenialReason::BudgetSpent => "the budget is spent: give the result that you have".into(),
        DenialReason::ApprovalDenied => format!("an approver refused this call to {tool}"),
        DenialReason::ApprovalUsed => {
            format!("this call to {tool} was allowed once already, and may have been made")
        }
    };
    AuthorizeToolCallResponse {
        decision: call.decision,
        denial_reason: call.denial_reason,
        message,
        approval_id: call.approval_id.clone(),
    }
}
