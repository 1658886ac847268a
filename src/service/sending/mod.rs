//! What senders do.

mod answering;
mod attaching;
mod bulk;
mod preparing;
mod redriving;

use std::sync::Arc;

use prost::Message;

use super::{
    admission::Admission, checker::Checker, engine::EngineHandle, entropy::Entropy,
    handler::serves, identity::Identity, log::EventLog, outbound::Destination, records::Records,
    registry::LiveRegistry, requests::caller_key, views::Views, waits::Waits, watchers::Watchers,
};
use crate::{
    contract::{
        envelope::{self, Checks, warnings},
        error::{Error, Result},
        limits::Limits,
        proto::v1::*,
        text::clip,
    },
    domain::{
        auth::Caller,
        lifecycle::{Action, Command, NewHandoff, Origin, Outcome},
        stored::Record,
    },
    service::files::Files,
    storage::Store,
};

pub struct Sending {
    pub(super) admission: Arc<Admission>,
    pub(super) checker: Arc<Checker>,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) entropy: Arc<dyn Entropy>,
    pub(super) events: Arc<EventLog>,
    pub(super) files: Arc<Files>,
    pub(super) identity: Arc<Identity>,
    pub(super) limits: Arc<Limits>,
    pub(super) destinations: Arc<[Destination]>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
    pub(super) views: Arc<Views>,
    pub(super) waits: Arc<Waits>,
    pub(super) watchers: Watchers,
}

serves!(sending: send_handoff, cancel_handoff, dismiss_handoff);

impl Sending {
    pub async fn send_handoff(
        &self,
        caller: &Arc<Caller>,
        mut request: SendHandoffRequest,
    ) -> Result<SendHandoffResponse> {
        let namespace = self.registry.namespace(caller)?;
        let unchecked = self.checker.signed_send(caller, &namespace, &mut request).await?;
        let (origin, request_key) = if caller.lease().is_some() || !request.lease_token.is_empty() {
            let lease = self.identity.lease_in(caller, &request.lease_token, "")?;
            self.identity.screen_for_others(&lease, request.envelope()).await?;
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
        self.admission.check_rate(caller)?;
        let (wait, _permit) = self.waits.wait(caller, request.wait)?;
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
        let (id, mut warnings) = (self.entropy.new_id(), warnings::warnings(request.envelope()));
        warnings.retain(|warning| matches!(origin, Origin::Root) || warning.code != "no_deadline");
        warnings.splice(..0, unchecked);
        let mut reservation = None;
        let prepared = async {
            if matches!(origin, Origin::Root) {
                reservation = Some(self.admission.reserve_backlog(caller).await?);
            }
            let new = self.prepare(caller, id.clone(), request, origin).await?;
            if namespace.settings.warnings_are_errors {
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
        let Outcome { mut record, is_repeat, .. } = self.engine.carry_out(command).await?;
        drop(reservation);
        if let Some(request) = repeated.filter(|_| is_repeat) {
            Box::pin(self.require_same_send(&record, &request)).await?;
            if let Some(lease) = lease {
                record = Box::pin(self.attach(caller, &lease, record, request)).await?;
            }
            (watch, record) = self.records.follow_newest(caller, record.id()).await?;
        }
        let record = self.records.until_ready(caller, &mut watch, record, wait).await?;
        Ok(SendHandoffResponse {
            handoff: Some(Box::pin(self.views.status(&record, View::Unspecified)).await?),
            is_repeat,
            warnings,
        })
    }

    pub async fn require_same_send(
        &self,
        first: &Record,
        request: &SendHandoffRequest,
    ) -> Result<()> {
        if !self.identity.is_same_user(first, &request.user_token)? {
            return Err(reused(first, "was sent for another end user"));
        }
        let envelope = request.envelope().clone();
        if first.envelope_digest == envelope::fingerprint(&envelope) {
            return Ok(());
        }
        let (sent, is_child) =
            (self.events.event_at(first.id(), 1).await?, first.parent_id().is_some());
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
        let action = Action::Cancel { note: self.checker.note(request.note)? };
        let record = self
            .records
            .change(caller, "cancel", &request.handoff_id, &request.request_id, action)
            .await?;
        Ok(CancelHandoffResponse { handoff: record.handoff.clone() })
    }

    pub async fn dismiss_handoff(
        &self,
        caller: &Arc<Caller>,
        request: DismissHandoffRequest,
    ) -> Result<DismissHandoffResponse> {
        caller.require_administrator()?;
        let action = Action::Dismiss { note: self.checker.note(request.note)? };
        let record = self
            .records
            .change(caller, "dismiss", &request.handoff_id, &request.request_id, action)
            .await?;
        Ok(DismissHandoffResponse { handoff: record.handoff.clone() })
    }
}

pub fn reused(first: &Record, other: &str) -> Error {
    let cause = format!("was used for the handoff {}, which {other}", first.id());
    Error::at(ErrorReason::IdempotencyKeyReused, "idempotency_key", cause)
        .with("handoff_id", first.id())
}
