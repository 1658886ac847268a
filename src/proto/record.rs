//! Plain readings of a stored record, shared by the layers above.

use super::{
    parts,
    storage::{Plan, Pointers, Position, Record},
    time::timestamp_ms,
    v1::{Handoff, HandoffState, Route},
};

parts!(Record {
    handoff, handoff_mut: Handoff;
    plan, plan_mut: Plan;
    position, position_mut: Position;
    content, content_mut: Pointers;
});

impl Record {
    pub fn id(&self) -> &str {
        &self.handoff().id
    }

    pub fn state(&self) -> HandoffState {
        self.handoff().state()
    }

    pub fn is_final(&self) -> bool {
        self.state().is_final()
    }

    /// Whether it has an event that `other`, a record of the same handoff, lacks.
    pub fn is_after(&self, other: &Self) -> bool {
        self.handoff().last_sequence > other.handoff().last_sequence
    }

    pub fn deadline_ms(&self) -> i64 {
        self.handoff().deadline.map_or(i64::MAX, timestamp_ms)
    }

    pub fn work_began(&self) -> bool {
        self.handoff().start_time.is_some()
    }

    /// The agent that has the current lease.
    pub fn holder(&self) -> Option<&str> {
        self.tenure.as_ref().map(|_| self.handoff().agent.as_str())
    }

    pub fn route(&self) -> Option<&Route> {
        let position = self.position();
        self.plan().steps.get(position.step as usize)?.routes.get(position.route as usize)
    }

    /// When the attempt under the current lease has run too long.
    pub fn attempt_ends_at_ms(&self) -> Option<i64> {
        let tenure = self.tenure.as_ref().filter(|_| self.state() == HandoffState::Working)?;
        Some(tenure.started_at_ms.saturating_add(self.plan().attempt_timeout_ms?))
    }

    /// The accept-by time, while it still matters.
    pub fn accept_by_ms(&self) -> Option<i64> {
        self.plan().accept_by_ms.filter(|_| !self.work_began())
    }

    /// When the earliest timer fires.
    pub fn due_at_ms(&self) -> Option<i64> {
        if self.is_final() {
            return None;
        }
        let queued = self.state() == HandoffState::Queued;
        let holds = self.position().holds.values().filter_map(|hold| hold.until_ms);
        [
            Some(self.deadline_ms()),
            self.accept_by_ms(),
            self.attempt_ends_at_ms(),
            self.tenure.as_ref().map(|tenure| tenure.expires_at_ms),
            Some(self.ready_at_ms).filter(|at| queued && *at > 0),
            holds.min().filter(|_| queued),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
