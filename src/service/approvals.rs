//! Calls to tools: asking, and approving.

use std::sync::Arc;

use super::{Broker, paging::Page};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        limits::Limits,
        proto::v1::*,
    },
    domain::{
        audit,
        auth::Caller,
        lifecycle::{Action, AskedCall, HolderAction},
        policy,
        stored::{ApprovalRecord, Record},
    },
    storage::{Filter, Tag},
};

const MAX_ARGUMENTS_BYTES: usize = 64 << 10;
const MAX_EARLIER: usize = 10;

impl Broker {
    pub async fn authorize_tool_call(
        &self,
        caller: &Arc<Caller>,
        request: AuthorizeToolCallRequest,
    ) -> Result<AuthorizeToolCallResponse> {
        let AuthorizeToolCallRequest { lease_token, tool, arguments_json, call_id } = request;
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
        let lease = self.lease_in(caller, &lease_token, "")?;
        self.screen(&lease, &asked.call).await?;
        // The same call id with other arguments is another question.
        let request_id = format!("{}/{}", asked.call.call_id, hex::encode(&asked.digest));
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
            let views = self.approvals(&record, record.approvals.iter().collect()).await?;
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
        let lease = self.lease_in(caller, &request.lease_token, "")?;
        let (record, namespace_state) =
            (self.record(&lease.handoff_id).await?, self.namespace(caller)?);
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

    pub async fn list_approvals(
        &self,
        caller: &Arc<Caller>,
        request: ListApprovalsRequest,
    ) -> Result<ListApprovalsResponse> {
        caller.require(Right::Observe).or_else(|_| caller.require(Right::Approve))?;
        let last = Some(&request.page_token)
            .filter(|token| !token.is_empty())
            .map(|token| split_id("page_token", token))
            .transpose()?;
        // The last page may have ended among one handoff's approvals, so that handoff is read again.
        let before = last.as_ref().map(|(handoff_id, _)| format!("{handoff_id}0"));
        let mut filter =
            Filter { before, ..Filter::tagged(&caller.namespace, [Tag::PendingApproval]) };
        let mut page = Page::<Approval>::new(request.page_size, &self.limits);
        while !page.has_more
            && let Some(records) = self.next_page(&mut filter).await?
        {
            for record in records.iter().filter(|record| caller.require_sight(record, None).is_ok())
            {
                let seen = last
                    .as_ref()
                    .filter(|(id, _)| id == record.id())
                    .map_or(0, |(_, number)| *number);
                let wanted = record
                    .pending_approvals()
                    .filter(|approval| !page.has_more && approval.number() > seen)
                    .collect();
                let mut views = self.approvals(record, wanted).await?;
                self.add_earlier(caller, record, &mut views).await?;
                page.extend(views);
            }
        }
        let (approvals, next_page_token) = page.finish(|approval| &approval.id);
        Ok(ListApprovalsResponse { approvals, next_page_token })
    }

    pub async fn decide_approval(
        &self,
        caller: &Arc<Caller>,
        request: DecideApprovalRequest,
    ) -> Result<DecideApprovalResponse> {
        caller.require(Right::Approve)?;
        let (handoff_id, approval) = split_id("approval_id", &request.approval_id)?;
        let action =
            Action::Decide { approval, approve: request.approve, note: self.note(request.note)? };
        self.change(
            caller,
            &format!("decide {approval}"),
            &handoff_id,
            &request.request_id,
            action,
        )
        .await?;
        Ok(DecideApprovalResponse {})
    }

    /// Tells of each pending one when the same call was approved or made before.
    pub(super) async fn add_earlier(
        &self,
        caller: &Caller,
        record: &Record,
        views: &mut [Approval],
    ) -> Result<()> {
        for pending in record.pending_approvals() {
            let id = pending.id(record.id());
            let Some(view) = views.iter_mut().find(|view| view.id == id) else { continue };
            let filter = Filter::tagged(&record.namespace, [Tag::Approved(&pending.digest)]);
            let others = self.store.reader().await?.list(&filter, MAX_EARLIER).await?;
            for other in others.iter().filter(|other| caller.require_sight(other, None).is_ok()) {
                let same = other.granted_approvals().filter(|it| it.digest == pending.digest);
                view.earlier.extend(
                    same.map(|it| EarlierApproval { id: it.id(other.id()), state: it.state }),
                );
            }
            view.earlier.truncate(MAX_EARLIER);
        }
        Ok(())
    }

    /// Some of a record's approvals, with what their events hold.
    pub(super) async fn approvals(
        &self,
        record: &Record,
        wanted: Vec<&ApprovalRecord>,
    ) -> Result<Vec<Approval>> {
        let pointers =
            wanted.iter().flat_map(|approval| [approval.request, approval.decision]).flatten();
        let events =
            self.events_at(record.id(), pointers.map(|pointer| pointer.sequence).collect()).await?;
        // Those from before a redrive stand in the first event, in order.
        let mut inherited = events.get(&1).into_iter().flat_map(|sent| &sent.content().approvals);
        let view = |approval: &ApprovalRecord| {
            if approval.number() == 1 {
                return inherited.next().cloned();
            }
            let (request, decision) = (
                events.get(&approval.number())?,
                approval.decision.and_then(|at| events.get(&at.sequence)),
            );
            let call = request.content().tool_call.clone()?;
            Some(Approval {
                id: call.approval_id,
                handoff_id: record.id().to_owned(),
                tool: call.tool,
                arguments_json: call.arguments_json,
                state: approval.state,
                requester: approval.requester.clone(),
                request_time: request.time,
                earlier: Vec::new(),
                approver: decision.map(|event| event.actor.clone()).unwrap_or_default(),
                note: decision.map(|event| event.content().note.clone()).unwrap_or_default(),
                call_id: if approval.call_id.is_empty() {
                    call.call_id
                } else {
                    approval.call_id.clone()
                },
            })
        };
        Ok(wanted.into_iter().filter_map(view).collect())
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

/// The handoff and the number in an approval's id.
fn split_id(path: &str, id: &str) -> Result<(String, u32)> {
    let parts = id.trim().split_once('.').and_then(|(id, number)| {
        Some((uuid::Uuid::try_parse(id).ok()?.to_string(), number.parse().ok()?))
    });
    parts.ok_or_else(|| Error::invalid(path, "is no approval's id"))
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
