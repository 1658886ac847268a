//! What work consumes, and who pays for it.

use super::transition::{FULL, Transition};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{
            ErrorReason, EventContent, EventReason, HandoffState, ModelUsage, RunUsage, Spend,
            Usage,
        },
    },
    domain::{policy::budget, stored::Record},
};

impl Transition<'_> {
    pub(super) fn add_usage(&mut self, added: &ModelUsage) -> Result<()> {
        // It has been paid, so it is counted for longer than anything else is taken.
        self.check_history(2 * FULL)?;
        self.renew(None);
        self.consume(added.clone());
        let content = EventContent { added_usage: Some(added.clone()), ..EventContent::default() };
        self.emit(HandoffState::Working, EventReason::UsageAdded, content);
        Ok(())
    }

    /// Such reports are totals for one run of the work, so only what is new in one is spent.
    pub(super) fn count(&mut self, reported: Option<Usage>) {
        let (Some(reported), Some(lease_state)) = (reported, &self.record.lease_state) else {
            return;
        };
        let total = reported.plus(lease_state.usage_of_earlier_runs.unwrap_or_default());
        let fresh = total.beyond(lease_state.usage.unwrap_or_default());
        self.consume(ModelUsage { model: String::new(), usage: Some(fresh) });
    }

    /// It joins the lease's total, so that a holder's own count of it is not spent again.
    pub(super) fn consume(&mut self, consumed: ModelUsage) {
        let usage = *consumed.usage();
        if usage == Usage::default() {
            return;
        }
        if let Some(lease_state) = &mut self.record.lease_state {
            lease_state.usage = Some(lease_state.usage.unwrap_or_default().plus(usage));
        }
        add_to_run(&mut self.record, &consumed);
        self.spend(Spend { usage: Some(usage), retries: 0 });
        let agent = self.record.handoff().agent.clone();
        let telemetry = self.record.handoff_mut().telemetry_mut();
        let own = telemetry.usage_by_agent.entry(agent).or_default();
        *own = own.plus(usage);
        consumed.add_to(&mut telemetry.models);
        if let Some(build) = self.build_telemetry() {
            build.usage = Some(build.usage.unwrap_or_default().plus(usage));
        }
        self.effects.consumed.push(consumed);
    }

    pub(super) fn spend(&mut self, spend: Spend) {
        budget::add(self.record.handoff_mut().spend_mut(), spend);
        budget::add(&mut self.effects.spent, spend);
    }

    /// The limit that keeps anything new from beginning, if one is spent.
    pub(super) fn spent_limit(&self) -> Option<&'static str> {
        budget::spent_limit(&self.working_set.remaining_budget(&self.record))
    }

    pub(super) fn require_budget(&self, consequence: &str) -> Result<()> {
        let spent = |limit| format!("the budget's {limit} is spent, so {consequence}");
        self.spent_limit()
            .map_or(Ok(()), |limit| Err(Error::new(ErrorReason::BudgetSpent, spent(limit))))
    }
}

/// Call this before the usage joins the record's spending, or a record from format 1 counts it twice.
pub fn add_to_run(record: &mut Record, consumed: &ModelUsage) {
    let mut run = run_usage(record).unwrap_or_default();
    run.add(consumed);
    record.handoff_mut().run_usage = Some(run);
}

/// A record from format 1 has only its spending.
pub fn run_usage(record: &Record) -> Option<RunUsage> {
    let spent =
        || Some(RunUsage { total: Some(record.handoff().spend().usage?), models: Vec::new() });
    record.handoff().run_usage.clone().or_else(spent)
}
