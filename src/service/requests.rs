//! What many requests share: the key that makes a repeat safe, and the wait.

use super::outbound::Destination;
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        limits::MAX_PERIOD_MS,
        proto::time::duration_ms,
        text::clip,
    },
    domain::auth::{Caller, LeaseId},
};

/// Keys are stored as plain text that starts with what they belong to. Ids that rise with time
/// then land at the same few places in the index, which a hash would scatter.
pub fn caller_key(caller: &Caller, call: &str, subject: &str, request_id: &str) -> Option<String> {
    let (namespace, name) = (&caller.namespace, lasting_name(&caller.name, caller.generation));
    (!request_id.is_empty()).then(|| format!("{call}/{namespace}/{name}/{subject}/{request_id}"))
}

/// An agent's name, such that no other agent has ever had it.
pub fn lasting_name(name: &str, generation: i64) -> String {
    if generation == 0 { name.to_owned() } else { format!("{name}#{generation}") }
}

pub fn lease_key(lease: &LeaseId, call: &str, request_id: &str) -> Option<String> {
    (!request_id.is_empty())
        .then(|| format!("{}/{}/{call}/{request_id}", lease.handoff_id, lease.serial()))
}

/// A handoff's id in the form that is stored.
pub fn handoff_id(path: &str, given: &str) -> Result<String> {
    match uuid::Uuid::try_parse(given.trim()) {
        Ok(id) => Ok(id.to_string()),
        Err(_) if given.is_empty() => Err(Error::invalid(path, "is required")),
        Err(_) => {
            Err(Error::no_handoff(given)
                .with_field(path, format!("{:?} is no UUID", clip(given, 64))))
        }
    }
}

/// A lease period that a receiver asked for.
pub fn lease_period(period: Option<prost_types::Duration>, checks: &mut Checks<'_>) -> Option<i64> {
    checks.duration("lease_period", period, 1_000..=MAX_PERIOD_MS);
    period.map(duration_ms)
}

pub fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}

pub fn check_destination(allowed: &[Destination], url: &str, path: &str) -> Result<()> {
    Destination::admit(allowed, url).map(drop).map_err(|cause| Error::invalid(path, cause))
}
