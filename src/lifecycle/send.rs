//! A handoff comes to be.

use super::{
    TaskClaim,
    step::{Change, Step},
};
use crate::{
    envelope::{self, ValidSend},
    error::{Error, Result},
    limits::millis,
    proto::{
        storage::{Plan, Record},
        time::{duration_ms, timestamp, timestamp_ms},
        v1::{
            Classification, Envelope, ErrorReason, EventContent, EventReason, Handoff,
            HandoffState, Priority, Route, Step as PlanStep, task::Due,
        },
    },
    routing,
    text::clip,
};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_INITIAL_BACKOFF_MS: i64 = 1_000;
const DEFAULT_MAX_BACKOFF_MS: i64 = 60_000;

#[derive(Debug, Clone)]
pub struct NewHandoff {
    pub send: ValidSend,
    /// Empty unless the send has an idempotency key.
    pub fingerprint: Vec<u8>,
    pub misfits: routing::Misfits,
    /// Set for a redrive.
    pub inheritance: Option<Inheritance>,
}

/// What a redrive takes over from the handoff that ended, and what it changes.
#[derive(Debug, Clone)]
pub struct Inheritance {
    pub from: Record,
    /// Its checkpoint, dialogue and failures.
    pub content: EventContent,
    pub route: Option<Route>,
    pub timeout_ms: Option<i64>,
}

impl NewHandoff {
    pub fn task_key(&self, namespace: &str) -> Option<String> {
        let id = &self.send.envelope().task().id;
        (!id.is_empty()).then(|| format!("{namespace}/{id}"))
    }
}

