//! What the holder of a lease does.

use std::sync::Arc;

use prost::Message;

use super::{
    Broker,
    requests::{caller_key, handoff_id, lease_key, lease_period},
};
use crate::{
    contract::{
        envelope::{self, Checks},
        error::{Error, Result},
        limits::MAX_PERIOD_MS,
        packet,
        proto::{
            time::{duration, timestamp_ms},
            v1::{acknowledgment::Answer, *},
        },
    },
    domain::{
        auth::{Caller, LeaseId},
        lifecycle::{Action, Command, HolderAction, NewRoutes, Outcome, Submitted},
        routing::qualified,
        stored::Record,
    },
};

impl Broker {
    pub async fn acknowledge_handoff(
        &self,
        caller: &Arc<Caller>,
        request: AcknowledgeHandoffRequest,
    ) -> Result<AcknowledgeHandoffResponse> {
        let lease = self.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.screen(&lease, &request).await?;
        let acknowledgment = request.acknowledgment.unwrap_or_default();
        check_acknowledgment(&acknowledgment, Checks::new(&self.limits))?;
        let action = HolderAction::Acknowledge(acknowledgment);
        let Outcome { record, .. } = self.hold(caller, &lease, &request.request_id, action).await?;
        Ok(AcknowledgeHandoffResponse {
            lease: self.lease(&record).filter(|_| lease.is_current(&record)),
        })
    }

    pub async fn report_progress(
        &self,
        caller: &Arc<Caller>,
        request: ReportProgressRequest,
    ) -> Result<ReportProgressResponse> {
        let lease = self.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.screen(&lease, &request).await?;
        let bytes = request.encoded_len();
        let ReportProgressRequest {
            note, fraction, chunk, usage, checkpoint_json, request_id, ..
        } = request;
        let content = EventContent {
            note,
            fraction,
            chunk,
            usage,
            checkpoint_json,
            ..EventContent::default()
        };
        let period = request.lease_period;
        let action = self.checker.run(bytes, move |limits| {
            let mut checks = Checks::new(limits);
            let period_ms = lease_period(period, &mut checks);
            check_report(&content, checks)?;
            Ok(HolderAction::Report { content: Box::new(content), period_ms })
        });
        let Outcome { record, remaining, .. } =
            self.hold(caller, &lease, &request_id, action.await?).await?;
        Ok(match self.lease(&record).filter(|_| lease.is_current(&record)) {
            Some(lease) => ReportProgressResponse {
                lease: Some(lease),
                remaining_budget: Some(remaining).filter(|budget| *budget != Budget::default()),
                ..Default::default()
            },
            None => ReportProgressResponse {
                lease: None,
                stop: true,
                stop_reason: record.handoff().reason,
                remaining_budget: None,
            },
        })
    }

    /// Renews a lease for a receiver that sends no heartbeats: until its estimate, or else for so
    /// long that a retry still fits before the deadline.
    pub async fn renew_unattended(
        &self,
        caller: &Arc<Caller>,
        lease_token: String,
        estimate: Option<prost_types::Timestamp>,
    ) -> Result<Lease> {
        let lease = self.lease_in(caller, &lease_token, "")?;
        let heartbeat = HolderAction::Report { content: Box::default(), period_ms: None };
        let Outcome { record, remaining, .. } = self.hold(caller, &lease, "", heartbeat).await?;
        let now_ms = self.now_ms();
        let left_ms = record.deadline_from_ms(now_ms) - now_ms;
        // An estimate that has passed says nothing of when the receiver will be done.
        let period_ms = match estimate.map(|at| timestamp_ms(at) - now_ms).filter(|ms| *ms > 0) {
            Some(estimate_ms) => estimate_ms.min(left_ms),
            None if record.may_be_retried() && remaining.max_retries != Some(0) => left_ms / 2,
            None => left_ms,
        };
        let lease_period = Some(duration(period_ms.clamp(1000, MAX_PERIOD_MS)));
        let request = ReportProgressRequest { lease_token, lease_period, ..Default::default() };
        let renewed = self.report_progress(caller, request).await?.lease;
        renewed.ok_or_else(|| Error::new(ErrorReason::LeaseLost, "the handoff has just ended"))
    }

