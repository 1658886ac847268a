//! The receivers that wait on this replica, and which routes are worth a look. A route that is not
//! woken holds nothing that a ready waiter could take.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::sync::oneshot;

use crate::{
    contract::error::Result,
    domain::{
        auth::Caller,
        lifecycle::{Outcome, Terms},
        registry::Registry,
        routing::{QueueEntry, Turns, qualified, registered_routes},
        stored::Record,
    },
};

pub type Reply = oneshot::Sender<Result<Outcome>>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId {
    /// The agent's name comes with its namespace.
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
    pub lending: Option<Lending>,
    pub reply: Reply,
}

/// The slot of a holder that waits for its descendants, and takes only work that it may be waiting for.
pub struct Lending {
    pub held: Arc<Record>,
    /// It also takes work of other trees, if that has more ancestors than the held handoff.
    pub include_deeper: bool,
}

#[derive(Default)]
pub struct AgentWaiters {
    /// Those that take any work, by serial.
    pub waiters: BTreeMap<u64, Waiter>,
    lenders: BTreeMap<u64, Waiter>,
    pub routes: Vec<String>,
    /// At the last look, its limit or its throttle kept it from work.
    pub is_blocked: bool,
    /// A timer will end its throttle.
    pub has_timer: bool,
    pub turns: Turns,
    /// When it was last served, so that agents with equal loads take turns.
    pub turn: u64,
}

#[derive(Default)]
pub struct Waiters {
    pub agents: BTreeMap<String, AgentWaiters>,
    /// The agents that wait on each route, by whether they are blocked and then by turn.
    pub by_route: BTreeMap<String, BTreeSet<(bool, u64, String)>>,
    lenders_by_route: BTreeMap<String, BTreeSet<WaiterId>>,
    blocked: BTreeSet<String>,
    by_request: BTreeMap<String, WaiterId>,
    /// Waiters that have had no look yet, and whose requests may be repeats.
    pub arrivals: BTreeSet<WaiterId>,
    /// Each route comes with when it was woken, so that none waits for ever.
    pub woken_routes: BTreeMap<String, u64>,
    pub woken_lenders: BTreeSet<WaiterId>,
    /// These had nothing at the last look, and nothing has been added since.
    pub empty_routes: BTreeSet<String>,
    /// Counts turns and wake-ups.
    ticks: u64,
    registry: Arc<Registry>,
}

impl Lending {
    pub fn depth(&self) -> usize {
        self.held.family().ancestors.len()
    }

