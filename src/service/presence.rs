//! Which agents ask for work on this replica.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// For each agent, how many of its calls wait, and when the last one ended.
#[derive(Default)]
pub struct Presence(Mutex<HashMap<String, (u32, Instant)>>);

pub struct Waiting<'a>(&'a Presence, String);

impl Presence {
    fn calls(&self) -> MutexGuard<'_, HashMap<String, (u32, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, agent: &str) -> u32 {
        self.calls().get(agent).map_or(0, |(count, _)| *count)
    }

    /// The agents that wait now, or did within `time`.
    pub fn seen_within(&self, time: Duration) -> Vec<String> {
        let calls = self.calls();
        let seen = calls.iter().filter(|(_, (count, ended))| *count > 0 || ended.elapsed() < time);
        seen.map(|(agent, _)| agent.clone()).collect()
    }

    pub fn enter(&self, agent: String) -> Waiting<'_> {
        self.calls().entry(agent.clone()).or_insert_with(|| (0, Instant::now())).0 += 1;
        Waiting(self, agent)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some((count, ended)) = self.0.calls().get_mut(&self.1) {
            (*count, *ended) = (*count - 1, Instant::now());
        }
    }
}
