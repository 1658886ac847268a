//! A holder gives its work back, at once or to wait for something.

use super::transition::{Transition, noting};
use crate::{
    contract::{
        error::Result,
        limits::millis,
        proto::{
            time::duration,
            v1::{DialogueTurn, EventContent, EventReason, HandoffState, WaitFor},
        },
    },
    domain::routing::Throttle,
};

/// Releases without a new checkpoint, after which the next ones back off.
const FREE_RELEASES: u32 = 3;

#[derive(Debug, Clone, Default)]
pub struct Release {
    pub note: String,
    pub checkpoint: String,
    pub wait_for: WaitFor,
    pub retry_after_ms: Option<i64>,
    pub only_this_work: bool,
    /// A child's question, which is passed up if it is still open.
    pub question: Option<DialogueTurn>,
}

impl Transition<'_> {
    pub(super) fn release(&mut self, release: &Release) -> Result<()> {
        let (checkpoint, wait_for) = (release.checkpoint.as_str(), release.wait_for);
        let content =
            EventContent { checkpoint_json: checkpoint.to_owned(), ..noting(&release.note) };
        if let Some(question) = release.question.as_ref().filter(|it| self.asker(it).is_some()) {
            if let Err(refusal) =
                self.try_rule(|transition| transition.pass_question_up(question, content))
            {
                // Another attempt would meet the same limit.
                let (reason, cause) = (EventReason::WorkFailed, refusal.to_string());
                self.give_up(
                    reason,
                    self.with_failure(
                        noting(&release.note),
                        reason,
                        "question_not_passed_up",
                        &cause,
                    ),
                );
            }
            return Ok(());
        }
        self.record.set_waits_for(wait_for);
        if self.must_wait() {
            self.emit(HandoffState::Waiting, EventReason::Released, content);
            return self.check_checkpoint(checkpoint);
        }
        if let Some(period_ms) = release.retry_after_ms {
            self.put_off(period_ms, release.only_this_work);
            self.requeue(
                EventReason::Released,
                EventContent { retry_after: Some(duration(period_ms)), ..content },
            );
            return self.check_checkpoint(checkpoint);
        }
        // A receiver that gives everything straight back must not spin.
        let position = self.record.position_mut();
        position.idle_releases += 1;
        if let (count @ 1.., "") =
            (position.idle_releases.saturating_sub(FREE_RELEASES), checkpoint)
        {
            self.record.ready_at_ms = self.env.now_ms + self.backoff_ms(count, 250, 30_000);
        }
        self.requeue(EventReason::Released, content);
        self.check_checkpoint(checkpoint)
    }

    fn put_off(&mut self, period_ms: i64, only_this_work: bool) {
        let now = self.env.now_ms;
        if only_this_work {
            self.record.ready_at_ms = now + period_ms;
            return;
        }
        self.hold(&self.caller.name, now + period_ms);
        let asked_until_ms = now + period_ms.min(millis(self.env.limits.max_throttle));
        self.throttle(Throttle { asked_until_ms, ..Throttle::default() });
    }

    /// Whether what it was released to wait for is still to come.
    pub(super) fn must_wait(&self) -> bool {
        match self.record.waits_for() {
            WaitFor::Unspecified | WaitFor::Answer => false,
            WaitFor::Children => {
                self.record.handoff().live_children > 0 && !self.record.family().has_new_question
            }
            WaitFor::Approval => self.record.pending_approvals().next().is_some(),
        }
    }
}
