//! Delivers the outbox, signed as Standard Webhooks. A receiver that is slow or dead holds up only
//! what goes to its own origin.

mod pushing;

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use tokio::{sync::Notify, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    clock::Clock, handler::serves, log::EventLog, records::Records, requests::lasting_name,
    telemetry::Metrics, views::Views,
};
use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
        limits::Limits,
        packet,
        proto::{SYSTEM, time, v1::*},
    },
    domain::{
        auth::{Caller, Keyring},
        outbox::{APPROVAL, DEAD_LETTER, OutboxMessage, PUSH, RESULT},
        routing::qualified,
        stored::Record,
    },
    engine::Lock,
    service::outbound::{self, Answer, Destination},
    storage::Store,
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A message whose server died while sending it is due again after this long.
const CLAIM_MS: i64 = 15_000;
const MAX_BACKOFF_MS: i64 = 3_600_000;
/// About three days.
const MAX_ATTEMPTS: u32 = 100;
const PER_ORIGIN: usize = 8;
/// Past this many in flight, each origin gets one, so that those that hang leave room for the rest.
const CROWDED: usize = 64;
const MAX_IN_FLIGHT: usize = 320;

pub struct Composed {
    /// Whose secret signs it.
    pub signer: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

pub struct Outbox {
    pub(super) clock: Clock,
    pub(super) closing: CancellationToken,
    pub(super) destinations: Arc<[Destination]>,
    pub(super) events: Arc<EventLog>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) messages_posted: Arc<Notify>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) records: Arc<Records>,
    pub(super) store: Arc<Store>,
    pub(super) views: Arc<Views>,
}

serves!(outbox: get_webhook_secret);

impl Outbox {
    pub async fn run(self: Arc<Self>) {
        let (mut sending, mut in_flight) = (JoinSet::new(), HashMap::<String, usize>::new());
        let delivering = async {
            loop {
                let share = if sending.len() < CROWDED { PER_ORIGIN } else { 1 };
                let busy = in_flight
                    .iter()
                    .filter(|(_, count)| **count >= share)
                    .map(|(origin, _)| origin.clone())
                    .collect();
                let messages = self
                    .claim_messages(busy, share.min(MAX_IN_FLIGHT - sending.len()))
                    .await
                    .unwrap_or_default();
                if messages.is_empty() {
                    let first = tokio::select! { biased;
                        Some(sent) = sending.join_next() => Some(sent),
                        () = self.messages_posted.notified() => None,
                        () = tokio::time::sleep(Duration::from_secs(1)) => None,
                    };
                    let ended: Vec<(OutboxMessage, Option<i64>)> = first
                        .into_iter()
                        .chain(std::iter::from_fn(|| sending.try_join_next()))
                        .flatten()
                        .collect();
                    ended.iter().for_each(|(message, _)| {
                        *in_flight.entry(message.origin.clone()).or_insert(1) -= 1
                    });
                    in_flight.retain(|_, count| *count > 0);
                    // If this fails, the claims run out and the messages go again.
                    _ = self.settle_messages(ended).await;
                }
                for message in messages {
                    *in_flight.entry(message.origin.clone()).or_default() += 1;
                    sending.spawn(self.clone().attempt(message));
                }
            }
        };
        self.closing.run_until_cancelled(delivering).await;
    }

    pub async fn get_webhook_secret(
        &self,
        caller: &Arc<Caller>,
        request: GetWebhookSecretRequest,
    ) -> Result<GetWebhookSecretResponse> {
        caller.require_own_token()?;
        let owner = if request.of_namespace {
            caller.require_administrator().map(|()| SYSTEM.to_owned())?
        } else {
            lasting_name(&caller.name, caller.generation)
        };
        let secret = self.keyring.active().webhook_secret(&qualified(&caller.namespace, &owner));
        Ok(GetWebhookSecretResponse { secret: format!("whsec_{}", BASE64.encode(secret)) })
    }

    async fn claim_messages(&self, busy: Vec<String>, limit: usize) -> Result<Vec<OutboxMessage>> {
        if self.destinations.is_empty() || limit == 0 {
            return Ok(Vec::new());
        }
        let mut reader = self.store.reader().await?;
        let now_ms = self.clock.adjust(reader.moment().await?.database_ms);
        if reader.due_messages(now_ms, busy.clone(), 1).await?.is_empty() {
            return Ok(Vec::new());
        }
        drop(reader);
        let mut session = self.store.begin().await?;
        session.lock(Lock::Name, vec!["outbox".into()]).await?;
        let messages = session.due_messages(now_ms, busy, limit).await?;
        session
            .defer_messages(messages.iter().map(OutboxMessage::id).collect(), 0, now_ms + CLAIM_MS)
            .await?;
        Ok(session.commit().await.map(|()| messages)?)
    }

    /// Each message comes with the pause before its next attempt, unless it is done with.
    async fn settle_messages(&self, ended: Vec<(OutboxMessage, Option<i64>)>) -> Result<()> {
        if ended.is_empty() {
            return Ok(());
        }
        let mut session = self.store.begin().await?;
        session.lock(Lock::Name, vec!["outbox".into()]).await?;
        let now_ms = self.clock.adjust(session.moment().await?.database_ms);
        let mut done = Vec::new();
        for (message, pause_ms) in ended {
            match pause_ms {
                Some(pause_ms) => {
                    session.defer_messages(vec![message.id()], 1, now_ms + pause_ms).await?
                }
                None => done.push(message.id()),
            }
        }
        session.remove_messages(done).await?;
        Ok(session.commit().await?)
    }

