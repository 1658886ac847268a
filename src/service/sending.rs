//! What senders do.

use std::sync::Arc;

use prost::Message;

use super::{
    Broker,
    requests::{caller_key, handoff_id, new_id},
};
use crate::{
    contract::{
        envelope::{self, Checks, warnings},
        error::{Error, Result},
        proto::v1::*,
        text::clip,
    },
    domain::{
        auth::Caller,
        lifecycle::{Action, Command, NewHandoff, Origin, Outcome},
        stored::Record,
    },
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
            let key = match request.idempotency_key.as_str() {
                "" => None,
                key => Some(Box::pin(self.child_key(caller, &lease, key)).await?),
            };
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

        let repeated = request_key.as_ref().map(|_| request.clone());
        let lease = origin.lease().cloned();

        // A repeat gets its first outcome even if the envelope would be refused now.
        let (id, mut warnings) = (new_id(), warnings::warnings(request.envelope()));
        warnings.retain(|warning| matches!(origin, Origin::Root) || warning.code != "no_deadline");
        let mut reservation = None;
        let prepared = async {
            if matches!(origin, Origin::Root) {
                reservation = Some(self.reserve_backlog(caller).await?);
            }
            let new = self.prepare(caller, id.clone(), request, origin).await?;
            if self.namespace(caller)?.settings.warnings_are_errors {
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
        let command = Command { caller: caller.clone(), handoff_id: id, request_key, action };
        let Outcome { mut record, is_repeat, .. } = self.carry_out(command).await?;
        drop(reservation);
        if let Some(request) = repeated.filter(|_| is_repeat) {
            Box::pin(self.require_same_send(&record, &request)).await?;
            if let Some(lease) = lease {
                record = Box::pin(self.attach(caller, &lease, record, request)).await?;
            }
            (watch, record) = self.follow_newest(caller, record.id()).await?;
        }
        let record = self.until_ready(caller, &mut watch, record, wait).await?;
        Ok(SendHandoffResponse {
            handoff: Some(Box::pin(self.status(&record, View::Unspecified)).await?),
            is_repeat,
            warnings,
        })
    }

    pub(super) async fn require_same_send(
        &self,
        first: &Record,
        request: &SendHandoffRequest,
    ) -> Result<()> {
        if !self.is_same_user(first, &request.user_token)? {
            return Err(reused(first, "was sent for another end user"));
        }
        let envelope = request.envelope().clone();
        if first.envelope_digest == envelope::fingerprint(&envelope) {
            return Ok(());
        }
        let (sent, is_child) = (self.event_at(first.id(), 1).await?, first.parent_id().is_some());
        let bytes = envelope.encoded_len().max(sent.encoded_len());
        let compare = move |limits: &_| {
            let both = [sent.content().envelope().clone(), envelope];
            let [first, second] =
                if is_child { both.map(envelope::identity_of_child) } else { both };
            Ok(envelope::means_the_same(&first, &second, limits))
        };
        self.checker
            .run(bytes, compare)
            .await?
            .then_some(())
            .ok_or_else(|| reused(first, "has another envelope"))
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
            .carry_out(Command { caller: caller.clone(), handoff_id, request_key, action })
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

pub fn reused(first: &Record, other: &str) -> Error {
    let cause = format!("was used for the handoff {}, which {other}", first.id());
    Error::at(ErrorReason::IdempotencyKeyReused, "idempotency_key", cause)
        .with("handoff_id", first.id())
}