    pub async fn submit_result(
        &self,
        caller: &Arc<Caller>,
        request: SubmitResultRequest,
    ) -> Result<SubmitResultResponse> {
        let lease = self.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.screen(&lease, &request).await?;
        let submission = request
            .submission
            .ok_or_else(|| Error::invalid("result", "a result or raw text is required"))?;
        if let submit_result_request::Submission::Result(packet) = &submission {
            let mut checks = Checks::new(&self.limits);
            checks.key("result.question_key", &packet.question_key);
            checks.finish()?;
        }
        let checkpoint = self.checkpoint(request.checkpoint_json).await?;
        let sent = self.event_at(&lease.handoff_id, 1).await?;
        // The lease fences the step too: if the step has moved, the result is not taken anyway. Only a
        // child can get another schema, and its first event has a policy.
        let may_have_moved =
            sent.content().envelope().delivery().steps.len() > 1 || sent.content().policy.is_some();
        let (binding, output_schema) = if may_have_moved {
            let record = self.record(&lease.handoff_id).await?;
            let is_last_step = record.handoff().steps_left == 0;
            let binding =
                if is_last_step { self.send_in_force(&record).await? } else { Arc::default() };
            (binding, record.content().output_schema)
        } else {
            (sent, None)
        };
        let namespace_state = self.namespace_for(caller, binding.content().envelope()).await?;
        let judged = self.checker.submission(submission, binding.clone(), &namespace_state).await?;
        let review = if judged.refusal().is_none() {
            self.review_of(binding, judged.packet()).await?
        } else {
            None
        };
        let restarts_for_repair = request.restarts_for_repair;
        let submitted =
            Submitted { checkpoint, review, restarts_for_repair, output_schema, judged };
        let action = HolderAction::Submit(Box::new(submitted));
        let event =
            self.event_of(self.hold(caller, &lease, &request.request_id, action).await?).await?;
        Ok(SubmitResultResponse { state: event.state, refusal: event.content().refusal.clone() })
    }

    pub async fn transfer_handoff(
        &self,
        caller: &Arc<Caller>,
        request: TransferHandoffRequest,
    ) -> Result<TransferHandoffResponse> {
        self.transfer(caller, request, None).await.map(|()| TransferHandoffResponse {})
    }

    /// A send from the agent that is at work on its task passes that handoff on. Gives its id if so.
    pub async fn transfer_task(
        &self,
        caller: &Arc<Caller>,
        send: &SendHandoffRequest,
    ) -> Result<Option<String>> {
        let task_id = &send.envelope().task().id;
        // The key outlives the lease, since a repeat comes when the caller has none.
        let key = caller_key(caller, "transfer", "", &send.idempotency_key)
            .filter(|key| !key.contains(char::is_control));
        let known = self.store.reader().await?.requests(key.iter().cloned().collect()).await?;
        if let Some((id, _)) = known.into_values().next()
            && self.record(&id).await?.handoff().task_id == *task_id
        {
            return Ok(Some(id));
        }
        let Some((id, current)) = self.lease_on_task(caller, task_id).await? else {
            return Ok(None);
        };
        let lease_token =
            if send.lease_token.is_empty() { current } else { send.lease_token.clone() };
        let request = TransferHandoffRequest { lease_token, ..packet::as_transfer(send)? };
        self.transfer(caller, request, key).await.map(|()| Some(id))
    }

