//! What the holder of a lease does, short of giving a result.

use super::{
    HolderAction,
    step::{FULL, Step, noting},
};
use crate::{
    auth::LeaseId,
    error::Result,
    proto::v1::{EventContent, EventReason, HandoffState, Spend, Usage, WaitFor},
};

/// Releases without a new checkpoint, after which the next ones back off.
const FREE_RELEASES: u32 = 3;
const FULL_FOR_NOTES: u64 = FULL * 3 / 4;

impl Step<'_> {
    pub(super) fn held(&mut self, lease: &LeaseId, action: &HolderAction) -> Result<()> {
        if matches!(action, HolderAction::Report { .. })
            && self.record.interrupted_lease == lease.number
        {
            // The reply will tell the holder to stop.
            return Ok(());
        }
        self.caller.require_lease(lease, &self.record)?;
        match action {
            HolderAction::Acknowledge(acknowledgment) => self.acknowledge(acknowledgment),
            HolderAction::Release { note, checkpoint, wait_for } => {
                self.release(note, checkpoint, *wait_for)
            }
            _ if self.record.state() != HandoffState::Working => {
                Err(self.wrong_state("accept the offer first"))
            }
            HolderAction::Report { content, period_ms } => self.report(content, *period_ms),
            HolderAction::Submit { judged, checkpoint, review } => {
                self.submit(judged, checkpoint, review.as_deref())
            }
            HolderAction::Transfer(new) => self.transfer(new),
            HolderAction::Authorize(call) => self.authorize(call),
        }
    }

    pub(super) fn renew(&mut self, period_ms: Option<i64>) {
        if let Some(tenure) = &mut self.record.tenure {
            tenure.period_ms = period_ms.unwrap_or(tenure.period_ms);
            tenure.expires_at_ms = self.env.now_ms + tenure.period_ms;
        }
    }

    fn report(&mut self, content: &EventContent, period_ms: Option<i64>) -> Result<()> {
        self.renew(period_ms);
        if *content == EventContent::default() {
            return Ok(());
        }
        self.check_history(FULL)?;
        let kept = EventContent {
            checkpoint_json: content.checkpoint_json.clone(),
            usage: content.usage,
            ..EventContent::default()
        };
        // Notes and chunks stop early, and leave room for what the work cannot do without.
        let content = match self.check_history(FULL_FOR_NOTES) {
            Ok(()) => content,
            Err(full) if content.chunk.is_some() || kept == EventContent::default() => {
                return Err(full.within("notes and chunks stop at three quarters"));
            }
            Err(_) => &kept,
        };
        self.count(content.usage);
        let handoff = self.record.handoff_mut();
        handoff.fraction = content.fraction.or(handoff.fraction);
        self.emit(HandoffState::Working, EventReason::Progress, content.clone());
        self.check_checkpoint(&content.checkpoint_json)
    }

    fn release(&mut self, note: &str, checkpoint: &str, wait_for: WaitFor) -> Result<()> {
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

    pub(super) fn check_checkpoint(&self, checkpoint: &str) -> Result<()> {
        if checkpoint.is_empty() { Ok(()) } else { self.check_carried("checkpoint_json") }
    }

    /// Reports are totals for the lease, so only what is new in one is spent.
    pub(super) fn count(&mut self, reported: Option<Usage>) {
        let (Some(reported), Some(tenure)) = (reported, &mut self.record.tenure) else { return };
        let counted = tenure.usage.get_or_insert_default();
        let fresh = Usage {
            input_tokens: reported.input_tokens.saturating_sub(counted.input_tokens),
            output_tokens: reported.output_tokens.saturating_sub(counted.output_tokens),
            tool_calls: reported.tool_calls.saturating_sub(counted.tool_calls),
        };
        *counted = counted.plus(fresh);
        self.spend(Spend { usage: Some(fresh), retries: 0 });
    }
}
