//! A handoff comes to be.

use super::Digests;
use prost::Message;

use super::{
    Inheritance, TaskClaim,
    transition::{Change, Transition},
};
use crate::{
    contract::{
        envelope::{self, Checks, ValidSend, review},
        error::{Error, Result},
        limits::millis,
        proto::{
            time::{duration_ms, timestamp, timestamp_ms},
            v1::{task::Due, *},
        },
        results::schema,
        text::clip,
    },
    domain::{
        auth::LeaseId,
        policy,
        routing::{InputViolations, Needs, qualified},
        stored::{EndUser, Plan, Record},
    },
};

const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_INITIAL_BACKOFF_MS: i64 = 1_000;
const DEFAULT_MAX_BACKOFF_MS: i64 = 60_000;

#[derive(Debug, Clone)]
pub struct NewHandoff {
    pub id: String,
    pub send: ValidSend,
    pub origin: Origin,
    /// Empty unless the send has an idempotency key.
    pub fingerprint: Vec<u8>,
    pub input_violations: InputViolations,
    pub end_user: Option<EndUser>,
    pub files: Digests,
}

#[derive(Debug, Clone)]
pub enum Origin {
    Root,
    Child(LeaseId),
    Review { parent_id: String },
    Redrive(Box<Inheritance>),
}

impl Origin {
    /// The lease on the parent, if this is its holder's send.
    pub fn lease(&self) -> Option<&LeaseId> {
        match self {
            Self::Child(lease) => Some(lease),
            Self::Redrive(inherited) => inherited.lease.as_ref(),
            _ => None,
        }
    }
}

impl NewHandoff {
    pub fn new(id: String, send: ValidSend, origin: Origin) -> Self {
        Self {
            id,
            send,
            origin,
            fingerprint: Vec::new(),
            input_violations: InputViolations::new(),
            end_user: None,
            files: Digests::new(),
        }
    }

    pub fn parent_id(&self) -> Option<&str> {
        match &self.origin {
            Origin::Root => None,
            Origin::Child(lease) => Some(&lease.handoff_id),
            Origin::Review { parent_id } => Some(parent_id),
            Origin::Redrive(inheritance) => inheritance.parent.as_deref().map(Record::id),
        }
    }

    pub fn inheritance(&self) -> Option<&Inheritance> {
        if let Origin::Redrive(inheritance) = &self.origin { Some(inheritance) } else { None }
    }

    pub fn task_key(&self, namespace: &str) -> Option<String> {
        let id = &self.send.envelope().task().id;
        (!id.is_empty()).then(|| format!("{namespace}/{id}"))
    }
}

