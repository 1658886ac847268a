//! Who may take a queued handoff now.

use super::transition::Transition;
use crate::{
    contract::proto::{
        time::duration_ms,
        v1::{EventContent, EventReason, HandoffState, Route},
        wording,
    },
    domain::{routing, stored::Audience},
};

impl Transition<'_> {
    pub(super) fn candidates(&self) -> impl Iterator<Item = &String> {
        self.namespace().into_iter().flat_map(|state| routing::candidates(&self.record, state))
    }

    /// Every transition ends with this. It also drops the delays that have passed.
    pub(super) fn settle_queue(&mut self) {
        self.record.audience = None;
        if self.record.state() == HandoffState::Queued {
            self.require_user_token();
        }
        if self.record.state() != HandoffState::Queued {
            return;
        }
        let now = self.env.now_ms;
        while self.record.has_next_route() && self.candidates().next().is_none() {
            self.next_route(EventReason::NoCandidate, EventContent::default());
        }
        // Work that is for later may find the breaker closed by then.
        if self.record.ready_at_ms <= now
            && let Some(route) = self.way_round()
        {
            let step = self.record.position().step;
            let name = |route: Option<&Route>| route.map(wording::route).unwrap_or_default();
            let taken = self
                .record
                .plan()
                .steps
                .get(step as usize)
                .and_then(|it| it.routes.get(route as usize));
            let note = format!(
                "the breaker of {} is open, so it goes to {}",
                name(self.record.route()),
                name(taken)
            );
            self.count_fallback();
            self.move_to(
                step,
                route,
                EventReason::BreakerOpen,
                EventContent { note, ..EventContent::default() },
            );
        }
        for hold in self.record.position_mut().holds.values_mut() {
            hold.until_ms = hold.until_ms.filter(|until| *until > now);
        }
        if self.record.ready_at_ms <= now {
            self.record.ready_at_ms = 0;
            if let Some(timeout) = self.record.route().and_then(|route| route.pickup_timeout) {
                self.record.position_mut().pickup_by_ms.get_or_insert(now + duration_ms(timeout));
            }
            self.record.audience = self.audience();
        }
    }

    fn way_round(&self) -> Option<u32> {
        let outlook = self.env.outlooks.get(&self.record.namespace)?;
        outlook.way_round(&self.record, self.namespace().ok()?, self.env.now_ms)
    }

    pub(super) fn is_candidate(&self, agent: &String) -> bool {
        self.namespace().is_ok_and(|state| routing::is_candidate(&self.record, agent, state))
    }

    /// Keeps the work from an agent until then, or for longer if it is kept already.
    pub(super) fn hold(&mut self, agent: &str, until_ms: i64) {
        let hold = self.record.position_mut().holds.entry(agent.to_owned()).or_default();
        hold.until_ms = hold.until_ms.max(Some(until_ms));
    }

    fn audience(&self) -> Option<Audience> {
        let state = self.namespace().ok()?;
        let mut audience = Audience::of(&self.record, state);
        for holder in self.working_set.ancestors(&self.record).filter_map(|it| it.holder()) {
            if audience.admits(holder, state) {
                *audience.held_ancestors.entry(holder.to_owned()).or_default() += 1;
            }
        }
        Some(audience)
    }

    pub(super) fn ancestors_held_by(&self, agent: &str) -> u32 {
        self.working_set
            .ancestors(&self.record)
            .filter(|ancestor| ancestor.holder() == Some(agent))
            .count() as u32
    }
}
