//! An agent's circuit breaker, which all replicas share. Once it has tripped it holds the agent's
//! work, and lets one probe through for each cooldown.

use std::time::Duration;

use super::QueueEntry;
use super::{MAX_LOCK_WAIT_MS, Turns};
use crate::{
    contract::{
        limits::{Limits, millis},
        proto::v1::*,
    },
    domain::stored::Breaker,
};

/// With no failure and no probe for this long after its cooldown, an agent starts afresh.
const MEMORY_MS: i64 = 600_000;

impl Breaker {
    pub fn is_remembered(&self, now_ms: i64) -> bool {
        now_ms < self.open_until_ms.max(self.changed_at_ms) + MEMORY_MS
    }

    pub fn state(&self, now_ms: i64) -> BreakerState {
        match self.holds_for(now_ms) {
            _ if !self.is_tripped || !self.is_remembered(now_ms) => BreakerState::Closed,
            Some(_) if !self.is_probing => BreakerState::Open,
            _ => BreakerState::Probing,
        }
    }

    /// The time until the next probe. A clock that has stepped back ends the cooldown.
    pub fn holds_for(&self, now_ms: i64) -> Option<Duration> {
        let holds = (self.changed_at_ms - MAX_LOCK_WAIT_MS..self.open_until_ms).contains(&now_ms);
        holds.then(|| Duration::from_millis((self.open_until_ms - now_ms).unsigned_abs()))
    }

    pub fn wants_probe(&self, now_ms: i64) -> bool {
        self.state(now_ms) != BreakerState::Closed && self.holds_for(now_ms).is_none()
    }

    /// Senders take turns whatever their priorities, so that none can use up all the probes.
    pub fn order_probes(&self, entries: &mut [QueueEntry]) {
        entries.sort_by_cached_key(|entry| {
            let sender = (entry.sender <= self.last_sender, entry.sender.clone());
            let has_had_turn =
                self.last_lanes.get(&entry.sender).is_some_and(|last| entry.lane <= *last);
            let lane = (has_had_turn, entry.lane.clone());
            (sender, entry.has_failed, lane, entry.rank, entry.handoff_id.clone())
        });
    }

    pub fn turns(&self) -> Turns {
        Turns { last_sender: self.last_sender.clone(), last_lanes: self.last_lanes.clone() }
    }

    pub fn note_probe(&mut self, entry: QueueEntry, now_ms: i64, limits: &Limits) {
        self.rounds += u32::from(entry.sender <= self.last_sender);
        self.is_probing = true;
        self.last_lanes.insert(entry.sender.clone(), entry.lane);
        self.last_sender = entry.sender;
        self.hold(now_ms, limits);
    }

    pub fn note_failure(&mut self, entry: QueueEntry, now_ms: i64, limits: &Limits) {
        if !self.is_remembered(now_ms) {
            *self = Self::default();
        }
        if self.is_tripped {
            // Work that was under way when it tripped says nothing new.
            if std::mem::take(&mut self.is_probing) {
                self.hold(now_ms, limits);
            }
            return;
        }
        self.changed_at_ms = now_ms;
        if !self.failed_ids.contains(&entry.handoff_id) {
            self.failed_ids.push(entry.handoff_id);
        }
        if self.failed_ids.len() >= limits.breaker_failures as usize {
            let (last_lanes, last_sender) =
                ([(entry.sender.clone(), entry.lane)].into(), entry.sender);
            *self = Self { is_tripped: true, last_sender, last_lanes, ..Self::default() };
            self.hold(now_ms, limits);
        }
    }

    fn hold(&mut self, now_ms: i64, limits: &Limits) {
        self.changed_at_ms = now_ms;
        self.open_until_ms = now_ms + (millis(limits.breaker_cooldown) << self.rounds.min(3));
    }
}

/// What an event says of the agent that held the work, if anything.
pub fn went_well(event: &HandoffEvent) -> Option<bool> {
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