impl Transition<'_> {
    pub(super) fn send(mut self, new: &NewHandoff) -> Result<Change> {
        let envelope = new.send.envelope();
        let handoff = self.describe(new);
        self.record = Record {
            ready_at_ms: handoff.earliest_start.map_or(0, timestamp_ms),
            handoff: Some(handoff),
            namespace: self.caller.namespace.clone(),
            plan: Some(plan(new, &self.caller.role)),
            envelope_digest: new.fingerprint.clone(),

            end_user: new.end_user.clone(),
            ..Record::default()
        };
        self.set_policy(policy::at_root(envelope.policy()));
        self.record.set_generation(&self.caller.name, self.caller.generation);
        let mut content = EventContent::default();
        let mut expected_revision = envelope.task().expected_revision;
        if let Some(inheritance) = new.inheritance() {
            self.inherit(inheritance)?;
            content = EventContent {
                redrive_of: inheritance.from.id().to_owned(),
                ..inheritance.content.clone()
            };
            expected_revision = Some(inheritance.from.handoff().task_revision);
        }
        let was_served = new.inheritance().is_none_or(|inherited| inherited.from.serves_end_user);
        self.record.serves_end_user = self.record.end_user.is_some() && was_served;
        if let Some(parent_id) = new.parent_id() {
            self.join_tree(
                self.working_set.get(parent_id).ok_or_else(|| Error::no_handoff(parent_id))?,
                new,
            )?;
        }
        let lineage = self.record.handoff().lineage.len() as u32;
        self.record.lineage_before_stage.get_or_insert(lineage);
        self.check_times(envelope)?;
        envelope
            .return_contract()
            .reviewer
            .iter()
            .try_for_each(|route| self.check_reviewer(route))?;
        self.check_routes(new)?;
        if let Some(key) = new.task_key(&self.record.namespace) {
            self.claim_task(key, expected_revision)?;
        }
        if !matches!(new.origin, Origin::Review { .. }) {
            self.bound_priority(new);
            self.count_send()?;
        }
        self.readdress();
        self.open_span();
        content.envelope = Some(Box::new(envelope.clone()));
        if new.parent_id().is_some() || new.inheritance().is_some() {
            content.policy.clone_from(&self.record.handoff().policy);
        }
        self.emit(HandoffState::Queued, EventReason::Sent, content);
        self.check_carried("envelope")?;
        Ok(self.finish())
    }

    /// What a child has from its parent, or a redrive from before, was bounded when it was given.
    fn bound_priority(&mut self, new: &NewHandoff) {
        let redriven = new.inheritance().filter(|inherited| inherited.lease.is_none());
        let granted = self.parent().map_or(0, |parent| parent.handoff().priority);
        let handoff = self.record.handoff_mut();
        match (redriven, self.caller.role.max_priority) {
            (Some(inherited), _) => handoff.priority = inherited.from.handoff().priority,
            (None, 0) => {}
            (None, highest) => handoff.priority = handoff.priority.min(highest.max(granted)),
        }
    }

    fn count_send(&mut self) -> Result<()> {
        let Some(rate) = self.caller.role.max_send_rate else { return Ok(()) };
        let throttle =
            self.working_set.throttle_of(&qualified(&self.record.namespace, &self.caller.name));
        self.throttle(throttle.after_send(rate, self.env.now_ms).map_err(|left| {
            let cause = "the sender has reached its role's max_send_rate: try again later";
            Error::overloaded(cause, left)
                .with("limit", "max_send_rate")
                .with("maximum", rate.count)
        })?);
        Ok(())
    }

    fn join_tree(&mut self, parent: &Record, new: &NewHandoff) -> Result<()> {
        self.adopt(parent, &new.origin, new.send.envelope())?;
        match new.origin {
            Origin::Review { .. } => {
                let plan = self.record.plan_mut();
                plan.barred.clone_from(&parent.workers);
                plan.reachable.clone_from(&parent.plan().reachable_by_sender);
                return Ok(());
            }
            // Otherwise a holder could retry without end, by redriving.
            Origin::Redrive(ref inherited) if inherited.is_retry() && !self.spend_retry() => {
                return Err(Error::new(
                    ErrorReason::BudgetSpent,
                    "the budget has no retry left, and a child's redrive is a retry",
                ));
            }
            _ => {}
        }
        self.record.plan_mut().barred.clone_from(&parent.plan().barred);
        self.record.serves_end_user = parent.serves_end_user
            && new.inheritance().is_none_or(|inherited| inherited.from.serves_end_user);
        self.withhold_user_token_under(new.send.envelope().policy());
        Ok(())
    }

    fn check_reviewer(&mut self, reviewer: &Route) -> Result<()> {
        let routes = self.record.plan().steps.iter().flat_map(|step| &step.routes);
        let plan = Plan {
            barred: routes
                .map(|route| route.agent.clone())
                .chain(self.record.workers.clone())
                .collect(),
            ..Plan::default()
        };
        let needs =
            Needs { task_type: &review::TASK_TYPE.into(), plan: &plan, ..Needs::of(&self.record) };
        needs.check(
            reviewer,
            "envelope.return_contract.reviewer",
            self.namespace()?,
            &InputViolations::new(),
        )?;
        let sole = needs.sole_candidate(reviewer, self.namespace()?);
        self.record.plan_mut().barred.extend(sole);
        Ok(())
    }

    fn check_routes(&self, new: &NewHandoff) -> Result<()> {
        let (envelope, namespace_state, plan) =
            (new.send.envelope(), self.namespace()?, self.record.plan());
        let needs = Needs::of(&self.record);
        for (number, step) in
            plan.steps.iter().enumerate().skip(self.record.position().step as usize)
        {
            for (index, route) in step.routes.iter().enumerate() {
                let is_replaced = new
                    .inheritance()
                    .is_some_and(|inherited| inherited.route.as_ref() == Some(route));
                let path = if is_replaced {
                    "route".into()
                } else {
                    envelope::route_path(envelope, number, index)
                };
                needs.check(route, &path, namespace_state, &new.input_violations)?;
            }
        }
        Ok(())
    }

    fn describe(&self, new: &NewHandoff) -> Handoff {
        let (id, send) = (&new.id, &new.send);
        let (envelope, now) = (send.envelope(), self.env.now_ms);
        let (task, metadata) = (envelope.task(), envelope.metadata());
        // A redrive does not wait out the delay again.
        let delayed_ms = match new.inheritance() {
            Some(inherited) => inherited.from.handoff().earliest_start.map(timestamp_ms),
            None => task.delay.map(|delay| now + duration_ms(delay)),
        };
        let later_ms = task.earliest_start.map(timestamp_ms).or(delayed_ms).filter(|at| *at > now);
        let start_ms = later_ms.unwrap_or(now);
        let deadline_ms = match task.due {
            Some(Due::Deadline(time)) => timestamp_ms(time),
            Some(Due::Timeout(period)) => start_ms + duration_ms(period),
            None => start_ms + millis(self.env.limits.default_timeout),
        };
        let title = [&task.goal, &task.r#type, &task.id].into_iter().find(|text| !text.is_empty());
        let priority = match metadata.priority() {
            Priority::Unspecified => Priority::Normal,
            stated => stated,
        };
        Handoff {
            id: id.to_owned(),
            sender: self.caller.name.clone(),
            title: title.map(|title| clip(title, 120)).unwrap_or_default(),
            idempotency_key: send.idempotency_key().to_owned(),
            task_id: task.id.clone(),
            task_type: task.r#type.clone(),
            conversation_id: metadata.conversation_id.clone(),
            labels: metadata.labels.clone(),
            fairness_key: metadata.fairness_key.clone(),
            priority: priority.into(),
            trace: send.trace().cloned(),
            create_time: Some(timestamp(now)),
            earliest_start: later_ms.map(timestamp),
            deadline: Some(timestamp(deadline_ms)),
            budget: envelope.budget,
            telemetry: Some(Telemetry {
                protocol_version: envelope::version(envelope),
                output_schema: schema::label(&envelope.return_contract().output_schema_json),
                ..Telemetry::default()
            }),
            ..Handoff::default()
        }
    }

    fn check_times(&self, envelope: &Envelope) -> Result<()> {
        let (now, record) = (self.env.now_ms, &self.record);
        if record.deadline_ms() <= now {
            return Err(Error::invalid("envelope.task.deadline", "has passed"));
        }
        let mut checks = Checks::new(self.env.limits);
        checks.time("envelope.task.deadline", record.handoff().deadline);
        checks.finish()?;
        if record.accept_by_ms().is_some_and(|at| at <= now) {
            return Err(Error::invalid("envelope.task.accept_by", "has passed"));
        }
        let last_start = record.deadline_ms().min(record.accept_by_ms().unwrap_or(i64::MAX));
        if record.ready_at_ms >= last_start {
            let field = if envelope.task().delay.is_some() { "delay" } else { "earliest_start" };
            let cause = "puts the start at or past the deadline or the accept-by time";
            return Err(Error::invalid(&format!("envelope.task.{field}"), cause));
        }
        Ok(())
    }

    fn claim_task(&mut self, key: String, expected_revision: Option<u32>) -> Result<()> {
        let claim = self.working_set.task(&key);
        let revision = claim.map_or(0, |claim| claim.revision);
        let task = &self.record.handoff().task_id;
        let conflict = |path, cause| {
            Error::at(ErrorReason::HandoffStateConflict, path, cause)
                .with("task_revision", revision)
        };
        let holder = claim.and_then(|claim| self.working_set.get(&claim.handoff_id));
        let holder = holder.filter(|holder| !holder.is_final());
        // A child may work on the task that one of its ancestors holds.
        let is_shared = match holder {
            Some(holder) => self.record.family().ancestors.iter().any(|id| id == holder.id()),
            None => {
                self.record.family().outlives_parent
                    && self
                        .working_set
                        .ancestors(&self.record)
                        .any(|ancestor| ancestor.handoff().task_id == *task)
            }
        };
        // The redrive of that ancestor has moved the revision.
        let is_resumed =
            is_shared && holder.is_some() && !self.record.handoff().redrive_of.is_empty();
        let expected_revision = expected_revision.filter(|_| !is_resumed);
        if let Some(holder) = holder.filter(|_| !is_shared) {
            let path = "envelope.task.id";
            return Err(match self.caller.require_sight(holder, self.working_set.parent(holder)) {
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
        if is_shared {
            self.record.handoff_mut().task_revision = revision;
            return Ok(());
        }
        let claim = TaskClaim {
            handoff_id: self.record.id().to_owned(),
            revision: revision.saturating_add(1),
        };
        self.record.handoff_mut().task_revision = claim.revision;
        self.effects.claim = Some((key, claim));
        Ok(())
    }
}

pub fn tokens_in(bytes: usize) -> u32 {
    u32::try_from(bytes / 4).unwrap_or(u32::MAX)
}

fn plan(new: &NewHandoff, role: &Role) -> Plan {
    let envelope = new.send.envelope();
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
        required_tools: envelope.task().required_tools.clone(),
        context_tokens: tokens_in(envelope.encoded_len()),
        excluded: new.input_violations.keys().cloned().collect(),
        reachable: role.send_to.clone(),
        reachable_by_sender: role.send_to.clone(),
        has_fixed_result: envelope.delivery().fallback_result.is_some(),
        has_default_deadline: envelope.task().due.is_none(),
        barred: Vec::new(),
        return_url: envelope.return_contract().return_url().unwrap_or_default().to_owned(),
    }
}
