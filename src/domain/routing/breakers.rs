//! A circuit breaker for each agent. Each replica keeps its own, from the events that it commits.

use std::collections::BTreeMap;

use super::qualified;
use crate::contract::{
    limits::{Limits, millis},
    proto::{
        time::timestamp_ms,
        v1::{BreakerState, EventReason, HandoffEvent},
    },
};

/// With no failure for this long, an agent starts afresh. Its success may have gone to another replica.
const MEMORY_MS: i64 = 600_000;

#[derive(Debug, Clone, Default)]
pub struct Breakers(BTreeMap<String, Streak>);

/// An agent's failures since its last success.
#[derive(Debug, Clone, Default)]
struct Streak {
    /// One task that nobody could do says little about an agent, so each counts once.
    handoffs: Vec<String>,
    openings: u32,
    open_until_ms: i64,
    forgotten_at_ms: i64,
}

impl Breakers {
    fn streak(&self, namespace: &str, agent: &str, now_ms: i64) -> Option<&Streak> {
        if self.0.is_empty() {
            return None;
        }
        self.0
            .get(&qualified(namespace, agent))
            .filter(|streak| streak.openings > 0 && now_ms < streak.forgotten_at_ms)
    }

    pub fn state(&self, namespace: &str, agent: &str, now_ms: i64) -> BreakerState {
        match self.streak(namespace, agent, now_ms) {
            None => BreakerState::Closed,
            Some(streak) if now_ms < streak.open_until_ms => BreakerState::Open,
            Some(_) => BreakerState::Probing,
        }
    }

    pub fn open_until_ms(&self, namespace: &str, agent: &str, now_ms: i64) -> Option<i64> {
        self.streak(namespace, agent, now_ms)
            .map(|streak| streak.open_until_ms)
            .filter(|until| now_ms < *until)
    }

    /// The agents of a namespace whose breakers are open, each with the time until which it is.
    pub fn open(&self, namespace: &str, now_ms: i64) -> impl Iterator<Item = (String, i64)> {
        let prefix = qualified(namespace, "");
        let streaks = self.0.range(prefix.clone()..);
        let own =
            streaks.map_while(move |(agent, streak)| Some((agent.strip_prefix(&prefix)?, streak)));
        own.filter(move |(_, streak)| now_ms < streak.open_until_ms)
            .map(|(name, streak)| (name.to_owned(), streak.open_until_ms))
    }

    /// Whether an event could change a breaker.
    pub fn is_affected_by(&self, event: &HandoffEvent) -> bool {
        went_well(event).is_some_and(|went_well| !went_well || !self.0.is_empty())
    }

    pub fn observe(&mut self, namespace: &str, event: &HandoffEvent, limits: &Limits) {
        let (agent, now_ms) =
            (qualified(namespace, &event.agent), event.time.map_or(0, timestamp_ms));
        self.0.retain(|_, streak| now_ms < streak.forgotten_at_ms);
        match went_well(event) {
            Some(true) => _ = self.0.remove(&agent),
            Some(false) if limits.breaker_failures > 0 => {
                let streak = self.0.entry(agent).or_default();
                if streak.openings == 0 && !streak.handoffs.contains(&event.handoff_id) {
                    streak.handoffs.push(event.handoff_id.clone());
                }
                if streak.handoffs.len() >= limits.breaker_failures as usize
                    && now_ms >= streak.open_until_ms
                {
                    streak.open_until_ms =
                        now_ms + (millis(limits.breaker_cooldown) << streak.openings.min(3));
                    streak.openings += 1;
                }
                streak.forgotten_at_ms = streak.open_until_ms.max(now_ms) + MEMORY_MS;
            }
            _ => {}
        }
    }
}

/// What an event says of the agent that held the work, if anything.
fn went_well(event: &HandoffEvent) -> Option<bool> {
    use EventReason::*;
    let failure = event.content().result.as_ref().and_then(|result| result.failure.as_ref());
    match event.reason() {
        ResultAccepted | StepCompleted | ReviewRequested | PartialResult | QuestionAsked
        | LowConfidence | Transferred => Some(true),
        // The agent says that the task is at fault.
        WorkFailed if failure.is_some_and(|failure| failure.retryable == Some(false)) => None,
        WorkFailed | RepairsExhausted | LeaseLost | AttemptTimedOut => Some(false),
        // The budget ended the handoff, after an attempt that failed.
        BudgetSpent if !event.agent.is_empty() => Some(false),
        _ => None,
    }
}
