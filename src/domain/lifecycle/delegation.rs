//! A child takes its authority from its parent, and follows what becomes of that.

use super::{Action, Command, Consequence, Origin, deadline, transition::Transition};
use crate::{
    contract::{
        envelope::Traceparent,
        error::{Error, Result},
        proto::{
            time::{self, timestamp},
            v1::{task::Due, *},
        },
        text::clip,
    },
    domain::{
        policy::{self, budget},
        stored::{EndUser, Family, Record},
    },
};

impl Transition<'_> {
    /// Makes the new record a child of `parent`, with no more than `parent` has.
    pub(super) fn adopt(
        &mut self,
        parent: &Record,
        origin: &Origin,
        envelope: &Envelope,
    ) -> Result<()> {
        let is_review = matches!(origin, Origin::Review { .. });
        let (theirs, held) = (parent.family(), parent.handoff());
        let mut overseers = theirs.overseers.clone();
        overseers.extend((!overseers.contains(&held.sender)).then(|| held.sender.clone()));
        for name in &overseers {
            self.record.set_generation(
                name,
                parent.generation_of(name).max(self.record.generation_of(name)),
            );
        }
        self.record.namespace.clone_from(&parent.namespace);
        self.record.family = Some(Family {
            ancestors: theirs.ancestors.iter().chain([&held.id]).cloned().collect(),
            payers: if is_review { 0 } else { theirs.payers + 1 },
            outer_payers: if is_review {
                parent.payers().cloned().collect()
            } else {
                theirs.outer_payers.clone()
            },
            sent_at_checkpoint: held.checkpoint_count,
            token_keeper_id: theirs.token_keeper_id.clone(),
            depth: theirs.depth + u32::from(!is_review),
            overseers,
            is_automatic_redrive: matches!(origin, Origin::Redrive(it) if it.is_automatic()),
            ..Family::default()
        });
        if let Some(lease) = origin.lease() {
            self.caller.require_lease(lease, parent)?;
            if parent.state() != HandoffState::Working {
                return Err(Error::new(
                    ErrorReason::WrongState,
                    "only a handoff that is being worked on can have a child sent",
                ));
            }
        }
        if origin.lease().is_some() && parent.deadline_ms() <= self.env.now_ms {
            return Err(Error::new(
                ErrorReason::WrongState,
                "the deadline of the handoff that is held has passed",
            ));
        }
        let guardian = self.working_set.live_or_root(parent);
        if parent.is_final() {
            self.outlive_parent(guardian);
        }
        if !is_review {
            self.check_tree_limits(parent)?;
            let budget = budget::narrow(held.budget(), envelope.budget())?;
            self.record.handoff_mut().budget =
                Some(budget).filter(|budget| *budget != Budget::default());
            let delegated =
                Action::Follow(Consequence::Delegated { child_id: self.record.id().to_owned() });
            self.effects.follow_ups.push(Command {
                caller: self.caller.clone(),
                ..Command::by_system(held.id.clone(), delegated)
            });
        }
        let policy = match origin {
            // Its ancestors may have narrowed since it was first sent, which is no fault of its own.
            Origin::Redrive(inherited) => {
                let own = if inherited.is_fresh {
                    envelope.policy()
                } else {
                    inherited.from.handoff().policy()
                };
                policy::meet(guardian.handoff().policy(), &policy::meet(held.policy(), own))
            }
            _ => policy::narrow(held.policy(), envelope.policy(), "envelope.policy")?,
        };
        self.set_policy(policy);
        if !guardian.is_final() {
            self.inherit_deadline(guardian, origin, envelope)?;
        }
        self.inherit_description(parent, is_review, envelope);
        Ok(())
    }

    fn outlive_parent(&mut self, guardian: &Record) {
        let own_id = self.record.id().to_owned();
        let family = self.record.family_mut();
        family.outlives_parent = true;
        if guardian.is_final() {
            family.token_keeper_id = own_id;
        } else {
            guardian.id().clone_into(&mut family.guardian_id);
        }
    }

    fn check_tree_limits(&self, parent: &Record) -> Result<()> {
        let limits = self.env.limits;
        if self.record.family().depth > limits.max_depth {
            return Err(Error::limit("", "max_depth", limits.max_depth));
        }
        if self.root().family().live_descendants + 1 >= limits.max_tree_handoffs {
            return Err(Error::limit("", "max_tree_handoffs", limits.max_tree_handoffs));
        }
        if parent.handoff().last_sequence >= limits.max_events {
            return Err(Error::limit("", "max_events", limits.max_events).within("the parent"));
        }
        self.require_budget("no child can be sent")
    }

    fn inherit_deadline(
        &mut self,
        parent: &Record,
        origin: &Origin,
        envelope: &Envelope,
    ) -> Result<()> {
        let (own_ms, held_ms) =
            (self.record.deadline_ms(), parent.deadline_from_ms(self.env.now_ms));
        let was_chosen = !self.record.plan().has_default_deadline;
        let field = match (origin, envelope.task().due) {
            (_, Some(Due::Deadline(_))) if origin.lease().is_some() => "envelope.task.deadline",
            (_, Some(Due::Timeout(_))) if origin.lease().is_some() => "envelope.task.timeout",
            (Origin::Redrive(_), _) if own_ms <= held_ms && was_chosen => return Ok(()),
            _ => {
                deadline::set(&mut self.record, held_ms, parent.plan().has_default_deadline);
                return Ok(());
            }
        };
        if own_ms > held_ms {
            let held = time::format(timestamp(held_ms));
            return Err(policy::exceeded(
                field,
                format!("ends after the deadline of the handoff that is held, {held}"),
            ));
        }
        Ok(())
    }

    fn inherit_description(&mut self, parent: &Record, is_review: bool, envelope: &Envelope) {
        let (held, root_id) = (parent.handoff(), self.record.root_id().to_owned());
        let own = self.record.handoff_mut();
        (own.parent_id, own.root_id, own.is_review) = (held.id.clone(), root_id, is_review);
        if envelope.metadata().priority() == Priority::Unspecified {
            own.priority = held.priority;
        }
        if own.fairness_key.is_empty() {
            own.fairness_key.clone_from(&held.fairness_key);
        }
        if own.conversation_id.is_empty() {
            own.conversation_id.clone_from(&held.conversation_id);
        }
        // A child may name its own span, but cannot leave the trace.
        if let Some(trace) = &held.trace {
            let id = |trace: &TraceContext| Some(Traceparent::parse(&trace.traceparent)?.trace_id);
            if id(own.trace()).is_some_and(|own| id(trace).is_none_or(|held| held == own)) {
                own.trace_mut().trace_id.clone_from(&trace.trace_id);
            } else {
                own.trace = Some(trace.clone());
            }
        }
        // A redrive that resumes has its own already.
        if !own.lineage.is_empty() {
            return;
        }
        own.lineage.clone_from(&held.lineage);
        if let Some(lease_state) = &parent.lease_state {
            own.lineage.push(LineageEntry {
                agent: held.agent.clone(),
                start_time: Some(timestamp(lease_state.started_at_ms)),
                end_time: own.create_time,
                summary: clip(&envelope.metadata().reason, 256),
            });
        }
    }

    pub(super) fn follow(&mut self, consequence: &Consequence) {
        match consequence {
            _ if self.record.is_final() => {}
            Consequence::Delegated { child_id } => {
                let content =
                    EventContent { child_id: child_id.clone(), ..EventContent::default() };
                self.emit(self.record.state(), EventReason::Delegated, content);
            }
            Consequence::Reviewed { review_id, verdict } => {
                self.reviewed(review_id, verdict.as_ref())
            }
            Consequence::UserRenewed(user) => {
                // A sender that starts again repeats its send with the first token.
                let token_digest = self.record.end_user.take().unwrap_or_default().token_digest;
                self.record.end_user = Some(EndUser { token_digest, ..user.clone() });
                self.effects.passes_down = true;
                self.resume_for_user();
            }
            Consequence::ParentChanged { is_passed_on } => {
                self.follow_parent();
                self.effects.passes_down |= is_passed_on;
            }
        }
    }

    fn follow_parent(&mut self) {
        // It was redriven after its whole tree had ended, so that end is no news to it.
        if self.record.family().outlives_parent && self.record.family().guardian_id.is_empty() {
            return;
        }
        let Some(parent) = self.record.guardian_id().and_then(|id| self.working_set.get(id)) else {
            return;
        };
        if parent.is_final() {
            return self.call_off(EventReason::ParentEnded, "");
        }
        let served_end_user = self.record.serves_end_user;
        let own = self.record.handoff();
        let policy = policy::meet(parent.handoff().policy(), own.policy());
        let held_ms = parent.deadline_ms();
        let is_moved = match self.record.plan().has_default_deadline {
            // It had its parent's deadline, so it gets the one that a sender has now chosen.
            true => !parent.plan().has_default_deadline,
            false => held_ms < self.record.deadline_ms(),
        };
        let (is_narrowed, loses_scopes) =
            (policy != *own.policy(), policy.scopes != own.policy().scopes);
        self.record.serves_end_user &= parent.serves_end_user;
        if loses_scopes {
            self.withhold_user_token_under(&policy);
        }
        self.effects.passes_down =
            is_narrowed || is_moved || served_end_user != self.record.serves_end_user;
        if is_narrowed || is_moved {
            if is_moved {
                deadline::set(&mut self.record, held_ms, false);
            }
            let deadline = self.record.handoff().deadline;
            self.set_policy(policy.clone());
            self.emit(
                self.record.state(),
                EventReason::Narrowed,
                EventContent { policy: Some(policy), deadline, ..EventContent::default() },
            );
        }
        self.resume_for_user();
    }
}