impl Step<'_> {
    pub(super) fn send(mut self, id: &str, new: &NewHandoff) -> Result<Change> {
        let envelope = new.send.envelope();
        self.record = Record {
            handoff: Some(self.describe(id, &new.send)),
            namespace: self.caller.namespace.clone(),
            plan: Some(plan(envelope)),
            envelope_digest: new.fingerprint.clone(),
            ready_at_ms: envelope.task().earliest_start.map_or(0, timestamp_ms),
            ..Record::default()
        };
        let mut content = EventContent::default();
        let mut expected_revision = envelope.task().expected_revision;
        if let Some(inheritance) = &new.inheritance {
            self.inherit(inheritance);
            content = inheritance.content.clone();
            expected_revision = Some(inheritance.from.handoff().task_revision);
        }
        self.check_times(envelope)?;
        routing::check_routes(
            &self.record,
            self.env.directory.space(&self.record.namespace)?,
            &new.misfits,
        )?;
        if let Some(key) = new.task_key(&self.record.namespace) {
            self.claim_task(key, expected_revision)?;
        }
        let addressee = self.record.route().map(|route| route.agent.clone());
        self.record.handoff_mut().agent = addressee.unwrap_or_default();
        content.envelope = Some(envelope.clone());
        self.emit(HandoffState::Queued, EventReason::Sent, content);
        Ok(self.finish())
    }

    fn describe(&self, id: &str, send: &ValidSend) -> Handoff {
        let (envelope, now) = (send.envelope(), self.env.now_ms);
        let (task, metadata) = (envelope.task(), envelope.metadata());
        let deadline_ms = match task.due {
            Some(Due::Deadline(time)) => timestamp_ms(time),
            Some(Due::Timeout(period)) => now + duration_ms(period),
            None => now + millis(self.env.limits.default_timeout),
        };
        let title = [&task.goal, &task.r#type, &task.id].into_iter().find(|text| !text.is_empty());
        let priority = match metadata.priority() {
            Priority::Unspecified => Priority::Normal,
            stated => stated,
        };
        let mut policy = envelope.policy().clone();
        if policy.classification() == Classification::Unspecified {
            policy.set_classification(Classification::Internal);
        }
        Handoff {
            id: id.to_owned(),
            sender: self.caller.name.clone(),
            title: title.map(|title| clip(title, 120)).unwrap_or_default(),
            idempotency_key: send.idempotency_key().to_owned(),
            task_id: task.id.clone(),
            task_type: task.r#type.clone(),
            conversation_id: metadata.conversation_id.clone(),
            labels: metadata.labels.clone(),
            priority: priority.into(),
            trace: send.trace().cloned(),
            create_time: Some(timestamp(now)),
            deadline: Some(timestamp(deadline_ms)),
            policy: Some(policy),
            ..Handoff::default()
        }
    }

    fn inherit(&mut self, Inheritance { from, route, timeout_ms, .. }: &Inheritance) {
        let (now, old) = (self.env.now_ms, from.handoff());
        let allowed_ms = from.deadline_ms() - old.create_time.map_or(0, timestamp_ms);
        let deadline_ms = match timeout_ms {
            Some(timeout_ms) => now + timeout_ms,
            None if from.deadline_ms() > now => from.deadline_ms(),
            None => now + allowed_ms,
        };
        let handoff = self.record.handoff_mut();
        handoff.redrive_of.clone_from(&old.id);
        handoff.sender.clone_from(&old.sender);
        handoff.lineage.clone_from(&old.lineage);
        handoff.deadline = Some(timestamp(deadline_ms));
        self.record.questions_asked = from.questions_asked;
        let plan = self.record.plan_mut();
        plan.accept_by_ms = plan.accept_by_ms.filter(|at| *at > now);
        plan.steps = match route {
            Some(route) => vec![PlanStep { routes: vec![route.clone()] }],
            None => from.plan().steps.clone(),
        };
    }

    fn check_times(&self, envelope: &Envelope) -> Result<()> {
        let (now, record) = (self.env.now_ms, &self.record);
        if record.deadline_ms() <= now {
            return Err(Error::invalid("envelope.task.deadline", "has passed"));
        }
        if record.accept_by_ms().is_some_and(|at| at <= now) {
            return Err(Error::invalid("envelope.task.accept_by", "has passed"));
        }
        let last_start = record.deadline_ms().min(record.accept_by_ms().unwrap_or(i64::MAX));
        if record.ready_at_ms >= last_start {
            let default = self.env.limits.default_timeout;
            let cause = match envelope.task().due {
                None => format!(
                    "is not before the accept-by time or the default deadline, {default} from now"
                ),
                Some(_) => "is not before the deadline or the accept-by time".to_owned(),
            };
            return Err(Error::invalid("envelope.task.earliest_start", cause));
        }
        Ok(())
    }

    fn claim_task(&mut self, key: String, expected_revision: Option<u32>) -> Result<()> {
        let claim = self.world.task(&key);
        let revision = claim.map_or(0, |claim| claim.revision);
        let task = &self.record.handoff().task_id;
        let conflict = |path, cause| {
            Error::at(ErrorReason::HandoffStateConflict, path, cause)
                .with("task_revision", revision)
        };
        let holder = claim.and_then(|claim| self.world.get(&claim.handoff_id));
        if let Some(holder) = holder.filter(|holder| !holder.is_final()) {
            let path = "envelope.task.id";
            return Err(match self.caller.require_sight(holder) {
                Ok(()) => conflict(
                    path,
                    format!("the task {task:?} is held by the handoff {}", holder.id()),
                )
                .with("handoff_id", holder.id()),
                Err(_) => conflict(path, format!("the task {task:?} is held by another handoff")),
            });
        }
        if let Some(expected) = expected_revision.filter(|expected| *expected != revision) {
            let cause = format!("the task {task:?} is at revision {revision}, not {expected}");
            return Err(conflict("envelope.task.expected_revision", cause));
        }
        let claim = TaskClaim {
            handoff_id: self.record.id().to_owned(),
            revision: revision.saturating_add(1),
        };
        self.record.handoff_mut().task_revision = claim.revision;
        self.claim = Some((key, claim));
        Ok(())
    }
}

fn plan(envelope: &Envelope) -> Plan {
    let retry = envelope.delivery().retry();
    let initial_backoff_ms = retry.initial_backoff.map_or(DEFAULT_INITIAL_BACKOFF_MS, duration_ms);
    Plan {
        steps: envelope::steps(envelope),
        max_attempts: retry.max_attempts.unwrap_or(DEFAULT_ATTEMPTS),
        initial_backoff_ms,
        max_backoff_ms: retry
            .max_backoff
            .map_or(DEFAULT_MAX_BACKOFF_MS.max(initial_backoff_ms), duration_ms),
        at_most_once: retry.at_most_once,
        attempt_timeout_ms: envelope.delivery().attempt_timeout.map(duration_ms),
        accept_by_ms: envelope.task().accept_by.map(timestamp_ms),
    }
}