    async fn transfer(
        &self,
        caller: &Arc<Caller>,
        request: TransferHandoffRequest,
        key: Option<String>,
    ) -> Result<()> {
        let lease = self.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.screen(&lease, &request).await?;
        let bytes = request.encoded_len();
        let new = NewRoutes {
            routes: request.routes,
            transfer: request.transfer.unwrap_or_default(),
            policy: request.policy.unwrap_or_default(),
            checkpoint: request.checkpoint_json,
            input_violations: Default::default(),
        };
        let mut new = self
            .checker
            .run(bytes, move |limits| check_transfer(&new, Checks::new(limits)).map(|()| new))
            .await?;

        // What this transfer leaves unsaid stays as an earlier one had it.
        let record = self.record(&lease.handoff_id).await?;
        let content = self.content(&record, true).await?;
        let earlier = content.transfer.clone().unwrap_or_default();
        new.transfer.state = new.transfer.state.or(earlier.state);
        if new.transfer.payload_json.is_empty() {
            new.transfer.payload_json = earlier.payload_json;
        }
        let payload = Some(&new.transfer.payload_json)
            .filter(|text| !text.is_empty())
            .unwrap_or(&content.envelope().payload_json);
        let later = record
            .plan()
            .steps
            .iter()
            .skip(record.position().step as usize + 1)
            .flat_map(|step| &step.routes);
        let routes: Vec<_> = new.routes.iter().chain(later).cloned().collect();
        new.input_violations = self
            .checker
            .input_violations(
                &routes,
                &record.handoff().task_type,
                payload,
                &self.namespace(caller)?,
            )
            .await;
        let mut command = held_command(
            caller,
            &lease,
            &request.request_id,
            HolderAction::Transfer(Box::new(new)),
        );
        command.request_key = key.or(command.request_key);
        let Outcome { record, .. } = self.carry_out(command).await?;
        if record.id() == lease.handoff_id {
            return Ok(());
        }
        let cause = format!("was used to transfer the handoff {}", record.id());
        Err(Error::at(ErrorReason::IdempotencyKeyReused, "idempotency_key", cause))
    }

    /// The handoff in which the caller is at work on a task, and its lease token.
    async fn lease_on_task(
        &self,
        caller: &Caller,
        task_id: &str,
    ) -> Result<Option<(String, String)>> {
        let id = match caller.lease() {
            Some(lease) => Some(lease.handoff_id.clone()),
            None if task_id.contains(char::is_control) => None,
            None => self
                .store
                .reader()
                .await?
                .task_claims(vec![qualified(&caller.namespace, task_id)])
                .await?
                .pop()
                .map(|(_, claim)| claim.handoff_id),
        };
        let Some(id) = id.filter(|_| !task_id.is_empty()) else { return Ok(None) };
        let record = self.record(&id).await?;
        Ok(self
            .lease(&record)
            .filter(|_| caller.holds(&record) && record.handoff().task_id == task_id)
            .map(|lease| (id, lease.token)))
    }

    /// A name for a lease that is no secret, for a door that keeps tokens from its clients.
    pub fn lease_name(&self, token: &str) -> String {
        LeaseId::verify(token, &self.keyring).map(|lease| lease.name()).unwrap_or_default()
    }

    /// The token of the lease with that name, if the caller holds it.
    pub async fn lease_named(&self, caller: &Caller, name: &str) -> Result<String> {
        let (id, _) = name
            .split_once('.')
            .ok_or_else(|| Error::invalid("work_id", "is not from take_work"))?;
        let record = self.visible(caller, &handoff_id("work_id", id)?).await?;
        let lease =
            LeaseId::of(&record).filter(|lease| caller.holds(&record) && lease.name() == name);
        let lost = || Error::new(ErrorReason::LeaseLost, "this work is no longer yours: stop it");
        lease.map(|lease| lease.token(&self.keyring)).ok_or_else(lost)
    }

    /// The handoff that a lease of the caller's is on.
    pub fn handoff_under(&self, caller: &Caller, lease_token: &str) -> Result<String> {
        self.lease_in(caller, lease_token, "").map(|lease| lease.handoff_id)
    }

    /// The lease that a call is about: the one that it names, or the one that is its credential.
    pub(super) fn lease_in(
        &self,
        caller: &Caller,
        token: &str,
        request_id: &str,
    ) -> Result<LeaseId> {
        self.checks(request_id).finish()?;
        if token.is_empty() {
            return caller
                .lease()
                .cloned()
                .ok_or_else(|| Error::invalid("lease_token", "is required"));
        }
        let lease = LeaseId::verify(token, &self.keyring);
        let lease =
            lease.ok_or_else(|| Error::invalid("lease_token", "was not issued by this server"))?;
        let is_callers = (&lease.namespace, &lease.agent) == (&caller.namespace, &caller.name);
        if !is_callers || caller.lease().is_some_and(|credential| *credential != lease) {
            return Err(Error::at(
                ErrorReason::PermissionDenied,
                "lease_token",
                "is not the caller's",
            ));
        }
        Ok(lease)
    }

