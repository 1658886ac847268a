//! What follows a setback: another turn, another attempt, or the end.

use super::transition::{FULL, Transition};
use crate::{
    contract::{
        proto::{
            time::duration_ms,
            v1::{AttemptFailure, Disposition, EventContent, EventReason, HandoffState, Spend},
        },
        text::clip,
    },
    domain::stored::Position,
};

const MAX_MESSAGE_BYTES: usize = 2048;
/// How long a retry is left to agents that have not failed it, before the others may have it too.
const HEAD_START_MS: i64 = 5_000;

impl Transition<'_> {
    pub(super) fn with_failure(
        &self,
        mut content: EventContent,
        reason: EventReason,
        code: &str,
        message: &str,
    ) -> EventContent {
        content.failures.push(AttemptFailure {
            attempt: self.record.handoff().attempt,
            agent: match self.record.state() {
                HandoffState::InReview => self.record.handoff().agent.clone(),
                _ => self.record.holder().unwrap_or_default().to_owned(),
            },
            reason: reason.into(),
            code: clip(code, 64),
            message: clip(message, MAX_MESSAGE_BYTES),
        });
        content
    }

    /// Back to the queue, with no attempt spent.
    pub(super) fn requeue(&mut self, reason: EventReason, content: EventContent) {
        // Nothing else bounds these turns. They get room beyond the limit on progress, so that a
        // talkative worker can still let go of its work.
        match self.check_history(2 * FULL) {
            Ok(()) => self.emit(HandoffState::Queued, reason, content),
            Err(full) => {
                let content =
                    self.with_failure(content, EventReason::HistoryFull, "", &full.to_string());
                self.give_up(EventReason::HistoryFull, content);
            }
        }
    }

    /// `retryable` is what the receiver said, if it said anything.
    pub(super) fn fail_attempt(
        &mut self,
        reason: EventReason,
        retryable: Option<bool>,
        content: EventContent,
    ) {
        let agent = self.record.handoff().agent.clone();
        let position = self.record.position_mut();
        position.attempt_open = false;
        position.failed_by.extend((!position.failed_by.contains(&agent)).then_some(agent));
        let (plan, attempts) = (self.record.plan(), self.record.position().attempts);
        let stays = retryable != Some(false) && attempts < plan.max_attempts;
        if (plan.at_most_once && retryable != Some(true))
            || !(stays || self.record.has_next_route())
        {
            return self.give_up(reason, content);
        }
        let (initial_ms, max_ms) = (plan.initial_backoff_ms, plan.max_backoff_ms);
        if !self.spend_retry() {
            let content = self.with_failure(
                content,
                EventReason::BudgetSpent,
                "",
                "there is no budget for another attempt",
            );
            return self.give_up(EventReason::BudgetSpent, content);
        }
        self.count_retry(reason);
        if stays {
            self.record.ready_at_ms =
                self.env.now_ms + self.backoff_ms(attempts, initial_ms, max_ms);
            self.prefer_others();
            self.emit(HandoffState::Queued, reason, content);
        } else {
            self.next_route(reason, content);
        }
    }

    /// A retry is paid for when it is granted, so that two children cannot both have the last one.
    pub(super) fn spend_retry(&mut self) -> bool {
        let left = self.working_set.remaining_budget(&self.record);
        let is_granted = left.max_retries != Some(0) && self.spent_limit().is_none();
        if is_granted {
            self.spend(Spend { retries: 1, usage: None });
        }
        is_granted
    }

    fn prefer_others(&mut self) {
        let failed_by = self.record.position().failed_by.clone();
        if self.candidates().any(|agent| !failed_by.contains(agent)) {
            // The head start must leave those that failed some time to pick the work up.
            let pickup = self.record.route().and_then(|route| route.pickup_timeout);
            let head_start_ms =
                pickup.map_or(HEAD_START_MS, |timeout| HEAD_START_MS.min(duration_ms(timeout) / 2));
            failed_by
                .iter()
                .for_each(|agent| self.hold(agent, self.record.ready_at_ms + head_start_ms));
        }
    }

    pub(super) fn fail_route(&mut self, reason: EventReason, content: EventContent) {
        if self.record.has_next_route() {
            self.next_route(reason, content)
        } else {
            self.give_up(reason, content)
        }
    }

    pub(super) fn next_route(&mut self, reason: EventReason, content: EventContent) {
        let Position { step, route, .. } = *self.record.position();
        self.count_fallback();
        self.move_to(step, route + 1, reason, content);
    }

    /// Queues the handoff afresh, on a route of a step.
    pub(super) fn move_to(
        &mut self,
        step: u32,
        route: u32,
        reason: EventReason,
        content: EventContent,
    ) {
        self.record.position = Some(Position { step, route, ..Position::default() });
        self.emit(HandoffState::Queued, reason, content);
        self.readdress();
    }

    pub(super) fn readdress(&mut self) {
        let addressee = self.record.route().map(|route| route.agent.clone());
        let steps_left =
            self.record.plan().steps.len().saturating_sub(self.record.position().step as usize + 1);
        let handoff = self.record.handoff_mut();
        (handoff.instance, handoff.build) = Default::default();
        (handoff.agent, handoff.steps_left) = (addressee.unwrap_or_default(), steps_left as u32);
    }

    pub(super) fn give_up(&mut self, reason: EventReason, content: EventContent) {
        self.record.content_mut().result = None;
        if self.record.plan().has_fixed_result {
            self.count_fallback();
            self.end(HandoffState::Partial, reason, content);
            return self.record.handoff_mut().set_disposition(Disposition::Fallback);
        }
        if reason == EventReason::WorkFailed {
            self.keep_result();
        }
        self.end(HandoffState::Failed, reason, content);
    }
}
