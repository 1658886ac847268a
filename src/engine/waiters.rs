//! The receivers that wait on this replica, and which of their queues are worth a look.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Reply, committed::newly_queued};
use crate::domain::{
    auth::Caller,
    lifecycle::{Terms, WorkingSet},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId {
    /// With its namespace.
    pub agent: String,
    /// Rises with time, so the longest waiter is served first.
    pub serial: u64,
}

/// Dropping one tells its call that there is no work.
pub struct Waiter {
    pub id: WaiterId,
    pub caller: Arc<Caller>,
    pub terms: Terms,
    pub request_key: Option<String>,
    pub reply: Reply,
}

/// One agent's waiters.
#[derive(Default)]
pub struct AgentWaiters {
    pub waiters: BTreeMap<u64, Waiter>,
    /// Its queue was empty at the last look, and nothing has been added since.
    pub is_drained: bool,
    /// At the last look, its limit kept it from the work in its queue.
    pub is_full: bool,
    /// A timer will end its throttle.
    pub has_timer: bool,
    pub last_sender: String,
    pub turn: u64,
}

#[derive(Default)]
pub struct Waiters {
    pub agents: BTreeMap<String, AgentWaiters>,
    /// Waiters whose request has not been looked up yet, and may be a repeat.
    pub newcomers: Vec<WaiterId>,
    /// Agents with waiters, whose queue may hold work.
    pub pending: BTreeSet<String>,
    /// Counts deliveries.
    pub turns: u64,
    by_request: BTreeMap<String, WaiterId>,
    /// What the transaction under way has found: true only once it commits.
    pub plans: Plans,
}

#[derive(Default)]
pub struct Plans {
    pub looked_up: bool,
    pub drained: Vec<String>,
    pub full: Vec<String>,
    /// Those of them that may have work again after a time.
    pub throttled: Vec<(String, Duration)>,
    /// Waiters whose requests must be looked up again.
    pub doubtful: Vec<WaiterId>,
    pub involved: Vec<WaiterId>,
}

impl Waiters {
    pub fn admit(&mut self, waiter: Waiter) {
        let id = waiter.id.clone();
        if let Some(key) = &waiter.request_key {
            // The client gave up on its first call, though the server has not noticed yet.
            if let Some(earlier) = self.by_request.get(key).cloned() {
                self.remove(&earlier);
            }
            self.by_request.insert(key.clone(), id.clone());
            self.newcomers.push(id.clone());
        }
        let waiting = self.agents.entry(id.agent.clone()).or_default();
        waiting.waiters.insert(id.serial, waiter);
        if !waiting.is_drained {
            self.pending.insert(id.agent);
        }
    }

    pub fn get(&self, id: &WaiterId) -> Option<&Waiter> {
        self.agents.get(&id.agent)?.waiters.get(&id.serial)
    }

    pub fn remove(&mut self, id: &WaiterId) -> Option<Waiter> {
        let waiting = self.agents.get_mut(&id.agent)?;
        let waiter = waiting.waiters.remove(&id.serial)?;
        if waiting.waiters.is_empty() {
            self.pending.remove(&id.agent);
        }
        if let Some(key) = &waiter.request_key {
            self.by_request.remove(key);
        }
        Some(waiter)
    }

    pub fn has_business(&self) -> bool {
        !self.newcomers.is_empty() || !self.pending.is_empty()
    }

    /// Takes in what a committed transaction found and did.
    pub fn settle(&mut self, working_set: &WorkingSet) {
        if self.plans.looked_up {
            self.newcomers = std::mem::take(&mut self.plans.doubtful);
        }
        for agent in std::mem::take(&mut self.plans.drained) {
            self.agents.entry(agent.clone()).or_default().is_drained = true;
            self.pending.remove(&agent);
        }
        for agent in std::mem::take(&mut self.plans.full) {
            let waiting = self.agents.entry(agent.clone()).or_default();
            (waiting.is_drained, waiting.is_full) = (false, true);
            self.pending.remove(&agent);
        }
        for (agent, _) in newly_queued(working_set) {
            self.wake(&agent);
        }
        for agent in working_set.relieved() {
            if self.agents.get(&agent).is_some_and(|waiting| waiting.is_full) {
                self.wake(&agent);
            }
        }
    }

    /// The agent's queue may hold work.
    pub fn wake(&mut self, agent: &str) {
        let Some(waiting) = self.agents.get_mut(agent) else { return };
        (waiting.is_drained, waiting.is_full) = (false, false);
        if !waiting.waiters.is_empty() {
            self.pending.insert(agent.to_owned());
        }
    }

    pub fn wake_where(&mut self, applies: impl Fn(&AgentWaiters) -> bool) {
        let agents = self
            .agents
            .iter()
            .filter(|(_, waiting)| applies(waiting))
            .map(|(agent, _)| agent.clone());
        for agent in agents.collect::<Vec<_>>() {
            self.wake(&agent);
        }
    }

    pub fn forget_plans(&mut self) {
        self.plans = Plans::default();
    }

    /// After a failed transaction: the waiters that it may have served, or that it was to answer.
    pub fn remove_involved(&mut self) -> Vec<Waiter> {
        let mut ids = std::mem::take(&mut self.newcomers);
        ids.append(&mut self.plans.involved);
        let stuck = self.pending.iter().filter_map(|agent| self.agents.get(agent));
        ids.extend(
            stuck.flat_map(|waiting| waiting.waiters.values().map(|waiter| waiter.id.clone())),
        );
        ids.iter().filter_map(|id| self.remove(id)).collect()
    }
}
