//! One command at work on a copy of one record. The rules in the other files are its methods.

use std::sync::Arc;

use prost::Message;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::{Action, Command, Consequence, Env, TaskClaim, WorkingSet};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            Word,
            time::timestamp,
            v1::{
                AttemptFailure, Disposition, ErrorReason, EventContent, EventReason, HandoffEvent,
                HandoffState, ModelUsage, Policy, Review, Spend,
            },
        },
    },
    domain::{
        auth::Caller,
        policy,
        registry::NamespaceState,
        routing::{Throttle, qualified},
        stored::{Breaker, Chunks, EndUser, Once, Pointer, Record},
    },
};

pub const MAX_FAILURES_KEPT: usize = 20;
/// How full a handoff's log is, in percent, when it has reached its limits.
pub const FULL: u64 = 100;

pub struct Transition<'a> {
    pub env: Env<'a>,
    pub working_set: &'a WorkingSet,
    pub caller: &'a Arc<Caller>,
    pub record: Record,
    pub effects: Effects,
    /// What a review has found, for its parent.
    pub verdict: Option<Review>,
    /// A fresh token that is on its way to the root.
    pub renewed_user: Option<EndUser>,
    events: Vec<HandoffEvent>,
    pub random: SmallRng,
}

/// What a transition did.
pub struct Change {
    pub record: Record,
    pub events: Vec<HandoffEvent>,
    pub effects: Effects,
}

/// What a transition does beyond its own record.
#[derive(Default)]
pub struct Effects {
    pub claim: Option<(String, TaskClaim)>,
    pub once: Option<(String, Once)>,
    pub throttle: Option<(String, Throttle)>,
    /// The breaker that has let this delivery through as its probe.
    pub breaker: Option<(String, Breaker)>,
    /// What was spent, which also counts against the ancestors' budgets.
    pub spent: Spend,
    /// What joins the run of every ancestor, also beyond a review.
    pub consumed: Vec<ModelUsage>,
    pub follow_ups: Vec<Command>,
    /// Its live children must be brought in line with it.
    pub passes_down: bool,
    /// The same request may get another answer later, so it is not remembered.
    pub is_provisional: bool,
}

impl<'a> Transition<'a> {
    pub fn new(
        env: Env<'a>,
        working_set: &'a WorkingSet,
        caller: &'a Arc<Caller>,
        record: Record,
        seed: u64,
    ) -> Self {
        let random = SmallRng::seed_from_u64(seed);
        Self {
            env,
            working_set,
            caller,
            record,
            effects: Effects::default(),
            verdict: None,
            renewed_user: None,
            events: Vec::new(),
            random,
        }
    }

    pub fn finish(mut self) -> Change {
        self.settle_queue();
        Change { record: self.record, events: self.events, effects: self.effects }
    }

