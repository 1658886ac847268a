//! Which agents wait for work on this replica.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// How many calls of each agent wait for work on this replica.
#[derive(Default)]
pub struct Presence(Mutex<HashMap<String, u32>>);

pub struct Waiting<'a>(&'a Presence, String);

impl Presence {
    fn counts(&self) -> MutexGuard<'_, HashMap<String, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, agent: &str) -> u32 {
        self.counts().get(agent).copied().unwrap_or(0)
    }

    pub fn waiting(&self) -> Vec<String> {
        self.counts()
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(agent, _)| agent.clone())
            .collect()
    }

    pub fn enter(&self, agent: String) -> Waiting<'_> {
        *self.counts().entry(agent.clone()).or_default() += 1;
        Waiting(self, agent)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.counts().get_mut(&self.1).into_iter().for_each(|count| *count -= 1);
    }
}
