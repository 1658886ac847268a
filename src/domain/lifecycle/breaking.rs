//! What a transaction's events do to agents' breakers.

use std::{collections::BTreeMap, sync::Arc};

use super::{Env, WorkingSet};
use crate::domain::{
    routing::{QueueEntry, qualified, went_well},
    stored::{Breaker, Record},
};

impl WorkingSet {
    /// How each attempt that has ended went, in order: its agent, its handoff, and whether it went well.
    fn verdicts(&self) -> impl Iterator<Item = (String, &Arc<Record>, bool)> {
        self.appended.iter().filter_map(|appended| {
            let (went_well, record) =
                (went_well(&appended.event)?, self.get(&appended.event.handoff_id)?);
            Some((qualified(&record.namespace, &appended.event.agent), record, went_well))
        })
    }

    /// The agents whose attempts have ended, each with whether one failed.
    pub fn judged_agents(&self) -> BTreeMap<String, bool> {
        let mut agents = BTreeMap::new();
        for (agent, _, went_well) in self.verdicts() {
            *agents.entry(agent).or_default() |= !went_well;
        }
        agents
    }

    /// The breakers of the judged agents must have been given.
    pub fn update_breakers(&mut self, env: Env<'_>) {
        let failure =
            |record: &Record, went_well: bool| (!went_well).then(|| QueueEntry::of(record));
        let verdicts =
            self.verdicts().map(|(agent, record, went_well)| (agent, failure(record, went_well)));
        for (agent, failed) in Vec::from_iter(verdicts) {
            let after = match (self.breaker(&agent), failed) {
                (None, None) => continue,
                (Some(_), None) => None,
                (before, Some(entry)) => {
                    let mut breaker = before.cloned().unwrap_or_default();
                    breaker.note_failure(entry, env.now_ms, env.limits);
                    Some(breaker)
                }
            };
            self.changed_breakers.insert(agent, after);
        }
    }

    /// An agent's breaker, unless it has no failure against it. The stored one must have been given.
    pub fn breaker(&self, agent: &str) -> Option<&Breaker> {
        self.changed_breakers.get(agent).map_or(self.stored_breakers.get(agent), Option::as_ref)
    }
}