    async fn attempt(self: Arc<Self>, message: OutboxMessage) -> (OutboxMessage, Option<i64>) {
        const GONE: u16 = 410;
        let (cause, is_hopeless, asked_ms) = match self.send_message(&message).await {
            Ok(None) => return (message, None),
            Ok(Some(Answer { status: 200..300, .. })) => {
                self.metrics.webhook("delivered");
                return (message, None);
            }
            Ok(Some(Answer { status, pause_ms })) => {
                (format!("it answered {status}"), status == GONE, pause_ms)
            }
            Err(cause) => (cause, false, 0),
        };
        let gives_up = is_hopeless || message.attempts + 1 >= MAX_ATTEMPTS;
        self.metrics.webhook(if gives_up { "abandoned" } else { "failed" });
        tracing::warn!(
            webhook = message.id(),
            message.origin,
            cause,
            gives_up,
            "a webhook was not delivered"
        );
        let ceiling_ms = (1000 << message.attempts.min(20)).min(MAX_BACKOFF_MS);
        let backoff_ms = rand::random_range(ceiling_ms / 2..=ceiling_ms);
        (message, (!gives_up).then_some(asked_ms.clamp(backoff_ms, MAX_BACKOFF_MS)))
    }

    /// Gives `None` if there is no longer anything to tell.
    async fn send_message(&self, message: &OutboxMessage) -> Result<Option<Answer>, String> {
        let url = Destination::admit(&self.destinations, &message.url)
            .map_err(|_| "its destination is no longer allowed")?;
        let composing = async {
            let record = self.records.record(&message.handoff_id).await?;
            let composed = match message.kind.starts_with(PUSH) {
                true => self.compose_push(message, &record).await?,
                false => self.compose(message, &record).await?,
            };
            let owner = |signer| {
                qualified(&record.namespace, &lasting_name(signer, record.generation_of(signer)))
            };
            Ok::<_, Error>(composed.as_ref().map(|composed| owner(&composed.signer)).zip(composed))
        };
        let (owner, Composed { mut headers, body, .. }) = match composing.await {
            Ok(Some(composed)) => composed,
            Err(error) if error.reason() != ErrorReason::NotFound => return Err(error.to_string()),
            _ => return Ok(None),
        };
        // The receiver compares this with its own clock, so it is the real time.
        let (id, timestamp) = (message.id(), jiff::Timestamp::now().as_second().to_string());
        let signed = format!("{id}.{timestamp}.{body}");
        let sign = |secret: Vec<u8>| {
            format!(
                "v1,{}",
                BASE64.encode(hmac::sign(
                    &hmac::Key::new(hmac::HMAC_SHA256, &secret),
                    signed.as_bytes()
                ))
            )
        };
        let signatures: Vec<_> =
            self.keyring.keys().map(|key| sign(key.webhook_secret(&owner))).collect();
        headers.extend([
            ("webhook-id", id),
            ("webhook-timestamp", timestamp),
            ("webhook-signature", signatures.join(" ")),
        ]);
        outbound::post(url.as_str(), headers, body, TIMEOUT).await.map(Some)
    }

    async fn compose(&self, message: &OutboxMessage, record: &Record) -> Result<Option<Composed>> {
        let (handoff, event) = (
            self.views.status(record, View::Unspecified).await?,
            self.events.event_at(record.id(), message.sequence).await?,
        );
        let result = || packet::write_result(&packet::result_of(&handoff));
        let notice = |kind: &str, data| {
            let timestamp = time::format(event.time.unwrap_or_default());
            (
                SYSTEM,
                Json::object([
                    ("type", kind.into()),
                    ("timestamp", Json::String(timestamp)),
                    ("data", data),
                ]),
            )
        };
        let is_still_so = handoff.state == event.state
            && event
                .content()
                .turns
                .iter()
                .all(|turn| turn.question_number == handoff.open_question);
        let approval = handoff
            .approvals
            .iter()
            .find(|approval| approval.id == format!("{}.{}", handoff.id, message.sequence));
        let (owner, body) = match (message.kind.as_str(), approval) {
            _ if handoff.is_erased => return Ok(None),
            (RESULT, _) if is_still_so => (handoff.sender.as_str(), result()?),
            (APPROVAL, Some(approval)) => {
                notice("approval.requested", packet::write_message(approval)?)
            }
            (DEAD_LETTER, _) => {
                let facts = [
                    ("handoff_id", handoff.id.as_str().into()),
                    ("sender", handoff.sender.as_str().into()),
                    ("result", result()?),
                ];
                notice("handoff.dead_letter", Json::object(facts))
            }
            _ => return Ok(None),
        };
        let headers = vec![("content-type", "application/json".into())];
        Ok(Some(Composed { signer: owner.to_owned(), headers, body: body.to_string() }))
    }
}
