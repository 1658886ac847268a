//! What the holder of a lease does, short of giving a result.

use super::{
    HolderAction,
    transition::{FULL, Transition},
};
use crate::{
    contract::{
        error::Result,
        proto::v1::{EventContent, EventReason, HandoffState},
    },
    domain::auth::LeaseId,
};

const FULL_FOR_NOTES: u64 = FULL * 3 / 4;

impl Transition<'_> {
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
            HolderAction::Release(release) => self.release(release),
            _ if self.record.state() != HandoffState::Working => {
                Err(self.wrong_state("accept the offer first"))
            }
            HolderAction::Report { content, period_ms } => self.report(content, *period_ms),
            HolderAction::Submit(submitted) => self.submit(submitted),
            HolderAction::AddUsage(added) => self.add_usage(added),
            HolderAction::Once(call) => self.once(lease, call),
            HolderAction::Transfer(new) => self.transfer(new),
            HolderAction::Authorize(call) => self.authorize(call),
            HolderAction::WithdrawApproval(digest) => {
                self.withdraw_approval(digest);
                Ok(())
            }
        }
    }

    pub(super) fn renew(&mut self, period_ms: Option<i64>) {
        if let Some(lease_state) = &mut self.record.lease_state {
            lease_state.period_ms = period_ms.unwrap_or(lease_state.period_ms);
            lease_state.expires_at_ms = self.env.now_ms + lease_state.period_ms;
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
            Err(full) if content.is_streamed() || kept == EventContent::default() => {
                return Err(full.within("notes and chunks stop at three quarters"));
            }
            Err(_) => &kept,
        };
        self.count(content.usage);
        let handoff = self.record.handoff_mut();
        handoff.fraction = content.fraction.or(handoff.fraction);
        let starts_text = !content.text.is_empty() && self.is_first_text();
        self.emit(
            HandoffState::Working,
            EventReason::Progress,
            EventContent { starts_text, ..content.clone() },
        );
        self.check_checkpoint(&content.checkpoint_json)
    }

    /// Whether no text has come since the lease began, or since its last repair.
    fn is_first_text(&mut self) -> bool {
        self.record.lease_state.as_mut().is_some_and(|lease| {
            lease.repairs_at_text.replace(lease.repairs) != Some(lease.repairs)
        })
    }

    pub(super) fn check_checkpoint(&self, checkpoint: &str) -> Result<()> {
        if checkpoint.is_empty() { Ok(()) } else { self.check_carried("checkpoint_json") }
    }
}