    /// The handoff that a lease is on, while it holds. Its stage cannot change under that lease.
    pub(super) async fn held(&self, caller: &Caller, lease: &LeaseId) -> Result<Arc<Record>> {
        let record = self.record(&lease.handoff_id).await?;
        caller.require_lease(lease, &record).map(|()| record)
    }

    pub(super) async fn checkpoint(&self, text: String) -> Result<String> {
        let checked = self.checker.run(text.len(), move |limits| {
            let mut checks = Checks::new(limits);
            checks.checkpoint(&text);
            checks.finish().map(|()| text)
        });
        checked.await
    }

    pub(super) async fn hold(
        &self,
        caller: &Arc<Caller>,
        lease: &LeaseId,
        request_id: &str,
        action: HolderAction,
    ) -> Result<Outcome> {
        self.carry_out(held_command(caller, lease, request_id, action)).await
    }

    /// Replies are made from the event, so a repeat gets what the first call got.
    pub(super) async fn event_of(&self, outcome: Outcome) -> Result<Arc<HandoffEvent>> {
        let sequence =
            outcome.sequence.ok_or_else(|| Error::internal("the order made no event"))?;
        self.event_at(outcome.record.id(), sequence).await
    }
}

pub fn held_command(
    caller: &Arc<Caller>,
    lease: &LeaseId,
    request_id: &str,
    action: HolderAction,
) -> Command {
    Command {
        caller: caller.clone(),
        handoff_id: lease.handoff_id.clone(),
        request_key: lease_key(lease, action.name(), request_id),
        action: Action::Held(lease.clone(), Box::new(action)),
    }
}

pub fn check_acknowledgment(acknowledgment: &Acknowledgment, mut checks: Checks<'_>) -> Result<()> {
    match &acknowledgment.answer {
        None => checks.fail(Error::invalid("acknowledgment", "must accept or reject")),
        Some(Answer::Accept(acceptance)) => {
            checks.time(
                "acknowledgment.accept.estimated_completion_time",
                acceptance.estimated_completion_time,
            );
            checks.note("acknowledgment.accept.queries", &acceptance.queries.join("\n"));
        }
        Some(Answer::Reject(rejection)) => {
            let has_reason = rejection.reason() != RejectionReason::Unspecified;
            checks.require(has_reason, "acknowledgment.reject.reason", "is required");
            checks.note("acknowledgment.reject.message", &rejection.message);
        }
    }
    checks.finish()
}

fn check_transfer(new: &NewRoutes, mut checks: Checks<'_>) -> Result<()> {
    envelope::check_routes("routes", &new.routes, &mut checks);
    envelope::check_policy("policy", &new.policy, &mut checks);
    checks.checkpoint(&new.checkpoint);
    if checks.size(
        "transfer",
        new.transfer.encoded_len(),
        "max_envelope_bytes",
        checks.limits.max_envelope_bytes,
    ) {
        checks.json("transfer.payload_json", &new.transfer.payload_json);
        new.transfer
            .state
            .iter()
            .for_each(|state| checks.artifacts("transfer.state.artifacts", &state.artifacts));
    }
    checks.finish()
}

fn check_report(content: &EventContent, mut checks: Checks<'_>) -> Result<()> {
    checks.note("note", &content.note);
    checks.fraction("fraction", content.fraction);
    checks.checkpoint(&content.checkpoint_json);
    if let Some(chunk) = &content.chunk
        && checks.size(
            "chunk",
            chunk.encoded_len(),
            "max_result_bytes",
            checks.limits.max_result_bytes,
        )
    {
        let (id, parts) = chunk
            .artifact
            .as_ref()
            .map_or(("", &[][..]), |artifact| (&artifact.id, &artifact.parts));
        checks.require(!id.is_empty(), "chunk.artifact.id", "is required");
        checks.key("chunk.artifact.id", id);
        checks.parts("chunk.artifact.parts", parts);
    }
    checks.finish()
}
