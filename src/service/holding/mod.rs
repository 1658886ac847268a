//! What the holder of a lease does.

mod once;
mod releasing;
mod tools;
mod transfers;
mod usage;

use std::sync::Arc;

use prost::Message;

use super::{
    checker::Checker,
    clock::Clock,
    engine::EngineHandle,
    handler::serves,
    identity::Identity,
    log::EventLog,
    records::Records,
    registry::LiveRegistry,
    requests::{lease_key, lease_period},
    views::Views,
};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        json::Json,
        limits::{Limits, MAX_PERIOD_MS},
        proto::{
            time::{duration, timestamp_ms},
            v1::{
                acknowledgment::Answer, result_packet::Output, submit_result_request::Submission, *,
            },
        },
    },
    domain::{
        auth::{Caller, Keyring, LeaseId},
        lifecycle::{Action, Command, HolderAction, Outcome, Submitted},
    },
    service::{files::Files, receiving::Receiving},
    storage::Store,
};

pub struct Holding {
    pub(super) checker: Arc<Checker>,
    pub(super) clock: Clock,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) events: Arc<EventLog>,
    pub(super) files: Arc<Files>,
    pub(super) identity: Arc<Identity>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) receiving: Arc<Receiving>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
    pub(super) views: Arc<Views>,
}

serves!(holding: acknowledge_handoff, report_progress, submit_result);