    pub fn namespace(&self) -> Result<&'a NamespaceState> {
        self.env.registry.namespace(&self.record.namespace).map(Arc::as_ref)
    }

    pub fn parent(&self) -> Option<&'a Record> {
        self.working_set.parent(&self.record)
    }

    /// The ancestor whose holder, or else whose sender, acts as this one's sender.
    pub fn guardian(&self) -> Option<&'a Record> {
        self.parent().map(|parent| self.working_set.live_or_root(parent))
    }

    pub fn token_keeper(&self) -> &Record {
        let id = self.record.token_keeper_id();
        self.working_set
            .ancestors(&self.record)
            .find(|ancestor| ancestor.id() == id)
            .unwrap_or(&self.record)
    }

    pub fn root(&self) -> &Record {
        self.working_set.ancestors(&self.record).next().unwrap_or(&self.record)
    }

    /// Tells another handoff, in Baton's own name, once this transition is done.
    pub fn then(&mut self, handoff_id: String, consequence: Consequence) {
        self.effects.follow_ups.push(Command::by_system(handoff_id, Action::Follow(consequence)));
    }

    /// Gives the calling agent no work for a time.
    pub fn throttle(&mut self, throttle: Throttle) {
        self.effects.throttle =
            Some((qualified(&self.record.namespace, &self.caller.name), throttle));
    }

    pub fn set_policy(&mut self, policy: Policy) {
        let handoff = self.record.handoff_mut();
        handoff.policy_checksum = policy::checksum(&policy);
        handoff.policy = Some(policy);
    }

    pub fn next_sequence(&self) -> u32 {
        self.record.handoff().last_sequence + 1
    }

    /// Moves to `state`, which may be the present one, and records why. The record is pointed at
    /// whatever in `content` a later attempt or the sender will need.
    pub fn emit(&mut self, state: HandoffState, reason: EventReason, content: EventContent) {
        let (sequence, previous_state) = (self.next_sequence(), self.record.state());
        self.point_at(sequence, &content);
        self.measure(state, reason, &content);
        let agent = self.record.holder().unwrap_or_default().to_owned();
        if !matches!(state, HandoffState::Offered | HandoffState::Working) {
            self.record.lease_state = None;
        }
        if state != HandoffState::NeedsInput {
            self.record.family.iter_mut().for_each(|family| family.asks_for = None);
        }
        let time = Some(timestamp(self.env.now_ms));
        let handoff = self.record.handoff_mut();
        handoff.last_sequence = sequence;
        if state != previous_state {
            handoff.set_state(state);
            handoff.set_reason(reason);
            handoff.is_final = state.is_final();
            handoff.state_time = time;
            handoff.end_time = time.filter(|_| state.is_final());
        }
        if state != HandoffState::NeedsInput {
            (handoff.open_question, handoff.draft_fits) = (0, false);
        }
        let [instance, build] = [&handoff.instance, &handoff.build]
            .map(|name| if agent.is_empty() { String::new() } else { name.clone() });
        let event = HandoffEvent {
            instance,
            build,
            handoff_id: handoff.id.clone(),
            sequence,
            time,
            actor: self.caller.name.clone(),
            administrator: self.caller.administrator.clone().unwrap_or_default(),
            previous_state: previous_state.into(),
            state: state.into(),
            reason: reason.into(),
            attempt: handoff.attempt,
            agent,
            content: (content != EventContent::default()).then(|| Box::new(content)),
        };
        self.measure_build(&event);
        self.events.push(event);
    }

    fn point_at(&mut self, sequence: u32, content: &EventContent) {
        let pointer = |bytes: usize| Pointer { sequence, bytes: bytes as u64 };
        if !content.checkpoint_json.is_empty() {
            self.record.position_mut().idle_releases = 0;
            self.record.handoff_mut().checkpoint_count += 1;
        }
        let attempt = self.record.handoff().attempt;
        let pointers = self.record.content_mut();
        if content.is_streamed() {
            let earlier = pointers.chunks.filter(|chunks| chunks.attempt == attempt);
            pointers.chunks = Some(Chunks {
                attempt,
                first: earlier.map_or(sequence, |chunks| chunks.first),
                last: sequence,
            });
        }
        if let Some(envelope) = &content.envelope {
            pointers.envelope = Some(pointer(envelope.encoded_len()));
        }
        if !content.checkpoint_json.is_empty() {
            pointers.checkpoint = Some(pointer(content.checkpoint_json.len()));
        }
        if !content.output_schema_json.is_empty() {
            pointers.output_schema = Some(pointer(0));
        }
        if let Some(transfer) = &content.transfer {
            pointers.transfer = Some(pointer(transfer.encoded_len()));
        }
        if !content.turns.is_empty() {
            pointers.turns.push(pointer(content.turns.iter().map(Message::encoded_len).sum()));
        }
        if !content.failures.is_empty() {
            pointers.failures.push(pointer(0));
            let surplus = pointers.failures.len().saturating_sub(MAX_FAILURES_KEPT);
            pointers.failures.drain(..surplus);
        }
    }

    /// Makes the result in the next event the handoff's result, or its draft.
    pub fn keep_result(&mut self) {
        let sequence = self.next_sequence();
        self.record.content_mut().result = Some(Pointer { sequence, bytes: 0 });
    }

    /// The one way into a final state.
    pub fn end(&mut self, state: HandoffState, reason: EventReason, content: EventContent) {
        if let Some(lease_state) = &self.record.lease_state
            && matches!(
                reason,
                EventReason::Canceled | EventReason::DeadlinePassed | EventReason::ParentEnded
            )
        {
            self.record.interrupted_lease = lease_state.number;
        }
        self.effects.passes_down = true;
        if let Some(parent) = self.parent() {
            self.record.family_mut().ended_in_attempt = parent.handoff().attempt;
        }
        self.record.end_user.iter_mut().for_each(|user| user.encrypted_token.clear());
        if let Some(parent_id) = self.record.parent_id().filter(|_| self.record.handoff().is_review)
        {
            let (parent_id, review_id) = (parent_id.to_owned(), self.record.id().to_owned());
            let verdict = self.verdict.take();
            self.then(parent_id, Consequence::Reviewed { review_id, verdict });
        }
        let fell_back = self.record.fell_back;
        let handoff = self.record.handoff_mut();
        if matches!(state, HandoffState::Failed | HandoffState::Partial) {
            handoff.failure_code =
                content.failures.last().map(AttemptFailure::code_or_reason).unwrap_or_default();
        }
        handoff.dead_letter = state == HandoffState::Failed && !handoff.is_review;
        handoff.set_disposition(match state {
            HandoffState::Completed if fell_back => Disposition::Fallback,
            HandoffState::Completed => Disposition::Completed,
            HandoffState::Canceled => Disposition::Unspecified,
            _ => Disposition::Escalated,
        });
        self.emit(state, reason, content);
    }

    /// Refuses a write after which a delivery or a status could be too large to send.
    pub fn check_carried(&self, path: &str) -> Result<()> {
        let content = self.record.content();
        let single =
            [&content.envelope, &content.checkpoint, &content.previous_result, &content.transfer];
        let approvals = self
            .record
            .approvals
            .iter()
            .flat_map(|approval| [&approval.request, &approval.decision]);
        let pointers = single.into_iter().chain(approvals).flatten().chain(&content.turns);
        let carried = pointers.map(|pointer| pointer.bytes as usize).sum::<usize>();
        let limits = self.env.limits;
        if carried + self.record.encoded_len() > limits.max_carried_bytes() {
            let error = Error::limit(path, "max_message_bytes", limits.max_message_bytes);
            return Err(error.within("the next delivery would be too large"));
        }
        Ok(())
    }

    /// Fails once the log has reached this share of its limits.
    pub fn check_history(&self, percent: u64) -> Result<()> {
        let limits = self.env.limits;
        if u64::from(self.record.handoff().last_sequence) * FULL
            >= u64::from(limits.max_events) * percent
        {
            return Err(Error::limit("", "max_events", limits.max_events));
        }
        if self.record.event_bytes >= limits.max_event_bytes.saturating_mul(percent) / FULL {
            return Err(Error::limit("", "max_event_bytes", limits.max_event_bytes));
        }
        Ok(())
    }

    /// Runs a rule that has no effects, and undoes it if it fails.
    pub fn try_rule(&mut self, rule: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (record, event_count) = (self.record.clone(), self.events.len());
        rule(self).inspect_err(|_| {
            self.record = record;
            self.events.truncate(event_count);
        })
    }

    /// Exponential backoff with full jitter: the wait after `count` setbacks.
    pub fn backoff_ms(&mut self, count: u32, initial_ms: i64, max_ms: i64) -> i64 {
        let ceiling = initial_ms.saturating_mul(1 << count.saturating_sub(1).min(40)).min(max_ms);
        self.random.random_range(0..=ceiling.max(0))
    }

    pub fn wrong_state(&self, needs: &str) -> Error {
        let state = self.record.state().word();
        Error::new(ErrorReason::WrongState, format!("the handoff is {state}: {needs}"))
            .with("state", state)
    }
}

pub fn noting(note: &str) -> EventContent {
    EventContent { note: note.to_owned(), ..EventContent::default() }
}
