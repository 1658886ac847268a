//! The filters of `baton list`, as fields.

use super::fields::Fields;
use crate::contract::{
    arguments::{label, moment_before, word},
    error::{Error, Result},
    proto::v1::*,
};

/// Those that are typed in, each with its label and an example.
pub const TYPED: [(&str, &str, &str); 12] = [
    ("agent", "Agent", ""),
    ("label", "Label", "key=value"),
    ("since", "Sent since", "2h, or 2030-01-31T09:00Z"),
    ("until", "Sent before", "30m"),
    ("sender", "Sender", ""),
    ("failure_code", "Failure code", "lease_lost"),
    ("task", "Task id", ""),
    ("task_type", "Task type", ""),
    ("conversation", "Conversation", ""),
    ("key", "Idempotency key", ""),
    ("parent", "Parent's id", ""),
    ("build", "Build", ""),
];

pub fn names() -> Vec<&'static str> {
    ["state", "search", "dead_letters"].into_iter().chain(TYPED.map(|(name, ..)| name)).collect()
}

/// The fields that are filters.
pub fn conditions(fields: &Fields) -> Vec<(&str, &str)> {
    let names = names();
    fields.given().filter(|(name, _)| names.contains(name)).collect()
}

/// A time such as `2h` counts back from `now_ms`.
pub fn filter(fields: &Fields, now_ms: i64) -> Result<ListHandoffsRequest> {
    let text = |name| fields.get(name).to_owned();
    let mut request = ListHandoffsRequest {
        search: text("search"),
        agent: text("agent"),
        sender: text("sender"),
        failure_code: text("failure_code"),
        task_id: text("task"),
        task_type: text("task_type"),
        conversation_id: text("conversation"),
        idempotency_key: text("key"),
        parent_id: text("parent"),
        build: text("build"),
        ..Default::default()
    };
    for (name, value) in fields.given() {
        let wrong = |cause: String| Error::invalid(name, cause);
        match name {
            "state" => request.push_states(word(value).map_err(wrong)?),
            "since" => request.since = Some(moment_before(value, now_ms).map_err(wrong)?),
            "until" => request.until = Some(moment_before(value, now_ms).map_err(wrong)?),
            "dead_letters" => {
                request.dead_letters =
                    value.parse().map_err(|_| wrong("expected true or false".into()))?
            }
            "label" => {
                let (key, value) = label(value).map_err(|cause| wrong(cause.into()))?;
                request.labels.insert(key.trim().into(), value.trim().into());
            }
            _ => {}
        }
    }
    Ok(request)
}
