//! What senders do.

use std::sync::Arc;

use prost::Message;

use super::{
    Broker,
    identity::keep_out,
    requests::{caller_key, handoff_id, new_id},
};
use crate::{
    auth::Caller,
    envelope::{self, Checks, warnings},
    error::{Error, Result},
    lifecycle::{Action, Answer, Inheritance, Input, NewHandoff, Order, Origin, Outcome},
    proto::{Word, storage::Record, time::duration_ms, v1::*},
    text::clip,
};

impl Broker {
    pub async fn send_handoff(
        &self,
        caller: &Arc<Caller>,
        request: SendHandoffRequest,
    ) -> Result<SendHandoffResponse> {
        let (origin, request_key) = if caller.lease().is_some() || !request.lease_token.is_empty() {
            let lease = self.lease_in(caller, &request.lease_token, "")?;
            self.screen(&lease, request.envelope()).await?;
            // Whoever holds the parent next gets the same child for the same key.
            let key = Some(&request.idempotency_key)
                .filter(|key| !key.is_empty())
                .map(|key| format!("{}/child/{key}", lease.handoff_id));
            (Origin::Child(lease), key)
        } else {
            caller.require(Right::Start)?;
            (Origin::Root, caller_key(caller, "send", "", &request.idempotency_key))
        };
        self.check_rate(caller)?;
        let wait = self.wait(request.wait)?;
        if !["", caller.name.as_str()].contains(&request.expected_sender.as_str()) {
            let named = clip(&request.expected_sender, 64);
            let cause =
                format!("the packet is from {named:?}, but the caller is {:?}", caller.name);
            return Err(Error::at(ErrorReason::PermissionDenied, "expected_sender", cause));
        }
        let mut checks = Checks::new(&self.limits);
        checks.key("idempotency_key", &request.idempotency_key);
        checks.finish()?;
        let fingerprint = request_key
            .as_ref()
            .map(|_| envelope::fingerprint(request.envelope()))
            .unwrap_or_default();

        let repeated =
            request_key.as_ref().map(|_| (request.envelope.clone(), request.user_token.clone()));

        // A repeat gets its first outcome even if the envelope would be refused now.
        let (id, mut warnings) = (new_id(), warnings::warnings(request.envelope()));
        warnings.retain(|warning| matches!(origin, Origin::Root) || warning.code != "no_deadline");
        let mut reservation = None;
        let prepared = async {
            if matches!(origin, Origin::Root) {
                reservation = Some(self.reserve_backlog(caller).await?);
            }
            let new = self.prepare(caller, id.clone(), request, origin).await?;
            if self.space(caller)?.settings.warnings_are_errors {
                warnings::as_errors(&warnings)?;
            }
            Ok(NewHandoff { fingerprint, ..new })
        };
        let action = match Box::pin(prepared).await {
            Ok(new) => Action::Send(Box::new(new)),
            Err(error) if request_key.is_some() => Action::Refuse(error),
            Err(error) => return Err(error),
        };
        let mut watch = self.watchers.subscribe(&id);
        let order = Order { caller: caller.clone(), handoff_id: id, request_key, action };
        let Outcome { mut record, is_repeat, .. } = self.carry_out(order).await?;
        drop(reservation);
        if let Some((envelope, user_token)) = repeated.filter(|_| is_repeat) {
            Box::pin(self.require_same_send(&record, envelope.unwrap_or_default(), &user_token))
                .await?;
            (watch, record) = self.follow(caller, record.id()).await?;
        }
        let record = self.until_ready(caller, &mut watch, record, wait).await?;
        Ok(SendHandoffResponse {
            handoff: Some(Box::pin(self.status(&record, View::Unspecified)).await?),
            is_repeat,
            warnings,
        })
    }

    async fn require_same_send(
        &self,
        first: &Record,
        envelope: Envelope,
        user_token: &str,
    ) -> Result<()> {
        let reused = |other: &str| {
            let cause = format!("was used for the handoff {}, which {other}", first.id());
            Error::at(ErrorReason::IdempotencyKeyReused, "idempotency_key", cause)
                .with("handoff_id", first.id())
        };
        if !self.is_same_user(first, user_token)? {
            return Err(reused("was sent for another end user"));
        }
        if first.envelope_digest == envelope::fingerprint(&envelope) {
            return Ok(());
        }
        let sent = self.event_at(first.id(), 1).await?;
        let bytes = envelope.encoded_len().max(sent.encoded_len());
        let compare = move |limits: &_| {
            Ok(envelope::means_the_same(sent.content().envelope(), &envelope, limits))
        };
        self.checker
            .run(bytes, compare)
            .await?
            .then_some(())
            .ok_or_else(|| reused("has another envelope"))
    }

