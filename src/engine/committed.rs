//! What a transaction did, once it is on disk.

use std::sync::Arc;

use crate::{
    contract::proto::v1::HandoffEvent,
    domain::{lifecycle::WorkingSet, registry::Registry, routing::routes_of, stored::Record},
};

pub struct Committed {
    pub working_set: WorkingSet,
    /// Each event comes with its stored size.
    pub events: Vec<(Arc<HandoffEvent>, usize)>,
    pub registry: Arc<Registry>,

    /// Whether it added to the outbox.
    pub has_messages: bool,
}

/// Tells other replicas what polling would show them a little later, so any may be lost.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Registry,
    /// Work on this route may be free to take.
    Work(String),
    /// This handoff has a new event.
    Changed(String),
    /// A descendant of this root has a new event.
    Tree(String),
}

impl Committed {
    pub fn with_new_events(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.working_set
            .changes()
            .filter(|(before, record)| before.is_none_or(|before| record.is_after(before)))
            .map(|(_, record)| record)
    }

    pub fn hints(&self) -> impl Iterator<Item = Hint> {
        let changed = self
            .working_set
            .changes()
            .filter(|(before, record)| before.is_some_and(|before| record.is_after(before)));
        let queued = self
            .working_set
            .newly_queued()
            .map(|(record, audience)| audience.route(&record.namespace));
        let routes_if_limited = |agent: String| {
            let (namespace, name) = agent.split_once('/')?;
            let agent = self.registry.namespaces.get(namespace)?.agents.get(name)?;
            (agent.max_concurrent > 0).then(|| routes_of(namespace, agent))
        };
        let routes =
            queued.chain(self.working_set.relieved().filter_map(routes_if_limited).flatten());
        let trees = self.with_new_events().filter(|record| record.parent_id().is_some());
        changed
            .map(|(_, record)| Hint::Changed(record.id().to_owned()))
            .chain(routes.map(Hint::Work))
            .chain(trees.map(|record| Hint::Tree(record.root_id().to_owned())))
    }
}
