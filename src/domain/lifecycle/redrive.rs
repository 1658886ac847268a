//! A handoff that has ended is taken up again, as a new one.
//!
//! Nothing is copied of its children and saved results. The new handoff gives its keys in the old
//! one's scope, and so finds each piece of finished work when it asks for it.

use std::sync::Arc;

use prost::Message;

use super::{
    NewHandoff, deadline,
    end_user::require_same_user,
    transition::{Transition, noting},
    usage,
};
use crate::{
    contract::{
        error::{Error, Result},
        limits::millis,
        proto::v1::{EventContent, EventReason, HandoffState, Route, TaskFailure},
    },
    domain::{
        auth::LeaseId,
        stored::{ApprovalRecord, EndUser, Pointer, Position, Record},
    },
};

/// What a redrive takes over from the handoff that ended, and what it changes.
#[derive(Debug, Clone, Default)]
pub struct Inheritance {
    pub from: Record,
    /// Its checkpoint, dialogue, failures, transfer and settled approvals, and as the result that of the step before.
    pub content: EventContent,
    pub route: Option<Route>,
    pub timeout_ms: Option<i64>,
    pub is_fresh: bool,
    pub includes_dismissed: bool,
    /// The newest redrive of its parent.
    pub parent: Option<Arc<Record>>,
    /// The lease on the parent, if its holder caused the redrive by sending the child again.
    pub lease: Option<LeaseId>,
    /// No ancestor of it is live, so it holds its end user's token itself.
    pub stands_alone: bool,
    /// If it stands alone, the end user that its tree worked for.
    pub end_user: Option<EndUser>,
}

impl Inheritance {
    /// Whether a next attempt of its parent, or of an ancestor, is all that caused it.
    pub fn is_automatic(&self) -> bool {
        let is_inherited = |parent: &Arc<Record>| parent.family().is_automatic_redrive;
        self.lease.is_some() && (self.is_retry() || self.parent.as_ref().is_some_and(is_inherited))
    }

    /// Whether it is another try under the same parent, and no part of that parent's own redrive.
    pub fn is_retry(&self) -> bool {
        self.parent
            .as_ref()
            .is_some_and(|parent| !parent.is_final() && self.from.parent_id() == Some(parent.id()))
    }
}

/// Whether a child that is sent again by the holder of `parent` is to run again. `failure` is what
/// its receiver said.
pub fn runs_again(child: &Record, parent: &Record, failure: Option<&TaskFailure>) -> bool {
    if child.is_dismissed() && !parent.includes_dismissed {
        return false;
    }
    let at_most_once = child.plan().at_most_once;
    let may_retry = failure.is_none_or(|failure| failure.retryable != Some(false));
    if child.parent_id() != Some(parent.id()) {
        return matches!(child.state(), HandoffState::Failed | HandoffState::Canceled)
            && !(at_most_once && child.work_began())
            && (may_retry || !parent.family().is_automatic_redrive);
    }
    // Within one attempt, every run of the parent sees the same outcome.
    child.state() == HandoffState::Failed
        && child.family().ended_in_attempt < parent.handoff().attempt
        && !at_most_once
        && may_retry
}

/// Why a redrive cannot stand under these ancestors, nearest first. Under ended ones that were
/// themselves taken up again, it would join the wrong run.
pub fn misplacement<'a>(upwards: impl Iterator<Item = &'a Record>) -> Option<String> {
    let mut below: Option<&Record> = None;
    for ended in upwards.take_while(|ancestor| ancestor.is_final()) {
        if ended.handoff().is_review {
            return Some("the review that it was part of has ended".into());
        }
        if let Some(below) = below.filter(|_| !ended.handoff().redriven_as.is_empty()) {
            let (above, below) = (ended.id(), below.id());
            return Some(format!("its ancestor {above} was redriven, so redrive {below} first"));
        }
        below = Some(ended);
    }
    None
}

