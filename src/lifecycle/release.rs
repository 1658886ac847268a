//! A holder gives its work back, at once or to wait for something.

use super::step::{Step, noting};
use crate::{
    error::Result,
    proto::v1::{EventContent, EventReason, HandoffState, WaitFor},
};

/// Releases without a new checkpoint, after which the next ones back off.
const FREE_RELEASES: u32 = 3;

impl Step<'_> {
    pub(super) fn release(
        &mut self,
        note: &str,
        checkpoint: &str,
        wait_for: WaitFor,
    ) -> Result<()> {
        let content = EventContent { checkpoint_json: checkpoint.to_owned(), ..noting(note) };
        self.record.set_waits_for(wait_for);
        if self.must_wait() {
            self.emit(HandoffState::Waiting, EventReason::Released, content);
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

    /// Whether what it was released to wait for is still to come.
    pub(super) fn must_wait(&self) -> bool {
        match self.record.waits_for() {
            WaitFor::Unspecified => false,
            WaitFor::Children => {
                self.record.handoff().live_children > 0 && !self.record.family().has_new_question
            }
            WaitFor::Approval => self.record.pending_approvals().next().is_some(),
        }
    }
}
