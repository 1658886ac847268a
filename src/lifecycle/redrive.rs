//! A handoff that has ended is taken up again, as a new one.

use prost::Message;

use super::{
    NewHandoff, deadline,
    end_user::require_same_user,
    step::{Step, noting},
    usage,
};
use crate::{
    error::{Error, Result},
    limits::millis,
    proto::{
        storage::{ApprovalRecord, EndUser, Pointer, Position, Record},
        time::timestamp_ms,
        v1::{EventContent, EventReason, HandoffState, Route},
    },
};

/// What a redrive takes over from the handoff that ended, and what it changes.
#[derive(Debug, Clone)]
pub struct Inheritance {
    pub from: Record,
    /// Its checkpoint, dialogue, failures, transfer and settled approvals, and as the result that of the step before.
    pub content: EventContent,
    pub route: Option<Route>,
    pub timeout_ms: Option<i64>,
}

impl Step<'_> {
    pub(super) fn mark_redriven(&mut self, new: &NewHandoff) -> Result<()> {
        let new_id = &new.id;
        self.caller.require_sender(&self.record, self.parent())?;
        self.require_redrivable()?;
        // It ended only after the redrive was prepared from it.
        if new.inheritance().is_some_and(|inherited| !inherited.from.is_final()) {
            return Err(Error::unavailable("the handoff has only just ended"));
        }
        let handoff = self.record.handoff_mut();
        handoff.redriven_as = new_id.to_owned();
        handoff.dead_letter = false;
        self.emit(self.record.state(), EventReason::Redriven, noting(&format!("as {new_id}")));
        Ok(())
    }

    fn require_redrivable(&self) -> Result<()> {
        if !matches!(self.record.state(), HandoffState::Failed | HandoffState::Partial) {
            return Err(self.wrong_state("only a failed or partial one can be redriven"));
        }
        if self.record.handoff().is_review || self.record.handoff().is_erased {
            return Err(
                self.wrong_state("a review cannot be redriven, nor a handoff that was erased")
            );
        }
        match self.record.handoff().redriven_as.as_str() {
            "" => Ok(()),
            id => Err(self
                .wrong_state(&format!("it was already redriven as {id}"))
                .with("handoff_id", id)),
        }
    }

    pub(super) fn inherit(
        &mut self,
        Inheritance { from, route, timeout_ms, content }: &Inheritance,
    ) -> Result<()> {
        let (now, old) = (self.env.now_ms, from.handoff());
        let is_default = from.plan().has_default_deadline && timeout_ms.is_none();
        let allowed_ms = from.deadline_ms() - old.create_time.map_or(0, timestamp_ms);
        let deadline_ms = match timeout_ms {
            Some(timeout_ms) => now + timeout_ms,
            None if is_default => now + millis(self.env.limits.default_timeout),
            None if from.deadline_ms() > now => from.deadline_ms(),
            None => now + allowed_ms,
        };
        let handoff = self.record.handoff_mut();
        handoff.redrive_of.clone_from(&old.id);
        handoff.sender.clone_from(&old.sender);
        handoff.stage = old.stage;
        // Its first event holds the checkpoint again.
        handoff.checkpoint_count =
            old.checkpoint_count.saturating_sub(u32::from(!content.checkpoint_json.is_empty()));
        handoff.lineage.clone_from(&old.lineage);
        handoff.run_usage = usage::run_usage(from);
        self.record.earlier_cost_micros = old.run_usage().total().cost_micros;
        deadline::set(&mut self.record, deadline_ms, is_default);
        self.record.questions_asked = from.questions_asked;
        self.set_policy(old.policy().clone());
        self.record.workers.clone_from(&from.workers);
        // What was paid or refused before must not be asked for as if it were new.
        let settled = from.settled_approvals().zip(&content.approvals).map(|(approval, view)| {
            let request = Some(Pointer { sequence: 1, bytes: view.encoded_len() as u64 });
            ApprovalRecord { request, decision: None, ..approval.clone() }
        });
        self.record.approvals = settled.collect();
        self.record.content_mut().previous_result = content
            .result
            .as_ref()
            .map(|result| Pointer { sequence: 1, bytes: result.encoded_len() as u64 });
        match (&self.record.end_user, &from.end_user) {
            (Some(fresh), known) => require_same_user(known.as_ref(), fresh)?,
            // The old token is gone, so the new handoff begins by asking for one.
            (None, known) => {
                self.record.end_user =
                    known.clone().map(|user| EndUser { expires_at_ms: Some(0), ..user })
            }
        }
        let step = from.position().step;
        self.record.position = Some(Position { step, ..Position::default() });
        let plan = self.record.plan_mut();
        plan.accept_by_ms = plan.accept_by_ms.filter(|at| *at > now);
        plan.steps.clone_from(&from.plan().steps);
        match route.as_ref().zip(plan.steps.get_mut(step as usize)) {
            Some((route, step)) => step.routes = vec![route.clone()],
            None => plan.reachable.clone_from(&from.plan().reachable),
        }
        Ok(())
    }
}