    pub async fn provide_input(
        &self,
        caller: &Arc<Caller>,
        request: ProvideInputRequest,
    ) -> Result<ProvideInputResponse> {
        let ProvideInputRequest {
            question_number,
            parts,
            accept_draft,
            request_id,
            user_token,
            timeout,
            ..
        } = request;
        let turn = DialogueTurn { parts, ..DialogueTurn::default() };
        keep_out(&user_token, &turn)?;
        if let Some(lease) = caller.lease() {
            self.screen(lease, &turn).await?;
        }
        let parts = turn.parts;
        let (bytes, has_token) =
            (parts.iter().map(Message::encoded_len).sum(), !user_token.is_empty());
        let parts = self.checker.run(bytes, move |limits| {
            let mut checks = Checks::new(limits);
            checks.require(
                question_number > 0,
                "question_number",
                "is required: give the handoff's open_question",
            );
            checks.require(
                accept_draft || has_token || !parts.is_empty(),
                "parts",
                "an answer is required",
            );
            checks.require(
                !accept_draft || parts.is_empty(),
                "parts",
                "must be empty when the draft is taken",
            );
            checks.period("timeout", timeout);
            if checks.size("parts", bytes, "max_result_bytes", limits.max_result_bytes) {
                checks.parts("parts", &parts);
            }
            checks.finish().map(|()| parts)
        });
        let mut answer = Answer {
            question: question_number,
            input: Input::Parts(parts.await?),
            end_user: None,
            timeout_ms: timeout.map(duration_ms),
        };
        let record = self.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        if has_token {
            answer.end_user = self
                .end_user(
                    caller,
                    &user_token,
                    self.record(record.root_id()).await?.handoff().policy(),
                )
                .await?;
        }
        if accept_draft {
            answer.input = Input::TakeDraft(self.review_of_draft(&record, question_number).await?);
        }
        let record = self
            .change(
                caller,
                "input",
                record.id(),
                &request_id,
                Action::ProvideInput(Box::new(answer)),
            )
            .await?;
        Ok(ProvideInputResponse { handoff: record.handoff.clone() })
    }

    async fn review_of_draft(
        &self,
        record: &Record,
        question: u32,
    ) -> Result<Option<Box<NewHandoff>>> {
        // Its draft is not written yet, and must not slip past the reviewer if it comes just now.
        if question > record.questions_asked {
            let cause = format!(
                "the handoff is {}: it has asked no question {question}",
                record.state().word()
            );
            return Err(
                Error::new(ErrorReason::WrongState, cause).with("state", record.state().word())
            );
        }
        let draft = self.content(record, false).await?.result.unwrap_or_default();
        self.review_of(self.event_at(record.id(), 1).await?, &draft).await
    }

    pub async fn cancel_handoff(
        &self,
        caller: &Arc<Caller>,
        request: CancelHandoffRequest,
    ) -> Result<CancelHandoffResponse> {
        let action = Action::Cancel { note: self.note(request.note)? };
        let record =
            self.change(caller, "cancel", &request.handoff_id, &request.request_id, action).await?;
        Ok(CancelHandoffResponse { handoff: record.handoff.clone() })
    }

    pub async fn dismiss_handoff(
        &self,
        caller: &Arc<Caller>,
        request: DismissHandoffRequest,
    ) -> Result<DismissHandoffResponse> {
        caller.require_administrator()?;
        let action = Action::Dismiss { note: self.note(request.note)? };
        let record = self
            .change(caller, "dismiss", &request.handoff_id, &request.request_id, action)
            .await?;
        Ok(DismissHandoffResponse { handoff: record.handoff.clone() })
    }

    pub async fn redrive_handoff(
        &self,
        caller: &Arc<Caller>,
        request: RedriveHandoffRequest,
    ) -> Result<RedriveHandoffResponse> {
        let mut checks = Checks::new(&self.limits);
        checks.period("timeout", request.timeout);
        request.route.iter().for_each(|route| envelope::check_route("route", route, &mut checks));
        checks.finish()?;
        let from = self.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        caller.require_sender(&from, self.parent_of(&from).await?.as_deref())?;
        self.check_rate(caller)?;
        let mut _reservation = None;
        if from.parent_id().is_none() {
            caller.require(Right::Start)?;
            _reservation = Some(self.reserve_backlog(caller).await?);
        }
        if from.handoff().is_erased {
            return Err(Error::new(
                ErrorReason::WrongState,
                "the handoff was erased, so there is nothing to redrive",
            ));
        }

        let mut content = self.content(&from, true).await?;
        content.result = self.previous_result(&from).await?;
        content.approvals = self.approvals(&from, from.settled_approvals().collect()).await?;
        content.routes = request.route.iter().cloned().collect();
        let trace = from.handoff().trace.clone();
        let resend = SendHandoffRequest {
            envelope: content.envelope.take(),
            trace,
            user_token: request.user_token,
            ..Default::default()
        };
        let inheritance = Inheritance {
            from: Record::clone(&from),
            content,
            route: request.route,
            timeout_ms: request.timeout.map(duration_ms),
        };
        let new = Box::new(
            self.prepare(caller, new_id(), resend, Origin::Redrive(Box::new(inheritance))).await?,
        );
        let action = Action::Redrive(new);
        let old = self.change(caller, "redrive", from.id(), &request.request_id, action).await?;
        let new = self.visible(caller, &old.handoff().redriven_as).await?;
        Ok(RedriveHandoffResponse { handoff: new.handoff.clone() })
    }

    pub(super) fn note(&self, note: String) -> Result<String> {
        let mut checks = Checks::new(&self.limits);
        checks.note("note", &note);
        checks.finish().map(|()| note)
    }

    /// Carries out a caller's action on a handoff that it names.
    pub(super) async fn change(
        &self,
        caller: &Arc<Caller>,
        call: &str,
        id: &str,
        request_id: &str,
        action: Action,
    ) -> Result<Arc<Record>> {
        self.checks(request_id).finish()?;
        let handoff_id = handoff_id("handoff_id", id)?;
        let request_key = caller_key(caller, call, &handoff_id, request_id);
        let outcome = self
            .carry_out(Order { caller: caller.clone(), handoff_id, request_key, action })
            .await?;
        // A repeat has passed no rule, and a lease token shares its name with the agent's own.
        if outcome.is_repeat {
            caller.require_sight(
                &outcome.record,
                self.parent_of(&outcome.record).await?.as_deref(),
            )?;
        }
        Ok(outcome.record)
    }
}