    pub fn takes(&self, record: &Record) -> bool {
        let ancestors = &record.family().ancestors;
        ancestors.contains(&self.held.handoff().id)
            || (self.include_deeper && ancestors.len() > self.depth())
    }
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
        }
        let is_lender = waiter.lending.is_some();
        self.edit(&id.agent, |own| {
            if is_lender { &mut own.lenders } else { &mut own.waiters }.insert(id.serial, waiter)
        });
        if is_lender {
            self.list_lender(&id);
        }
        self.arrivals.insert(id);
    }

    pub fn get(&self, id: &WaiterId) -> Option<&Waiter> {
        let own = self.agents.get(&id.agent)?;
        own.waiters.get(&id.serial).or_else(|| own.lenders.get(&id.serial))
    }

    pub fn remove(&mut self, id: &WaiterId) -> Option<Waiter> {
        if self.get(id)?.lending.is_some() {
            for route in self.agents.get(&id.agent).iter().flat_map(|own| &own.routes) {
                remove_from(&mut self.lenders_by_route, route, id);
            }
        }
        let waiter = self.edit(&id.agent, |own| {
            own.waiters.remove(&id.serial).or_else(|| own.lenders.remove(&id.serial))
        })?;
        waiter.request_key.iter().for_each(|key| _ = self.by_request.remove(key));
        self.arrivals.remove(id);
        self.woken_lenders.remove(id);
        Some(waiter)
    }

    pub fn has_business(&self) -> bool {
        !self.arrivals.is_empty() || !self.woken_routes.is_empty() || !self.woken_lenders.is_empty()
    }

    /// Whether the waiter's call is open, and the next look may find work for it.
    pub fn may_have_work(&self, id: &WaiterId) -> bool {
        let is_woken = |own: &AgentWaiters| {
            !own.is_blocked && own.routes.iter().any(|route| self.woken_routes.contains_key(route))
        };
        self.get(id).is_some_and(|waiter| !waiter.reply.is_closed())
            && (self.woken_lenders.contains(id) || self.agents.get(&id.agent).is_some_and(is_woken))
    }

    /// Anything may have been added to the route.
    pub fn wake(&mut self, route: &str) {
        self.wake_waiters(route);
        self.woken_lenders.extend(self.lenders_by_route.get(route).into_iter().flatten().cloned());
    }

    /// This handoff was added to the route.
    pub fn wake_for(&mut self, route: &str, record: &Record) {
        self.wake_waiters(route);
        let lenders = self.lenders_by_route.get(route).filter(|_| record.parent_id().is_some());
        let takes = |id: &&WaiterId| {
            self.get(id).and_then(|it| it.lending.as_ref()).is_some_and(|it| it.takes(record))
        };
        let woken: Vec<_> = lenders.into_iter().flatten().filter(takes).cloned().collect();
        self.woken_lenders.extend(woken);
    }

    pub fn wake_waiters(&mut self, route: &str) {
        self.empty_routes.remove(route);
        if self.by_route.contains_key(route) {
            self.ticks += 1;
            self.woken_routes.entry(route.to_owned()).or_insert(self.ticks);
        }
    }

    pub fn wake_all(&mut self) {
        self.empty_routes.clear();
        let routes: Vec<_> =
            self.by_route.keys().chain(self.lenders_by_route.keys()).cloned().collect();
        routes.iter().for_each(|route| self.wake(route));
    }

    pub fn block(&mut self, agent: &str) {
        self.edit(agent, |own| own.is_blocked = true);
    }

    pub fn unblock(&mut self, agent: &str) {
        if !self.blocked.contains(agent) {
            return;
        }
        let (routes, serials) = self.edit(agent, |own| {
            own.is_blocked = false;
            (own.routes.clone(), own.lenders.keys().copied().collect::<Vec<_>>())
        });
        routes.iter().for_each(|route| self.wake_waiters(route));
        self.woken_lenders
            .extend(serials.into_iter().map(|serial| WaiterId { agent: agent.to_owned(), serial }));
    }

    pub fn unblock_all(&mut self) {
        self.blocked.clone().iter().for_each(|agent| self.unblock(agent));
    }

    /// Another replica says that work on a route may be free, perhaps since a lease has ended there.
    pub fn unblock_on(&mut self, route: &str) {
        let waiting = self.by_route.get(route).into_iter().flatten().rev();
        let blocked: Vec<_> = waiting
            .take_while(|(is_blocked, ..)| *is_blocked)
            .map(|(.., agent)| agent.clone())
            .collect();
        blocked.iter().for_each(|agent| self.unblock(agent));
    }

    /// Sends an agent that was served to the back.
    pub fn note_turn(&mut self, agent: &str, served: QueueEntry) {
        self.ticks += 1;
        let turn = self.ticks;
        self.edit(agent, |own| {
            own.turn = turn;
            own.turns.note(served.sender, served.lane);
        });
    }

    /// Takes in a new registry, in which agents' routes, rights and limits may have changed.
    pub fn follow(&mut self, registry: Arc<Registry>) {
        let old = std::mem::replace(&mut self.registry, registry.clone());
        if old.revision == registry.revision {
            return;
        }
        let empty = Arc::default();
        for (namespace, state) in &registry.namespaces {
            for name in state.changed_agents(old.namespaces.get(namespace).unwrap_or(&empty)) {
                self.renew(&qualified(namespace, name));
            }
        }
    }

    /// Lists an agent's waiters again, on the routes that it has now.
    fn renew(&mut self, agent: &str) {
        if !self.agents.contains_key(agent) {
            return;
        }
        let own = self.edit(agent, |own| {
            let routes = own.routes.clone();
            std::mem::replace(own, AgentWaiters { routes, ..AgentWaiters::default() })
        });
        self.agents.remove(agent);
        let lenders: Vec<_> = own.lenders.values().map(|lender| lender.id.clone()).collect();
        for route in &own.routes {
            lenders.iter().for_each(|id| remove_from(&mut self.lenders_by_route, route, id));
        }
        let (mut routes, now) = (own.routes.clone(), registered_routes(&self.registry, agent));
        if now.is_some() || !own.waiters.is_empty() || !lenders.is_empty() {
            let now = now.unwrap_or_default();
            routes.extend(now.clone());
            self.edit(agent, |fresh| {
                *fresh = AgentWaiters { routes: now, is_blocked: false, ..own }
            });
            lenders.iter().for_each(|id| self.list_lender(id));
        }
        routes.retain(|route| !self.empty_routes.contains(route));
        routes.iter().for_each(|route| self.wake(route));
    }

    fn list_lender(&mut self, id: &WaiterId) {
        for route in self.agents.get(&id.agent).iter().flat_map(|own| &own.routes) {
            self.lenders_by_route.entry(route.clone()).or_default().insert(id.clone());
        }
    }

    /// Changes an agent's waiters, and keeps the indexes in step.
    fn edit<T>(&mut self, agent: &str, change: impl FnOnce(&mut AgentWaiters) -> T) -> T {
        let own = self.agents.entry(agent.to_owned()).or_insert_with(|| AgentWaiters {
            routes: registered_routes(&self.registry, agent).unwrap_or_default(),
            ..AgentWaiters::default()
        });
        let place =
            |own: &AgentWaiters| (!own.waiters.is_empty()).then_some((own.is_blocked, own.turn));
        let (before, outcome) = (place(own), change(own));
        own.is_blocked &= !own.waiters.is_empty() || !own.lenders.is_empty();
        for route in own.routes.iter().filter(|_| before != place(own)) {
            if let Some((is_blocked, turn)) = before {
                remove_from(&mut self.by_route, route, &(is_blocked, turn, agent.to_owned()));
            }
            if let Some((is_blocked, turn)) = place(own) {
                self.by_route.entry(route.clone()).or_default().insert((
                    is_blocked,
                    turn,
                    agent.to_owned(),
                ));
            }
        }
        _ = if own.is_blocked {
            self.blocked.insert(agent.to_owned())
        } else {
            self.blocked.remove(agent)
        };
        outcome
    }
}

fn remove_from<T: Ord>(index: &mut BTreeMap<String, BTreeSet<T>>, route: &str, member: &T) {
    if index.get_mut(route).is_some_and(|members| members.remove(member) && members.is_empty()) {
        index.remove(route);
    }
}
