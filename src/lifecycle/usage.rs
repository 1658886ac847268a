//! What work consumes, and who pays for it.

use super::step::Step;
use crate::{
    policy::budget,
    proto::v1::{Spend, Usage},
};

impl Step<'_> {
    pub fn spend(&mut self, spend: Spend) {
        budget::add(self.record.handoff_mut().spend_mut(), spend);
        budget::add(&mut self.effects.spent, spend);
        if let Some(usage) = spend.usage.filter(|usage| *usage != Usage::default()) {
            let agent = self.record.handoff().agent.clone();
            let own =
                self.record.handoff_mut().telemetry_mut().usage_by_agent.entry(agent).or_default();
            *own = own.plus(usage);
        }
    }

    pub fn has_tokens_left(&self) -> bool {
        self.world.remaining_budget(&self.record).max_tokens != Some(0)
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
