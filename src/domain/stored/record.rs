//! Plain readings of a stored record, shared by the layers above.

use super::{ApprovalRecord, Family, Plan, Pointers, Position, Record};
use crate::contract::proto::{
    parts,
    time::timestamp_ms,
    v1::{ApprovalState, Handoff, HandoffState, LogHead, Route},
};

parts!(Record {
    handoff, handoff_mut: Handoff;
    plan, plan_mut: Plan;
    family, family_mut: Family;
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

    pub fn log_head(&self) -> LogHead {
        LogHead {
            log_id: self.id().to_owned(),
            last_sequence: self.handoff().last_sequence,
            hash: self.chain_head.clone(),
        }
    }

    pub fn deadline_ms(&self) -> i64 {
        self.handoff().deadline.map_or(i64::MAX, timestamp_ms)
    }

    /// The deadline, were its clock to run from now on.
    pub fn deadline_from_ms(&self, now_ms: i64) -> i64 {
        self.time_left_ms.map_or(self.deadline_ms(), |left_ms| now_ms.saturating_add(left_ms))
    }

    /// Whether it waits for an answer or an approval.
    pub fn awaits_person(&self) -> bool {
        self.state() == HandoffState::NeedsInput || self.pending_approvals().next().is_some()
    }

    /// Whether it was a dead letter, and was closed without a redrive.
    pub fn is_dismissed(&self) -> bool {
        let Handoff { dead_letter, redriven_as, is_review, is_erased, .. } = self.handoff();
        self.state() == HandoffState::Failed
            && redriven_as.is_empty()
            && !(*dead_letter || *is_review || *is_erased)
    }

    pub fn work_began(&self) -> bool {
        self.handoff().start_time.is_some()
    }

    /// The agent that has the current lease.
    pub fn holder(&self) -> Option<&str> {
        self.lease_state.as_ref().map(|_| self.handoff().agent.as_str())
    }

    /// The last holder's build, as telemetry and statistics name it.
    pub fn build_name(&self) -> Option<String> {
        let handoff = self.handoff();
        (!handoff.build.is_empty()).then(|| format!("{} {}", handoff.agent, handoff.build))
    }

    pub fn parent_id(&self) -> Option<&str> {
        self.family().ancestors.last().map(String::as_str)
    }

    pub fn root_id(&self) -> &str {
        self.family().ancestors.first().map_or(self.id(), String::as_str)
    }

    /// The prefix of its children's keys and of its saved results' names, as they are stored.
    pub fn key_scope(&self) -> String {
        match self.handoff().stage {
            0 => self.work_id().to_owned(),
            stage => format!("{}.{stage}", self.work_id()),
        }
    }

    /// The id that a handoff shares with each redrive that resumes it.
    pub fn work_id(&self) -> &str {
        if self.resumes_id.is_empty() { self.id() } else { &self.resumes_id }
    }

    /// The ancestor that waits for it, and whose end or narrowing it follows: as a rule, its parent.
    pub fn guardian_id(&self) -> Option<&str> {
        Some(self.family().guardian_id.as_str()).filter(|id| !id.is_empty()).or(self.parent_id())
    }

    /// The handoff that holds its end user's token: as a rule, its root.
    pub fn token_keeper_id(&self) -> &str {
        Some(self.family().token_keeper_id.as_str())
            .filter(|id| !id.is_empty())
            .unwrap_or(self.root_id())
    }

    /// The ancestors that it is part of the work of: those up to a review.
    pub fn inner_payers(&self) -> impl Iterator<Item = &String> {
        self.family().ancestors.iter().rev().take(self.family().payers as usize)
    }

    /// The ancestors that its spending counts against.
    pub fn payers(&self) -> impl Iterator<Item = &String> {
        self.inner_payers().chain(&self.family().outer_payers)
    }

    /// The agents that may read it because they sent, held or approved it, or sent an ancestor.
    pub fn viewers(&self) -> impl Iterator<Item = &String> {
        let others = self.holders.iter().chain(&self.family().overseers).chain(&self.approvers);
        others.chain([&self.handoff().sender])
    }

    /// Which agent of that name had a part in it.
    pub fn generation_of(&self, agent: &str) -> i64 {
        self.generations.get(agent).copied().unwrap_or(0)
    }

    pub fn set_generation(&mut self, agent: &str, generation: i64) {
        if generation != 0 {
            self.generations.insert(agent.to_owned(), generation);
        }
    }

    /// Whether it was sent to an agent by name, or has been in its hands.
    pub fn is_for(&self, agent: &str) -> bool {
        let routes = self.plan().steps.iter().flat_map(|step| &step.routes);
        routes.map(|route| &route.agent).chain(&self.holders).any(|name| name == agent)
    }

    pub fn pending_approvals(&self) -> impl Iterator<Item = &ApprovalRecord> {
        self.approvals
            .iter()
            .filter(|approval| approval.state() == ApprovalState::Pending && !self.is_final())
    }

    pub fn settled_approvals(&self) -> impl Iterator<Item = &ApprovalRecord> {
        self.approvals.iter().filter(|approval| {
            matches!(approval.state(), ApprovalState::Used | ApprovalState::Denied)
        })
    }

    /// Those that it asked for itself, and not before a redrive.
    pub fn granted_approvals(&self) -> impl Iterator<Item = &ApprovalRecord> {
        self.approvals.iter().filter(|approval| {
            approval.number() > 1
                && matches!(approval.state(), ApprovalState::Approved | ApprovalState::Used)
        })
    }

    pub fn has_next_route(&self) -> bool {
        let position = self.position();
        self.plan()
            .steps
            .get(position.step as usize)
            .is_some_and(|step| step.routes.len() > position.route as usize + 1)
    }

    /// Whether a lost lease could be followed by another attempt, budget aside.
    pub fn may_be_retried(&self) -> bool {
        !self.plan().at_most_once
            && (self.position().attempts < self.plan().max_attempts || self.has_next_route())
    }

    pub fn route(&self) -> Option<&Route> {
        let position = self.position();
        self.plan().steps.get(position.step as usize)?.routes.get(position.route as usize)
    }

    /// When the attempt under the current lease has run too long.
    pub fn attempt_ends_at_ms(&self) -> Option<i64> {
        let lease_state =
            self.lease_state.as_ref().filter(|_| self.state() == HandoffState::Working)?;
        Some(lease_state.started_at_ms.saturating_add(self.plan().attempt_timeout_ms?))
    }

    /// The accept-by time, while it still matters.
    pub fn accept_by_ms(&self) -> Option<i64> {
        self.plan().accept_by_ms.filter(|_| !self.work_began())
    }

    /// Whether its lease or a secret in it would be lost with a key.
    pub fn depends_on_key(&self, id: &str) -> bool {
        self.lease_state.iter().any(|lease| lease.key_id.is_empty() || lease.key_id == id)
            || self
                .end_user
                .iter()
                .any(|user| user.key_id == id && !user.encrypted_token.is_empty())
            || self.push_targets.iter().any(|target| target.key_id == id)
    }

    /// When the earliest timer fires.
    pub fn due_at_ms(&self) -> Option<i64> {
        let passing_down = self.passing_down.as_ref().map(|cursor| cursor.moved_at_ms);
        if self.is_final() {
            return passing_down;
        }
        let queued = self.state() == HandoffState::Queued;
        let holds = self.position().holds.values().filter_map(|hold| hold.until_ms);
        [
            passing_down,
            Some(self.deadline_ms()),
            self.accept_by_ms(),
            self.attempt_ends_at_ms(),
            self.lease_state.as_ref().map(|lease_state| lease_state.expires_at_ms),
            Some(self.ready_at_ms).filter(|at| queued && *at > 0),
            holds.min().filter(|_| queued),
            self.position().pickup_by_ms.filter(|_| queued),
            self.user_token_expires_at_ms.filter(|_| queued),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}

impl ApprovalRecord {
    /// The sequence number of the event that asked for it.
    pub fn number(&self) -> u32 {
        self.request.map_or(0, |request| request.sequence)
    }

    pub fn id(&self, handoff_id: &str) -> String {
        format!("{handoff_id}.{}", self.number())
    }
}
