//! Which changes are told to a webhook or to an A2A client. A message holds no content.

use a2a::TaskState;

use crate::{
    contract::{
        packet::a2a::state_of,
        proto::v1::{EventReason, HandoffEvent, HandoffState},
    },
    domain::{
        audit,
        registry::Registry,
        stored::{PushTarget, Record},
    },
};

pub const RESULT: &str = "result";
pub const APPROVAL: &str = "approval";
pub const DEAD_LETTER: &str = "dead_letter";
/// The start of the kind of an A2A push notification.
pub const PUSH: &str = "push";

#[derive(Debug, Clone)]
pub struct OutboxMessage {
    pub kind: String,
    pub handoff_id: String,
    /// The event that it tells of.
    pub sequence: u32,
    /// The URL's scheme, host and port.
    pub origin: String,
    pub url: String,
    pub attempts: u32,
}

impl OutboxMessage {
    /// The same at every attempt, so that a receiver can tell a repeat. It has no dot, since a
    /// signature joins it to the rest with one.
    pub fn id(&self) -> String {
        format!("{}_{}_{}", self.kind, self.handoff_id, self.sequence)
    }
}

pub fn origin_of(url: &str) -> String {
    url::Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
}

/// The webhooks that tell of an event.
pub fn webhooks(event: &HandoffEvent, record: &Record, registry: &Registry) -> Vec<OutboxMessage> {
    let has_entered = |is_kind: fn(HandoffState) -> bool| {
        event.state != event.previous_state && is_kind(event.state())
    };
    let of_namespace = registry
        .namespaces
        .get(&record.namespace)
        .map_or("", |namespace_state| &namespace_state.settings.webhook_url);
    let wanted = [
        (RESULT, record.plan().return_url.as_str(), has_entered(HandoffState::is_ready)),
        (APPROVAL, of_namespace, event.reason() == EventReason::ApprovalRequested),
        (
            DEAD_LETTER,
            of_namespace,
            record.handoff().dead_letter && has_entered(HandoffState::is_final),
        ),
    ];
    wanted
        .into_iter()
        .filter(|(_, url, applies)| *applies && !url.is_empty())
        .map(|(kind, url, _)| OutboxMessage {
            kind: kind.into(),
            handoff_id: event.handoff_id.clone(),
            sequence: event.sequence,
            origin: origin_of(url),
            url: url.into(),
            attempts: 0,
        })
        .collect()
}

pub fn short_hash(text: &str) -> String {
    hex::encode(&audit::hash(text.as_bytes())[..8])
}

pub fn push_kind(target: &PushTarget) -> String {
    format!("{PUSH}{}", short_hash(&target.id))
}

/// A target that comes late is told where the task stands, so that it misses no end.
pub fn pushes<'a>(
    before: Option<&'a Record>,
    record: &'a Record,
) -> impl Iterator<Item = OutboxMessage> {
    let standing = |record: &Record| (state_of(record.handoff()), record.handoff().open_question);
    let is_due = move |target: &&PushTarget| {
        let is_known = |before: &Record| {
            before.push_targets.iter().any(|known| known.id == target.id && known.url == target.url)
        };
        standing(record).0 != TaskState::Submitted
            && before.is_none_or(|before| standing(before) != standing(record) || !is_known(before))
    };
    record.push_targets.iter().filter(is_due).map(|target| OutboxMessage {
        kind: push_kind(target),
        handoff_id: record.id().to_owned(),
        sequence: record.handoff().last_sequence,
        origin: origin_of(&target.url),
        url: target.url.clone(),
        attempts: 0,
    })
}
