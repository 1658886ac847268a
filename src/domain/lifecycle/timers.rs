//! What the passing of time does. A tick looks at the record as it is now, so one that comes late
//! or twice does no harm.

use super::transition::Transition;
use crate::contract::{
    limits::millis,
    proto::v1::{EventContent, EventReason, HandoffState},
};

impl Transition<'_> {
    pub(super) fn tick(&mut self) {
        let now = self.env.now_ms;
        if self.record.is_final() {
            return;
        }
        if let Some((reason, message)) = self.overdue(now) {
            if self.record.state() == HandoffState::InReview {
                return self
                    .go_unreviewed("the deadline passed before the reviewer gave a verdict");
            }
            self.give_up(reason, self.failure(reason, message));
        } else if self.pickup_is_overdue() {
            let reason = EventReason::PickupTimedOut;
            self.fail_route(
                reason,
                self.failure(reason, "nobody accepted the work within the route's pickup timeout"),
            );
        } else if (self.record.state() == HandoffState::Waiting && !self.must_wait())
            || self.asks_in_vain()
        {
            self.requeue(EventReason::WaitEnded, EventContent::default());
        } else if self.record.attempt_ends_at_ms().is_some_and(|at| at <= now) {
            let reason = EventReason::AttemptTimedOut;
            self.fail_attempt(
                reason,
                None,
                self.failure(reason, "the attempt took longer than its timeout"),
            );
        } else {
            self.expire_lease();
        }
    }

    /// Why it is too late for this handoff, if it is.
    pub(super) fn overdue(&self, now: i64) -> Option<(EventReason, &'static str)> {
        if self.record.accept_by_ms().is_some_and(|at| at <= now.min(self.record.deadline_ms())) {
            return Some((
                EventReason::NotAcceptedInTime,
                "nobody accepted the work by its accept-by time",
            ));
        }
        if self.record.state() == HandoffState::Queued
            && !self.record.position().attempt_open
            && self.spent_limit().is_some()
        {
            return Some((EventReason::BudgetSpent, "the budget of tokens or money is spent"));
        }
        (self.record.deadline_ms() <= now)
            .then_some((EventReason::DeadlinePassed, "the deadline passed"))
    }

    pub(super) fn pickup_is_overdue(&self) -> bool {
        self.record.state() == HandoffState::Queued
            && self.record.position().pickup_by_ms.is_some_and(|at| at <= self.env.now_ms)
    }

    fn expire_lease(&mut self) {
        let (now, is_offer) = (self.env.now_ms, self.record.state() == HandoffState::Offered);
        let Some(lease_state) = self.record.lease_state.as_mut() else { return };
        let period_ms =
            if is_offer { millis(self.env.limits.offer_timeout) } else { lease_state.period_ms };
        // It is later than this only if the clock has stepped back.
        lease_state.expires_at_ms = lease_state.expires_at_ms.min(now + period_ms);
        if lease_state.expires_at_ms > now {
            return;
        }
        // Nobody could renew while Baton was down, so every lease first gets one full period.
        let grace_ends_ms = self.env.resumed_at_ms.min(now) + period_ms;
        if grace_ends_ms > now {
            lease_state.expires_at_ms = grace_ends_ms;
        } else if is_offer {
            self.pass_offer(EventReason::OfferExpired, EventContent::default());
        } else {
            let reason = EventReason::LeaseLost;
            self.fail_attempt(
                reason,
                None,
                self.failure(reason, "the receiver stopped renewing its lease"),
            );
        }
    }

    fn failure(&self, reason: EventReason, message: &str) -> EventContent {
        self.with_failure(EventContent::default(), reason, "", message)
    }
}