impl Holding {
    pub async fn acknowledge_handoff(
        &self,
        caller: &Arc<Caller>,
        request: AcknowledgeHandoffRequest,
    ) -> Result<AcknowledgeHandoffResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let acknowledgment = request.acknowledgment.unwrap_or_default();
        check_acknowledgment(&acknowledgment, Checks::new(&self.limits))?;
        let action = HolderAction::Acknowledge(acknowledgment);
        let Outcome { record, .. } = self.hold(caller, &lease, &request.request_id, action).await?;
        Ok(AcknowledgeHandoffResponse {
            attempt: record.handoff().attempt,
            lease: self.views.lease(&record).filter(|_| lease.is_current(&record)),
        })
    }

    pub async fn report_progress(
        &self,
        caller: &Arc<Caller>,
        request: ReportProgressRequest,
    ) -> Result<ReportProgressResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let bytes = request.encoded_len();
        let ReportProgressRequest {
            note,
            fraction,
            chunk,
            usage,
            checkpoint_json,
            request_id,
            text,
            ..
        } = request;
        let content = EventContent {
            note,
            fraction,
            chunk,
            usage,
            checkpoint_json,
            text,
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
        Ok(match self.views.lease(&record).filter(|_| lease.is_current(&record)) {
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
        let lease = self.identity.lease_in(caller, &lease_token, "")?;
        let heartbeat = HolderAction::Report { content: Box::default(), period_ms: None };
        let Outcome { record, remaining, .. } = self.hold(caller, &lease, "", heartbeat).await?;
        let now_ms = self.clock.now_ms();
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
        mut request: SubmitResultRequest,
    ) -> Result<SubmitResultResponse> {
        let next = request.next.take();
        let (event, warning) = Box::pin(self.submit(caller, request)).await?;
        let (state, refusal) = (event.state(), event.content().refusal.clone());
        let mut response = SubmitResultResponse {
            state: state.into(),
            refusal,
            next: None,
            warnings: Vec::from_iter(warning),
        };
        if let Some(mut next) = next.filter(|_| state != HandoffState::Working) {
            if next.request_id.is_empty() {
                next.request_id = format!("after/{}/{}", event.handoff_id, event.sequence);
            }
            // The wait must not keep the result in memory.
            drop(event);
            let received = Box::pin(self.receiving.receive_handoff(caller, next)).await;
            // The result is committed, so a fault here must not fail the call. The receiver meets
            // it in its own next call to `ReceiveHandoff`.
            response.next = received.ok().and_then(|received| received.delivery);
        }
        Ok(response)
    }

    async fn submit(
        &self,
        caller: &Arc<Caller>,
        request: SubmitResultRequest,
    ) -> Result<(Arc<HandoffEvent>, Option<SendWarning>)> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let submission = request
            .submission
            .ok_or_else(|| Error::invalid("result", "a result or raw text is required"))?;
        if let Submission::Result(packet) = &submission {
            let mut checks = Checks::new(&self.limits);
            checks.key("result.question_key", &packet.question_key);
            checks.finish()?;
        }
        let artifacts: Vec<_> = request.files.into_iter().map(Artifact::from).collect();
        let file_bytes = artifacts.iter().map(Message::encoded_len).sum::<usize>();
        if file_bytes > 0 && file_bytes + submission.encoded_len() > self.limits.max_result_bytes {
            return Err(Error::limit("files", "max_result_bytes", self.limits.max_result_bytes));
        }
        let checkpoint = self.checker.checkpoint(request.checkpoint_json).await?;
        let sent = self.events.event_at(&lease.handoff_id, 1).await?;
        // The lease fences the step too: if the step has moved, the result is not taken anyway. Only a
        // child can get another schema, and its first event has a policy.
        let may_have_moved =
            sent.content().envelope().delivery().steps.len() > 1 || sent.content().policy.is_some();
        let (binding, output_schema) = if may_have_moved {
            let record = self.records.record(&lease.handoff_id).await?;
            let is_last_step = record.handoff().steps_left == 0;
            let binding = if is_last_step {
                self.views.send_in_force(&record).await?
            } else {
                Arc::default()
            };
            (binding, record.content().output_schema)
        } else {
            (sent, None)
        };
        let namespace_state =
            self.checker.namespace_for(caller, binding.content().envelope()).await?;
        let judge =
            |submission| self.checker.submission(submission, binding.clone(), &namespace_state);
        let may_be_value = request.text_may_be_value
            && binding.content().envelope().return_contract().wants_json();
        let as_value = match may_be_value.then(|| quoted(&submission)).flatten() {
            Some(value) => judge(value).await.ok(),
            None => None,
        };
        let judged = match as_value {
            Some(value) if value.refusal().is_none() => value,
            value => {
                let read = judge(submission).await?;
                // Why the string does not fit says more than that it holds no JSON.
                value
                    .filter(|_| read.refusal().is_some_and(|it| it.kind() == RefusalKind::NoJson))
                    .unwrap_or(read)
            }
        }
        .with_artifacts(artifacts);
        let (judged, warning) =
            self.checker.signed_result(caller, &namespace_state, &lease.handoff_id, judged).await?;
        let review = if judged.refusal().is_none() {
            self.checker.review_of(binding, judged.packet()).await?
        } else {
            None
        };
        let restarts_for_repair = request.restarts_for_repair;
        let submitted =
            Submitted { checkpoint, review, restarts_for_repair, output_schema, judged };
        let action = HolderAction::Submit(Box::new(submitted));
        Ok((
            self.event_of(self.hold(caller, &lease, &request.request_id, action).await?).await?,
            warning,
        ))
    }

    pub async fn hold(
        &self,
        caller: &Arc<Caller>,
        lease: &LeaseId,
        request_id: &str,
        action: HolderAction,
    ) -> Result<Outcome> {
        self.engine.carry_out(self.command(caller, lease, request_id, action).await?).await
    }

    async fn command(
        &self,
        caller: &Arc<Caller>,
        lease: &LeaseId,
        request_id: &str,
        action: HolderAction,
    ) -> Result<Command> {
        let files = self.files.vouch(caller, Some(lease), action.references()).await?;
        Ok(Command {
            caller: caller.clone(),
            handoff_id: lease.handoff_id.clone(),
            request_key: lease_key(lease, action.name(), request_id),
            action: Action::Held(lease.clone(), Box::new(action), files),
        })
    }

    /// Replies are made from the event, so a repeat gets what the first call got.
    pub async fn event_of(&self, outcome: Outcome) -> Result<Arc<HandoffEvent>> {
        let sequence =
            outcome.sequence.ok_or_else(|| Error::internal("the command made no event"))?;
        self.events.event_at(outcome.record.id(), sequence).await
    }
}

/// A text as the JSON string that it is.
fn quoted(submission: &Submission) -> Option<Submission> {
    let Submission::RawText(text) = submission else { return None };
    let output = Some(Output::OutputJson(Json::from(text.as_str()).to_string()));
    Some(Submission::Result(ResultPacket { output, ..Default::default() }))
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

fn check_report(content: &EventContent, mut checks: Checks<'_>) -> Result<()> {
    checks.note("note", &content.note);
    checks.fraction("fraction", content.fraction);
    checks.checkpoint(&content.checkpoint_json);
    checks.size("text", content.text.len(), "max_result_bytes", checks.limits.max_result_bytes);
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
