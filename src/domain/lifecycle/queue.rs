//! Who may take a queued handoff now.

use std::collections::BTreeMap;

use super::transition::Transition;
use crate::{
    contract::proto::{
        time::duration_ms,
        v1::{EventContent, EventReason, HandoffState},
    },
    domain::routing,
};

impl Transition<'_> {
    pub(super) fn candidates(&self) -> Vec<String> {
        self.namespace()
            .map(|namespace_state| routing::candidates(&self.record, namespace_state))
            .unwrap_or_default()
    }

    /// Every transition ends with this. It also drops the delays that have passed.
    pub(super) fn settle_queue(&mut self) {
        self.record.queued_for.clear();
        if self.record.state() == HandoffState::Queued {
            self.require_user_token();
        }
        if self.record.state() != HandoffState::Queued {
            return;
        }
        let now = self.env.now_ms;
        let mut candidates = self.candidates();
        let is_open = |transition: &Self, agent: &String| transition.open_until_ms(agent).is_some();
        while self.record.has_next_route() && candidates.iter().all(|agent| is_open(self, agent)) {
            let reason = if candidates.is_empty() {
                EventReason::NoCandidate
            } else {
                EventReason::BreakerOpen
            };
            self.next_route(reason, EventContent::default());
            candidates = self.candidates();
        }
        if !candidates.iter().all(|agent| is_open(self, agent)) {
            for agent in &candidates {
                if let Some(until_ms) = self.open_until_ms(agent) {
                    self.hold(agent, until_ms);
                }
            }
        }
        for hold in self.record.position_mut().holds.values_mut() {
            hold.until_ms = hold.until_ms.filter(|until| *until > now);
        }
        if self.record.ready_at_ms <= now {
            self.record.ready_at_ms = 0;
            if let Some(timeout) = self.record.route().and_then(|route| route.pickup_timeout) {
                self.record.position_mut().pickup_by_ms.get_or_insert(now + duration_ms(timeout));
            }
            self.record.queued_for = self.unheld(candidates);
        }
    }

    fn open_until_ms(&self, agent: &str) -> Option<i64> {
        self.env.breakers.open_until_ms(&self.record.namespace, agent, self.env.now_ms)
    }

    /// Keeps the work from an agent until then, or for longer if it is kept already.
    pub(super) fn hold(&mut self, agent: &str, until_ms: i64) {
        let hold = self.record.position_mut().holds.entry(agent.to_owned()).or_default();
        hold.until_ms = hold.until_ms.max(Some(until_ms));
    }

    fn unheld(&self, agents: Vec<String>) -> BTreeMap<String, u32> {
        let holds = &self.record.position().holds;
        let free = agents
            .into_iter()
            .filter(|agent| holds.get(agent).is_none_or(|hold| hold.until_ms.is_none()));
        free.map(|agent| (self.ancestors_held_by(&agent), agent))
            .map(|(held, agent)| (agent, held))
            .collect()
    }

    pub(super) fn ancestors_held_by(&self, agent: &str) -> u32 {
        self.working_set
            .ancestors(&self.record)
            .filter(|ancestor| ancestor.holder() == Some(agent))
            .count() as u32
    }
}
