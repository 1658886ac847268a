//! Which agents may take a handoff, and in what order they get work.

mod audience;
mod breakers;
mod candidates;
mod outlook;
mod throttle;
mod turns;

pub use self::{
    audience::{QueueId, ancestry, routes_of},
    breakers::went_well,
    candidates::{InputViolations, Needs, addressed, candidates, is_candidate},
    outlook::Outlooks,
    throttle::Throttle,
    turns::{QueueEntry, Turns, in_turn},
};

/// A name within a namespace, as columns and maps hold it.
pub fn qualified(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
