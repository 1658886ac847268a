//! Which agents are failing and which are listening, as a replica last saw it. Work leaves its route
//! for a later one by this.

use std::collections::{BTreeMap, BTreeSet};

use super::{Needs, candidates, is_candidate};
use crate::domain::{registry::NamespaceState, stored::Record};

/// By namespace. One in which no breaker is tripped is left out.
pub type Outlooks = BTreeMap<String, Outlook>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outlook {
    /// The agents whose breakers are tripped, each with the time of its next probe.
    pub tripped: BTreeMap<String, i64>,
    /// The agents that ask for work or hold some, and are not paused.
    pub listening: BTreeSet<String>,
}

impl Outlook {
    /// The later route that a handoff should move to, if a breaker holds it where it is.
    pub fn way_round(&self, record: &Record, state: &NamespaceState, now_ms: i64) -> Option<u32> {
        let is_ready = |name: &String| {
            self.listening.contains(name) && self.tripped.get(name).is_none_or(|at| *at <= now_ms)
        };
        if !record.has_next_route()
            || !self.tripped.keys().any(|name| is_candidate(record, name, state))
            || candidates(record, state).any(is_ready)
        {
            return None;
        }
        let is_healthy = |name: &String| {
            self.listening.contains(name)
                && !self.tripped.contains_key(name)
                && !record.plan().excluded.contains(name)
        };
        let position = record.position();
        let routes = record.plan().steps.get(position.step as usize)?.routes.iter().zip(0..);
        let mut later = routes.skip(position.route as usize + 1);
        later
            .find(|(route, _)| Needs::of(record).able(route, state).any(is_healthy))
            .map(|(_, index)| index)
    }
}