impl Transition<'_> {
    pub(super) fn mark_redriven(&mut self, new: &NewHandoff) -> Result<()> {
        let inherited = new.inheritance().ok_or_else(|| Error::internal("it is no redrive"))?;
        let parent = new.parent_id().and_then(|id| self.working_set.get(id));
        let upwards = parent.into_iter().flat_map(|parent| {
            [parent.as_ref()].into_iter().chain(self.working_set.ancestors(parent).rev())
        });
        if let Some(cause) = misplacement(upwards) {
            return Err(self.wrong_state(&cause));
        }
        let guardian = parent.map(|parent| self.working_set.live_or_root(parent));
        self.caller.require_sender(&self.record, guardian)?;
        self.require_redrivable(parent.map(Arc::as_ref))?;
        if self.record.is_dismissed() && !inherited.includes_dismissed {
            return Err(self.wrong_state("it was dismissed: to redrive it all the same, give --include-dismissed, or include_dismissed"));
        }
        let successor =
            |parent: Option<&Arc<Record>>| parent.map(|it| it.handoff().redriven_as.clone());
        if inherited.from != self.record
            || successor(parent) != successor(inherited.parent.as_ref())
            || inherited.stands_alone != guardian.is_none_or(Record::is_final)
        {
            return Err(Error::unavailable("the handoff has only just changed"));
        }
        let handoff = self.record.handoff_mut();
        handoff.redriven_as.clone_from(&new.id);
        handoff.dead_letter = false;
        self.emit(self.record.state(), EventReason::Redriven, noting(&format!("as {}", new.id)));
        Ok(())
    }

    fn require_redrivable(&self, parent: Option<&Record>) -> Result<()> {
        let is_orphan = parent.is_some_and(|parent| {
            parent.is_final() || Some(parent.id()) != self.record.parent_id()
        });
        match self.record.state() {
            HandoffState::Failed | HandoffState::Partial => {}
            HandoffState::Canceled if is_orphan => {}
            _ => return Err(self.wrong_state("only a failed or partial one can be redriven")),
        }
        if self.record.handoff().is_review || self.record.handoff().is_erased {
            return Err(
                self.wrong_state("a review cannot be redriven, nor a handoff that was erased")
            );
        }
        if self.record.family().outliving > 0 {
            return Err(self.wrong_state("a descendant of it was redriven, and must end first"));
        }
        match self.record.handoff().redriven_as.as_str() {
            "" => Ok(()),
            id => Err(self
                .wrong_state(&format!("it was already redriven as {id}"))
                .with("handoff_id", id)),
        }
    }

    pub(super) fn inherit(&mut self, inherited: &Inheritance) -> Result<()> {
        let (from, old) = (&inherited.from, inherited.from.handoff());
        let handoff = self.record.handoff_mut();
        handoff.redrive_of.clone_from(&old.id);
        handoff.idempotency_key.clone_from(&old.idempotency_key);
        handoff.run_usage = usage::run_usage(from);
        self.record.includes_dismissed = inherited.includes_dismissed;
        self.record.earlier_cost_micros = old.run_usage().total().cost_micros;
        if inherited.lease.is_none() {
            self.record.handoff_mut().sender.clone_from(&old.sender);
            self.record.generations.clear();
            self.record.set_generation(&old.sender, from.generation_of(&old.sender));
            self.renew_deadline(inherited);
        } else if inherited.is_automatic() {
            // Nobody chose to spend more than its budget.
            self.record.handoff_mut().spend = old.spend;
        }
        self.inherit_approvals(inherited);
        match (&self.record.end_user, &inherited.end_user) {
            (Some(fresh), known) => require_same_user(known.as_ref(), fresh)?,
            // The old token is gone, so the new handoff begins by asking for one.
            (None, known) => {
                self.record.end_user =
                    known.clone().map(|user| EndUser { expires_at_ms: Some(0), ..user })
            }
        }
        if !inherited.is_fresh {
            self.resume(inherited);
        }
        let (now, step) = (self.env.now_ms, self.record.position().step as usize);
        let plan = self.record.plan_mut();
        plan.accept_by_ms = plan.accept_by_ms.filter(|at| *at > now);
        match inherited.route.as_ref().zip(plan.steps.get_mut(step)) {
            Some((route, step)) => step.routes = vec![route.clone()],
            None if inherited.is_fresh => {
                plan.reachable.clone_from(&from.plan().reachable_by_sender)
            }
            None if inherited.lease.is_some() && inherited.content.transfer.is_none() => {}
            None => plan.reachable.clone_from(&from.plan().reachable),
        }
        Ok(())
    }

    fn renew_deadline(&mut self, Inheritance { from, timeout_ms, .. }: &Inheritance) {
        let now = self.env.now_ms.max(self.record.ready_at_ms);
        let is_default = from.plan().has_default_deadline && timeout_ms.is_none();
        let allowed_ms = from.deadline_ms() - from.handoff().due_from_ms();
        let deadline_ms = match timeout_ms {
            Some(timeout_ms) => now + timeout_ms,
            None if is_default => now + millis(self.env.limits.default_timeout),
            None if from.deadline_ms() > now => from.deadline_ms(),
            None => now + allowed_ms,
        };
        deadline::set(&mut self.record, deadline_ms, is_default);
    }

    /// What was paid or refused before must not be asked for as if it were new.
    fn inherit_approvals(&mut self, Inheritance { from, content, .. }: &Inheritance) {
        let settled = from.settled_approvals().zip(&content.approvals).map(|(approval, view)| {
            let request = Some(Pointer { sequence: 1, bytes: view.encoded_len() as u64 });
            ApprovalRecord { request, decision: None, ..approval.clone() }
        });
        self.record.approvals = settled.collect();
    }

    fn resume(&mut self, Inheritance { from, content, .. }: &Inheritance) {
        let (old, record) = (from.handoff(), &mut self.record);
        from.work_id().clone_into(&mut record.resumes_id);
        record.questions_asked = from.questions_asked;
        record.workers.clone_from(&from.workers);
        record.position = Some(Position { step: from.position().step, ..Position::default() });
        record.plan_mut().steps.clone_from(&from.plan().steps);
        record.content_mut().previous_result = content
            .result
            .as_ref()
            .map(|result| Pointer { sequence: 1, bytes: result.encoded_len() as u64 });
        record.lineage_before_stage = from.lineage_before_stage;
        let handoff = record.handoff_mut();
        handoff.lineage.clone_from(&old.lineage);
        handoff.stage = old.stage;
        // Its first event holds the checkpoint again.
        handoff.checkpoint_count =
            old.checkpoint_count.saturating_sub(u32::from(!content.checkpoint_json.is_empty()));
        self.set_policy(old.policy().clone());
    }
}
