//! An ended handoff forgets what was written in it. The store empties its events.

use super::transition::Transition;
use crate::{
    contract::{
        error::Result,
        proto::v1::{EventContent, EventReason, Handoff, Policy},
    },
    domain::stored::Plan,
};

impl Transition<'_> {
    pub(super) fn erase(&mut self) -> Result<()> {
        self.caller.require_administrator()?;
        self.caller.require_sight(&self.record, None)?;
        if !self.record.is_final() {
            return Err(self.wrong_state("cancel it before it is erased"));
        }
        if self.record.handoff().is_erased {
            return Ok(());
        }
        let record = &mut self.record;
        (record.content, record.end_user) = (None, None);
        record.envelope_digest.clear();
        record.approvals.clear();
        record.push_targets.clear();
        record.plan =
            Some(Plan { steps: std::mem::take(&mut record.plan_mut().steps), ..Plan::default() });
        let mut kept = std::mem::take(record.handoff_mut());
        kept.lineage.iter_mut().for_each(|entry| entry.summary.clear());
        // Scopes and tools can name a person or an account too.
        kept.policy = kept
            .policy
            .map(|policy| Policy { classification: policy.classification, ..Default::default() });
        record.handoff = Some(Handoff {
            title: String::new(),
            idempotency_key: String::new(),
            task_id: String::new(),
            conversation_id: String::new(),
            fairness_key: String::new(),
            failure_code: String::new(),
            labels: Default::default(),
            trace: None,
            policy_checksum: String::new(),
            dead_letter: false,
            is_erased: true,
            ..kept
        });
        self.emit(self.record.state(), EventReason::Erased, EventContent::default());
        Ok(())
    }
}
