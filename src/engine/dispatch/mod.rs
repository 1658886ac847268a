//! Hands queued work to the receivers that wait, within a batch's transaction. `lines` and `claims`
//! read, `fairness` decides, and the waiters change only by [`Findings`], after the commit.

mod claims;
mod fairness;
mod lines;
mod probes;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::fairness::{Line, Verdict, deal};
use super::{
    bounds::Bounds,
    storage::{Queue, StorageResult, Transaction},
    waiters::{WaiterId, Waiters},
};
use crate::domain::{
    lifecycle::{Action, Command, Env, Obstacle, Outcome, WorkingSet},
    routing::QueueEntry,
};

pub struct Dispatch<'a> {
    pub waiters: &'a Waiters,
    /// Waiters that have their outcome already, since their requests were repeats.
    pub answered: BTreeSet<u64>,
    pub env: Env<'a>,
    pub bounds: Bounds,
    pub is_shared: bool,
}

/// What a dispatch found and did. It is true only once its transaction has committed.
#[derive(Default)]
pub struct Findings {
    pub served: Vec<(WaiterId, Outcome)>,
    /// The agents that a limit kept from work, each with the time left if that is known.
    pub blocked: BTreeMap<String, Option<Duration>>,
    /// For each agent, the last work that took a turn and had to leave the queue.
    spent_turns: BTreeMap<String, QueueEntry>,
    /// Waiters whose requests must be looked up again.
    doubtful: BTreeSet<WaiterId>,
    /// Every route that was looked at, with whether anything is left on it.
    routes: BTreeMap<String, bool>,
    /// Every lender that was looked at, with whether there was work for it.
    lenders: BTreeMap<WaiterId, bool>,
    /// Something was locked, refused or left out, so that another look may find more.
    is_unsettled: bool,
}

impl Dispatch<'_> {
    pub async fn run(
        &self,
        transaction: &mut impl Transaction,
        working_set: &mut WorkingSet,
    ) -> StorageResult<Findings> {
        let mut findings = Findings::default();
        let (queues, mut lines) = self.read_lines(transaction, working_set, &mut findings).await?;
        self.claim(transaction, working_set, &queues, &mut lines, &mut findings).await?;
        self.decide(working_set, &mut lines, &mut findings);
        findings.note_leftovers(&queues, working_set);
        Ok(findings)
    }

    /// Gives out what has been read. The lifecycle has the last word on each delivery.
    fn decide(
        &self,
        working_set: &mut WorkingSet,
        lines: &mut [Line<'_>],
        findings: &mut Findings,
    ) {
        let env = self.env;
        deal(lines, self.bounds.deliveries, |waiter, entry| {
            let id = &entry.handoff_id;
            let Some(record) = working_set.get(id) else {
                findings.is_unsettled = true;
                return Verdict::Unknown;
            };
            if record.audience.is_none() && record.holder().is_some() {
                findings.is_unsettled = true;
                return Verdict::Gone;
            }
            if waiter.lending.as_ref().is_some_and(|lending| !lending.takes(record)) {
                return Verdict::Gone;
            }
            let throttle = match working_set.deliver(
                env,
                &waiter.caller,
                id,
                &waiter.terms,
                waiter.request_key.clone(),
            ) {
                Ok(outcome) => {
                    findings.served.push((waiter.id.clone(), outcome));
                    return Verdict::Taken;
                }
                Err(Obstacle::Throttled(left) | Obstacle::BreakerOpen(left)) => Some(left),
                Err(Obstacle::AtLimit(_) | Obstacle::Paused) => None,
                Err(_) => {
                    // A tick moves it to its right queue, or off it, so it blocks nothing behind it.
                    _ = working_set.apply(env, &Command::by_system(id.clone(), Action::Tick));
                    // The sender may have thousands more, such as the rest of a canceled tree.
                    let moved = working_set.get(id).filter(|record| record.audience.is_none());
                    let spent = moved.map(|record| QueueEntry::of(record));
                    findings.spent_turns.extend(Some(waiter.id.agent.clone()).zip(spent));
                    findings.is_unsettled = true;
                    return Verdict::Gone;
                }
            };
            findings.blocked.insert(waiter.id.agent.clone(), throttle);
            Verdict::Full
        });
    }
}

impl Findings {
    fn note_leftovers(&mut self, queues: &[Queue], working_set: &WorkingSet) {
        let is_queued =
            |id: &str| working_set.get(id).is_none_or(|record| record.audience.is_some());
        for queue in queues {
            if !queue.is_whole || queue.entries.iter().any(|entry| is_queued(&entry.handoff_id)) {
                self.routes.insert(queue.id.route.clone(), true);
            }
        }
    }

    /// Whether the next look should come at once, and not after a pause for another replica.
    pub fn has_progress(&self) -> bool {
        !self.is_unsettled
            || !self.served.is_empty()
            || !self.blocked.is_empty()
            || !self.spent_turns.is_empty()
    }

    /// Takes the findings in. The waiters that were served must have been removed.
    pub fn settle(self, waiters: &mut Waiters) {
        let is_news = |agent: &String| waiters.agents.get(agent).is_some_and(|own| !own.is_blocked);
        let has_changed =
            self.is_unsettled || !self.served.is_empty() || self.blocked.keys().any(is_news);
        waiters.arrivals = self.doubtful;
        for (agent, spent) in self.spent_turns {
            waiters.agents.entry(agent).and_modify(|own| own.turns.note(spent.sender, spent.lane));
        }
        for (id, outcome) in self.served {
            waiters.note_turn(&id.agent, QueueEntry::of(&outcome.record));
        }
        self.blocked.keys().for_each(|agent| waiters.block(agent));
        for (route, has_leftovers) in self.routes {
            waiters.woken_routes.remove(&route);
            if !has_leftovers {
                waiters.empty_routes.insert(route);
            } else if has_changed {
                waiters.wake_waiters(&route);
            }
        }
        for (id, had_work) in self.lenders {
            waiters.woken_lenders.remove(&id);
            if had_work && has_changed && waiters.get(&id).is_some() {
                waiters.woken_lenders.insert(id);
            }
        }
    }
}
