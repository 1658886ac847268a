//! The receivers that wait on this replica, and which of their queues are worth a look.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::Reply;
use crate::{
    auth::Caller,
    lifecycle::{Terms, WorkingSet},
    routing::{Head, qualified},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    /// With its namespace.
    pub agent: String,
    /// Rises with time, so the longest waiter is served first.
    pub serial: u64,
}

/// Dropping one tells its call that there is no work.
pub struct Waiter {
    pub ticket: Ticket,
    pub caller: Arc<Caller>,
    pub terms: Terms,
    pub request_key: Option<String>,
    pub reply: Reply,
}

/// One agent's waiters.
#[derive(Default)]
pub struct Desk {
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
pub struct Lobby {
    pub desks: HashMap<String, Desk>,
    /// Waiters whose request has not been looked up yet, and may be a repeat.
    pub newcomers: Vec<Ticket>,
    /// Agents with waiters, whose queue may hold work.
    pub pending: BTreeSet<String>,
    /// Counts deliveries.
    pub turns: u64,
    by_request: HashMap<String, Ticket>,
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
    pub doubtful: Vec<Ticket>,
    pub involved: Vec<Ticket>,
}

impl Lobby {
    pub fn admit(&mut self, waiter: Waiter) {
        let ticket = waiter.ticket.clone();
        if let Some(key) = &waiter.request_key {
            // The client gave up on its first call, though the server has not noticed yet.
            if let Some(earlier) = self.by_request.get(key).cloned() {
                self.remove(&earlier);
            }
            self.by_request.insert(key.clone(), ticket.clone());
            self.newcomers.push(ticket.clone());
        }
        let desk = self.desks.entry(ticket.agent.clone()).or_default();
        desk.waiters.insert(ticket.serial, waiter);
        if !desk.is_drained {
            self.pending.insert(ticket.agent);
        }
    }

    pub fn get(&self, ticket: &Ticket) -> Option<&Waiter> {
        self.desks.get(&ticket.agent)?.waiters.get(&ticket.serial)
    }

    pub fn remove(&mut self, ticket: &Ticket) -> Option<Waiter> {
        let desk = self.desks.get_mut(&ticket.agent)?;
        let waiter = desk.waiters.remove(&ticket.serial)?;
        if desk.waiters.is_empty() {
            self.pending.remove(&ticket.agent);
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
            self.desks.entry(agent.clone()).or_default().is_drained = true;
            self.pending.remove(&agent);
        }
        for agent in std::mem::take(&mut self.plans.full) {
            let desk = self.desks.entry(agent.clone()).or_default();
            (desk.is_drained, desk.is_full) = (false, true);
            self.pending.remove(&agent);
        }
        for (agent, _) in newly_queued(working_set) {
            self.stir(&agent);
        }
        for agent in working_set.relieved() {
            if self.desks.get(&agent).is_some_and(|desk| desk.is_full) {
                self.stir(&agent);
            }
        }
    }

    /// The agent's queue may hold work.
    pub fn stir(&mut self, agent: &str) {
        let Some(desk) = self.desks.get_mut(agent) else { return };
        (desk.is_drained, desk.is_full) = (false, false);
        if !desk.waiters.is_empty() {
            self.pending.insert(agent.to_owned());
        }
    }

    pub fn stir_where(&mut self, applies: impl Fn(&Desk) -> bool) {
        let agents =
            self.desks.iter().filter(|(_, desk)| applies(desk)).map(|(agent, _)| agent.clone());
        for agent in agents.collect::<Vec<_>>() {
            self.stir(&agent);
        }
    }

    pub fn forget_plans(&mut self) {
        self.plans = Plans::default();
    }

    /// After a failed transaction: the waiters that it may have served, or that it was to answer.
    pub fn remove_involved(&mut self) -> Vec<Waiter> {
        let mut tickets = std::mem::take(&mut self.newcomers);
        tickets.append(&mut self.plans.involved);
        let stuck = self.pending.iter().filter_map(|agent| self.desks.get(agent));
        tickets.extend(
            stuck.flat_map(|desk| desk.waiters.values().map(|waiter| waiter.ticket.clone())),
        );
        tickets.iter().filter_map(|ticket| self.remove(ticket)).collect()
    }
}

/// The queue entries that a working set has added, each with its agent.
pub fn newly_queued(working_set: &WorkingSet) -> impl Iterator<Item = (String, Head)> {
    working_set.changes().flat_map(|(before, record)| {
        let is_new = move |agent: &&String| {
            before.is_none_or(|before| !before.queued_for.contains_key(*agent))
        };
        record
            .queued_for
            .keys()
            .filter(is_new)
            .map(|agent| (qualified(&record.namespace, agent), Head::of(record, agent)))
    })
}
