//! What a transaction did, once it is on disk.

use std::sync::Arc;

use crate::{
    contract::proto::v1::HandoffEvent,
    domain::{
        lifecycle::WorkingSet,
        registry::Registry,
        routing::{Breakers, QueueEntry, qualified},
    },
};

pub struct Committed {
    pub working_set: WorkingSet,
    /// Each event comes with its stored size.
    pub events: Vec<(Arc<HandoffEvent>, usize)>,
    pub registry: Arc<Registry>,
    /// The breakers as they are after these events.
    pub breakers: Arc<Breakers>,
    /// Whether it added to the outbox.
    pub has_messages: bool,
}

/// Tells other replicas what polling would show them a little later, so any may be lost.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Registry,
    /// This agent, with its namespace, may have work.
    Work(String),
    /// This handoff has a new event.
    Changed(String),
}

impl Committed {
    pub fn hints(&self) -> impl Iterator<Item = Hint> {
        let changed = self
            .working_set
            .changes()
            .filter(|(before, record)| before.is_some_and(|before| record.is_after(before)));
        let is_limited = |agent: &String| {
            let limit = |(namespace, name)| {
                Some(self.registry.namespaces.get(namespace)?.agents.get(name)?.max_concurrent)
            };
            agent.split_once('/').and_then(limit) > Some(0)
        };
        let agents = newly_queued(&self.working_set)
            .map(|(agent, _)| agent)
            .chain(self.working_set.relieved().filter(is_limited));
        changed
            .map(|(_, record)| Hint::Changed(record.id().to_owned()))
            .chain(agents.map(Hint::Work))
    }
}

/// The queue entries that a working set has added, each with its agent.
pub fn newly_queued(working_set: &WorkingSet) -> impl Iterator<Item = (String, QueueEntry)> {
    working_set.changes().flat_map(|(before, record)| {
        let is_new = move |agent: &&String| {
            before.is_none_or(|before| !before.queued_for.contains_key(*agent))
        };
        record
            .queued_for
            .keys()
            .filter(is_new)
            .map(|agent| (qualified(&record.namespace, agent), QueueEntry::of(record, agent)))
    })
}
