//! From the queue to a receiver, or back.

use std::time::Duration;

use rand::RngExt;

use super::transition::Transition;
use crate::{
    contract::{
        error::{Error, Result},
        limits::millis,
        proto::{
            Word,
            time::timestamp,
            v1::{
                Acknowledgment, EventContent, EventReason, HandoffState, RejectionReason,
                acknowledgment::Answer,
            },
        },
    },
    domain::{
        routing::{QueueEntry, Throttle, qualified},
        stored::LeaseState,
    },
};

const MIN_HOLD_MS: i64 = 250;
const MAX_HOLD_MS: i64 = 30_000;

/// How a receiver wants its work.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    pub accept: bool,
    pub period_ms: i64,
    pub minor_version: u32,
    pub instance: String,
    pub build: String,
}

/// Why an agent cannot be given a handoff now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Obstacle {
    NotCandidate,
    NotQueued,
    Overdue,
    /// It has just gone to its next route, or asks for a fresh token.
    Moved,
    Delayed,
    Paused,
    /// Its breaker holds its work for this long.
    BreakerOpen(Duration),
    Throttled(Duration),
    AtLimit(u32),
}

impl Transition<'_> {
    /// For a receiver that names the handoff, and is told why it cannot have it.
    pub(super) fn receive_named(&mut self, terms: &Terms) -> Result<()> {
        let Err(obstacle) = self.receive(terms) else { return Ok(()) };
        let agent = &self.caller.name;
        Err(match obstacle {
            Obstacle::NotCandidate => {
                self.caller.require_sight(&self.record, self.parent())?;
                self.wrong_state("it is not for this agent to take")
            }
            Obstacle::NotQueued => self.wrong_state("only a queued one can be received"),
            Obstacle::Overdue => self.wrong_state("its time has run out"),
            Obstacle::Moved => self.wrong_state("it is no longer for this agent to take"),
            Obstacle::Delayed => {
                self.wrong_state("it waits for a backoff or for its earliest start")
            }
            Obstacle::Paused => {
                Error::overloaded(format!("{agent} is paused"), Duration::from_secs(5))
            }
            Obstacle::BreakerOpen(left) => {
                Error::overloaded(format!("the breaker of {agent} is open"), left)
            }
            Obstacle::Throttled(left) => Error::overloaded(
                format!("{agent} has asked to retry later, or has reached its rate"),
                left,
            ),
            Obstacle::AtLimit(limit) => Error::overloaded(
                format!("{agent} holds all the {limit} leases that it may"),
                Duration::from_secs(1),
            ),
        })
    }

    pub(super) fn receive(&mut self, terms: &Terms) -> Result<(), Obstacle> {
        self.require_ready_for_caller()?;
        let (now, agent) = (self.env.now_ms, self.caller.name.clone());
        self.record.lease_state = Some(LeaseState {
            number: self.next_sequence(),
            nonce: self.random.random_range(1..=u64::MAX),
            period_ms: terms.period_ms,
            expires_at_ms: now + millis(self.env.limits.offer_timeout),
            key_id: self.env.key_id.to_owned(),
            is_first_work: !self.record.work_began(),
            ..LeaseState::default()
        });
        self.count_as_probe();
        if self.env.has_rate(&self.record.namespace, &agent) {
            self.throttle(Throttle { delivered_at_ms: now, ..Throttle::default() });
        }
        if !self.record.holders.contains(&agent) {
            self.record.holders.push(agent.clone());
        }
        self.record.set_generation(&agent, self.caller.generation);
        let handoff = self.record.handoff_mut();
        (handoff.agent, handoff.instance, handoff.build) =
            (agent, terms.instance.clone(), terms.build.clone());
        let content =
            EventContent { receiver_minor_version: terms.minor_version, ..Default::default() };
        if terms.accept {
            self.begin_work(content);
        } else {
            self.emit(HandoffState::Offered, EventReason::Offered, content);
        }
        Ok(())
    }

    fn require_ready_for_caller(&mut self) -> Result<(), Obstacle> {
        let (now, agent) = (self.env.now_ms, &self.caller.name);
        if self.record.namespace != self.caller.namespace || !self.is_candidate(agent) {
            return Err(Obstacle::NotCandidate);
        }
        if self.record.state() != HandoffState::Queued {
            return Err(Obstacle::NotQueued);
        }
        if self.overdue(now).is_some() || self.pickup_is_overdue() {
            return Err(Obstacle::Overdue);
        }
        let seen = self.next_sequence();
        self.settle_queue();
        if self.next_sequence() != seen {
            return Err(Obstacle::Moved);
        }
        if self.record.audience.as_ref().is_none_or(|audience| audience.except.contains(agent)) {
            return Err(Obstacle::Delayed);
        }
        let key = qualified(&self.record.namespace, agent);
        // What it holds could not end without its descendants.
        if self.ancestors_held_by(agent) == 0 {
            if self.env.is_paused(&key) {
                return Err(Obstacle::Paused);
            }
            if let Some(left) = self.working_set.breaker(&key).and_then(|it| it.holds_for(now)) {
                return Err(Obstacle::BreakerOpen(left));
            }
        }
        if let Some(left) = self.working_set.throttled_for(self.env, &key) {
            return Err(Obstacle::Throttled(left));
        }
        let load = self.working_set.load_of(&key) - i64::from(self.ancestors_held_by(agent));
        match self.env.lease_limit(&self.record.namespace, agent) {
            Some(limit) if load >= limit.into() => Err(Obstacle::AtLimit(limit)),
            _ => Ok(()),
        }
    }

    fn count_as_probe(&mut self) {
        let (now, agent) = (self.env.now_ms, qualified(&self.record.namespace, &self.caller.name));
        let breaker = self.working_set.breaker(&agent).filter(|breaker| breaker.wants_probe(now));
        if let Some(mut breaker) =
            breaker.filter(|_| self.ancestors_held_by(&self.caller.name) == 0).cloned()
        {
            breaker.note_probe(QueueEntry::of(&self.record), now, self.env.limits);
            self.effects.breaker = Some((agent, breaker));
        }
    }

    fn begin_work(&mut self, content: EventContent) {
        let now = self.env.now_ms;
        if let Some(lease_state) = &mut self.record.lease_state {
            lease_state.started_at_ms = now;
            lease_state.expires_at_ms = now + lease_state.period_ms;
        }
        if !self.record.workers.contains(&self.caller.name) {
            self.record.workers.push(self.caller.name.clone());
        }
        self.record.family.iter_mut().for_each(|family| family.has_new_question = false);
        let position = self.record.position_mut();
        position.pickup_by_ms = None;
        position.holds.remove(&self.caller.name);
        if !std::mem::replace(&mut position.attempt_open, true) {
            position.attempts += 1;
            let handoff = self.record.handoff_mut();
            handoff.attempt += 1;
            handoff.fraction = None;
        }
        self.record.handoff_mut().start_time.get_or_insert(timestamp(now));
        self.emit(HandoffState::Working, EventReason::Accepted, content);
    }

    pub(super) fn acknowledge(&mut self, acknowledgment: &Acknowledgment) -> Result<()> {
        if self.record.state() != HandoffState::Offered {
            return Err(self.wrong_state("the offer was already accepted"));
        }
        let content =
            EventContent { acknowledgment: Some(acknowledgment.clone()), ..Default::default() };
        match &acknowledgment.answer {
            None => return Err(Error::invalid("acknowledgment", "must accept or reject")),
            Some(Answer::Accept(acceptance)) => {
                self.record.handoff_mut().estimated_completion_time =
                    acceptance.estimated_completion_time;
                self.begin_work(content);
            }
            Some(Answer::Reject(rejection)) if rejection.reason() == RejectionReason::Busy => {
                self.pass_offer(EventReason::Busy, content);
            }
            Some(Answer::Reject(rejection)) => {
                self.record.position_mut().rejected_by.push(self.caller.name.clone());
                let code = rejection.reason().word();
                let message = format!("rejected as {code}: {}", rejection.message);
                let content = self.with_failure(content, EventReason::Rejected, &code, &message);
                if self.candidates().next().is_none() {
                    self.fail_route(EventReason::Rejected, content);
                } else {
                    self.emit(HandoffState::Queued, EventReason::Rejected, content);
                }
            }
        }
        Ok(())
    }

    /// The agent let the offer pass. No attempt is spent, and it is not asked again for a while.
    pub(super) fn pass_offer(&mut self, reason: EventReason, content: EventContent) {
        let agent = self.record.handoff().agent.clone();
        let count = self.record.position().holds.get(&agent).map_or(0, |hold| hold.count) + 1;
        let until_ms = self.env.now_ms + MIN_HOLD_MS + self.backoff_ms(count, 1_000, MAX_HOLD_MS);
        let hold = self.record.position_mut().holds.entry(agent).or_default();
        (hold.count, hold.until_ms) = (count, Some(until_ms));
        self.requeue(reason, content);
    }

    pub(super) fn take_back(&mut self, lease: u32) {
        // Any later event shows that the lease reached someone.
        let is_unused = self.record.handoff().last_sequence == lease;
        let lease_state = self
            .record
            .lease_state
            .as_ref()
            .filter(|state| state.number == lease && !state.redelivered);
        if let Some(lease_state) = lease_state.filter(|_| is_unused) {
            if lease_state.is_first_work {
                self.record.handoff_mut().start_time = None;
            }
            self.requeue(EventReason::Undelivered, EventContent::default());
        }
    }

    pub(super) fn mark_redelivered(&mut self, lease: u32) {
        if let Some(lease_state) =
            self.record.lease_state.as_mut().filter(|lease_state| lease_state.number == lease)
        {
            lease_state.redelivered = true;
        }
    }
}
