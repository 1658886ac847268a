//! Which agents may take a handoff, and in what order they get work.

mod audience;
mod breakers;
mod candidates;
mod outlook;
mod throttle;
mod turns;

pub use self::{
    audience::{QueueId, ancestry, registered_routes, routes_of},
    breakers::went_well,
    candidates::{InputViolations, Needs, addressed, candidates, is_candidate},
    outlook::Outlooks,
    throttle::Throttle,
    turns::{QueueEntry, Turns, in_turn},
};

/// A transaction reads the clock before it waits for its locks, so another may have stored a time
/// this much later. One that is later still shows that the clock has stepped back.
const MAX_LOCK_WAIT_MS: i64 = 5_000;

/// A name within a namespace, as columns and maps hold it.
pub fn qualified(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
