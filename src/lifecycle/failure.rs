//! What follows a setback: another turn, another attempt, or the end.

use super::step::Step;
use crate::{
    proto::v1::{AttemptFailure, EventContent, EventReason, HandoffState},
    text::clip,
};

const MAX_MESSAGE_BYTES: usize = 2048;

impl Step<'_> {
    pub(super) fn with_failure(
        &self,
        mut content: EventContent,
        reason: EventReason,
        code: &str,
        message: &str,
    ) -> EventContent {
        content.failures.push(AttemptFailure {
            attempt: self.record.handoff().attempt,
            agent: self.record.holder().unwrap_or_default().to_owned(),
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
        match self.check_history(2) {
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
        self.record.position_mut().attempt_open = false;
        let (plan, attempts) = (self.record.plan(), self.record.position().attempts);
        if plan.at_most_once && retryable != Some(true) {
            self.give_up(reason, content);
        } else if retryable == Some(false) || attempts >= plan.max_attempts {
            self.fail_route(reason, content);
        } else {
            let backoff_ms =
                self.backoff_ms(attempts, plan.initial_backoff_ms, plan.max_backoff_ms);
            self.record.ready_at_ms = self.env.now_ms + backoff_ms;
            self.emit(HandoffState::Queued, reason, content);
        }
    }

    pub(super) fn fail_route(&mut self, reason: EventReason, content: EventContent) {
        self.give_up(reason, content);
    }

    pub(super) fn give_up(&mut self, reason: EventReason, content: EventContent) {
        self.record.content_mut().result = None;
        if reason == EventReason::WorkFailed {
            self.keep_result();
        }
        self.end(HandoffState::Failed, reason, content);
    }
}
