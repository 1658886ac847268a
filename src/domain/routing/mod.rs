//! Which agents may take a handoff, and in what order they get work.

mod audience;
mod breakers;
mod candidates;
mod throttle;
mod turns;

pub use self::{
    audience::{QueueId, ancestry, routes_of},
    breakers::Breakers,
    candidates::{InputViolations, Needs, addressed, candidates, is_candidate},
    throttle::Throttle,
    turns::{QueueEntry, in_turn},
};

/// A name within a namespace, as columns and maps hold it.
pub fn qualified(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
