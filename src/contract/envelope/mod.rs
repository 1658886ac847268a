//! Validates what a sender wrote. Nothing here needs a server, so `baton check` can use it.

mod checks;
mod repeats;
pub mod review;
mod trace;
pub mod warnings;

use prost::Message;

pub use self::{
    checks::Checks,
    repeats::{fingerprint, identity_of_child, means_the_same},
    trace::Traceparent,
};
use crate::contract::{
    error::{Error, Result},
    json::Json,
    limits::{Limits, MAX_PERIOD_MS},
    proto::v1::{
        Envelope, EnvelopeMetadata, ErrorReason, OutputFormat, Policy, ReturnContract, Route,
        SendHandoffRequest, Step, StringList, Task, TraceContext, task::Due,
    },
    text::clip,
};

pub const SCHEMA_PATH: &str = "envelope.return_contract.output_schema_json";

const MAX_STEPS: usize = 16;
const MAX_ROUTES: usize = 16;

/// A send whose fields are well formed. Its schema is compiled apart, where it can be cached.
#[derive(Debug, Clone)]
pub struct ValidSend {
    envelope: Envelope,
    idempotency_key: String,
    trace: Option<TraceContext>,
}

impl ValidSend {
    pub fn new(request: SendHandoffRequest, limits: &Limits) -> Result<Self> {
        let envelope = request.envelope.ok_or_else(|| Error::invalid("envelope", "is required"))?;
        if envelope.encoded_len() > limits.max_envelope_bytes {
            return Err(Error::limit("envelope", "max_envelope_bytes", limits.max_envelope_bytes));
        }
        check_version(&envelope.metadata().protocol_version)?;
        let mut checks = Checks::new(limits);
        checks.key("idempotency_key", &request.idempotency_key);
        let trace = request.trace.map(|trace| trace::checked(trace, &mut checks));
        check_envelope(&envelope, &mut checks);
        checks.finish()?;
        Ok(Self { envelope, idempotency_key: request.idempotency_key, trace })
    }

    /// For an envelope that Baton wrote, out of parts that were checked before.
    pub fn trusted(envelope: Envelope) -> Self {
        Self { envelope, idempotency_key: String::new(), trace: None }
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }

    pub fn trace(&self) -> Option<&TraceContext> {
        self.trace.as_ref()
    }
}

/// The steps that an envelope asks for, whichever way it writes them.
pub fn steps(envelope: &Envelope) -> Vec<Step> {
    match envelope.delivery().steps.as_slice() {
        [] => vec![Step { routes: vec![envelope.route.clone().unwrap_or_default()] }],
        steps => steps.to_vec(),
    }
}

/// The field that a step's route was written in.
pub fn route_path(envelope: &Envelope, step: usize, route: usize) -> String {
    if envelope.delivery().steps.is_empty() {
        "envelope.route".into()
    } else {
        format!("envelope.delivery.steps[{step}].routes[{route}]")
    }
}

impl ReturnContract {
    pub(crate) fn return_url(&self) -> Option<&str> {
        Some(self.return_path.trim()).filter(|path| {
            path.contains("://") || path.starts_with("http:") || path.starts_with("https:")
        })
    }

    /// Refuses an address that lacks its scheme, which would pass for a word such as `poll`.
    pub(crate) fn check_return_path(&self) -> Result<()> {
        let path = self.return_path.trim();
        let (host, rest) =
            path.trim_start_matches("//").split_once(['/', '?']).unwrap_or((path, ""));
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let dots = host.trim_matches('.').matches('.').count();
        let has_marks = path.contains("//")
            || path.starts_with('[')
            || (host.contains('@') && !rest.is_empty());
        let is_address =
            has_port || has_marks || host == "localhost" || dots > usize::from(rest.is_empty());
        if is_address && self.return_url().is_none() && !path.contains(char::is_whitespace) {
            let cause =
                "looks like an address, and has no scheme: begin it with https:// or http://";
            return Err(Error::invalid("envelope.return_contract.return_path", cause));
        }
        Ok(())
    }

    pub(crate) fn wants_json(&self) -> bool {
        self.format() == OutputFormat::Json || !self.output_schema_json.is_empty()
    }
}

fn check_version(version: &str) -> Result<()> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
    let mut parts = version.split('.');
    if version.is_empty() || (parts.next() == Some("1") && parts.all(is_number)) {
        return Ok(());
    }
    let cause = format!("this server speaks 1.x, not {:?}", clip(version, 20));
    Err(Error::at(ErrorReason::UnsupportedVersion, "envelope.metadata.protocol_version", cause))
}

/// The protocol version that an envelope was written for.
pub fn version(envelope: &Envelope) -> String {
    match envelope.metadata().protocol_version.as_str() {
        "" | "1" => "1.0".into(),
        stated => clip(stated, 20),
    }
}

fn check_envelope(envelope: &Envelope, checks: &mut Checks<'_>) {
    let task = envelope.task();
    let says_what =
        !task.goal.trim().is_empty() || !task.id.is_empty() || !envelope.payload_json.is_empty();
    checks.require(says_what, "envelope.task.goal", "a goal, a payload or a task id is required");
    check_task(task, checks);
    checks.json("envelope.payload_json", &envelope.payload_json);
    checks.artifacts("envelope.state.artifacts", &envelope.state().artifacts);
    if let Some(route) = &envelope.route {
        check_route("envelope.route", route, checks);
    }

    check_policy("envelope.policy", envelope.policy(), checks);
    checks.require(
        envelope.budget().max_tokens != Some(0),
        "envelope.budget.max_tokens",
        "must be at least 1",
    );
    checks.require(
        envelope.budget().max_cost != Some(0),
        "envelope.budget.max_cost",
        "must be at least 1",
    );
    check_contract(envelope.return_contract(), checks);
    check_delivery(envelope, checks);
    check_metadata(envelope.metadata(), checks);
}

pub fn check_route(path: &str, route: &Route, checks: &mut Checks<'_>) {
    checks.key(&format!("{path}.agent"), &route.agent);
    checks.names(&format!("{path}.capabilities"), &route.capabilities);
    checks.period(&format!("{path}.pickup_timeout"), route.pickup_timeout);
}

pub fn check_routes(path: &str, routes: &[Route], checks: &mut Checks<'_>) {
    checks.require(
        (1..=MAX_ROUTES).contains(&routes.len()),
        path,
        format_args!("must have from 1 to {MAX_ROUTES} entries"),
    );
    for (index, route) in routes.iter().enumerate().take(MAX_ROUTES) {
        check_route(&format!("{path}[{index}]"), route, checks);
    }
}

pub fn check_policy(path: &str, policy: &Policy, checks: &mut Checks<'_>) {
    let lists = [
        ("allowed_tools.values", StringList::entries(&policy.allowed_tools)),
        ("scopes.values", StringList::entries(&policy.scopes)),
        ("disallowed_actions", &policy.disallowed_actions),
        ("approval_required", &policy.approval_required),
    ];
    // A guardrail that is one letter off would guard nothing.
    let (allowed, guarded) =
        (StringList::entries(&policy.allowed_tools), &policy.approval_required);
    for name in guarded.iter().take(256).filter(|name| name.len() <= 64 && !allowed.contains(name))
    {
        let is_meant = |tool: &&String| {
            tool.len().abs_diff(name.len()) <= 1
                && strsim::osa_distance(&tool.to_lowercase(), &name.to_lowercase()) <= 1
                && !guarded.contains(tool)
        };
        if let Some(tool) = allowed.iter().take(256).find(is_meant) {
            checks.fail(Error::invalid(
                &format!("{path}.approval_required"),
                format!("{name:?} is no allowed tool; did you mean {tool:?}?"),
            ));
        }
    }
    for (field, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
        checks.names(&format!("{path}.{field}"), names);
    }
}

fn check_task(task: &Task, checks: &mut Checks<'_>) {
    checks.key("envelope.task.id", &task.id);
    checks.key("envelope.task.type", &task.r#type);
    let has_subject = task.expected_revision.is_none() || !task.id.is_empty();
    checks.require(has_subject, "envelope.task.expected_revision", "needs a task id");
    checks.names("envelope.task.required_tools", &task.required_tools);
    match task.due {
        Some(Due::Deadline(time)) => checks.time("envelope.task.deadline", Some(time)),
        Some(Due::Timeout(period)) => checks.period("envelope.task.timeout", Some(period)),
        None => {}
    }
    checks.time("envelope.task.accept_by", task.accept_by);
    checks.time("envelope.task.earliest_start", task.earliest_start);
    checks.duration("envelope.task.delay", task.delay, 0..=MAX_PERIOD_MS);
    checks.require(
        task.delay.is_none() || task.earliest_start.is_none(),
        "envelope.task.delay",
        "cannot stand beside an earliest start",
    );
}

fn check_contract(contract: &ReturnContract, checks: &mut Checks<'_>) {
    checks.fraction("envelope.return_contract.min_confidence", contract.min_confidence);
    contract
        .reviewer
        .iter()
        .for_each(|route| check_route("envelope.return_contract.reviewer", route, checks));
    checks.require(
        !contract.align || !contract.output_schema_json.is_empty(),
        "envelope.return_contract.align",
        "needs an output schema to align to",
    );
    let is_prose = matches!(contract.format(), OutputFormat::Markdown | OutputFormat::Text);
    checks.require(
        !is_prose || contract.output_schema_json.is_empty(),
        "envelope.return_contract.format",
        "must be json where there is an output schema",
    );
}

fn check_delivery(envelope: &Envelope, checks: &mut Checks<'_>) {
    let (delivery, retry) = (envelope.delivery(), envelope.delivery().retry());
    let steps = &delivery.steps;
    checks.require(
        steps.is_empty() || envelope.route.is_none(),
        "envelope.delivery.steps",
        "cannot stand beside a route",
    );
    checks.require(
        steps.len() <= MAX_STEPS,
        "envelope.delivery.steps",
        format_args!("has over {MAX_STEPS} entries"),
    );
    for (index, step) in steps.iter().enumerate().take(MAX_STEPS) {
        check_routes(&format!("envelope.delivery.steps[{index}].routes"), &step.routes, checks);
    }
    let has_output = delivery.fallback_result.as_ref().is_none_or(|fixed| fixed.output.is_some());
    checks.require(has_output, "envelope.delivery.fallback_result", "needs an output");
    checks.period("envelope.delivery.attempt_timeout", delivery.attempt_timeout);
    let attempts = retry.max_attempts.is_none_or(|count| (1..=100).contains(&count));
    checks.require(attempts, "envelope.delivery.retry.max_attempts", "must be from 1 to 100");
    checks.duration(
        "envelope.delivery.retry.initial_backoff",
        retry.initial_backoff,
        0..=MAX_PERIOD_MS,
    );
    checks.duration("envelope.delivery.retry.max_backoff", retry.max_backoff, 0..=MAX_PERIOD_MS);
}

fn check_metadata(metadata: &EnvelopeMetadata, checks: &mut Checks<'_>) {
    checks.key("envelope.metadata.conversation_id", &metadata.conversation_id);
    checks.key("envelope.metadata.fairness_key", &metadata.fairness_key);
    check_labels("envelope.metadata.labels", &metadata.labels, checks);
    for (index, entry) in metadata.unverified_lineage.iter().enumerate() {
        let path = format!("envelope.metadata.unverified_lineage[{index}]");
        checks.time(&format!("{path}.start_time"), entry.start_time);
        checks.time(&format!("{path}.end_time"), entry.end_time);
    }
    let path = "envelope.metadata.extensions_json";
    let extensions = checks.json(path, &metadata.extensions_json);
    checks.require(matches!(extensions, None | Some(Json::Object(_))), path, "must be an object");
}

pub fn check_labels(
    path: &str,
    labels: &std::collections::BTreeMap<String, String>,
    checks: &mut Checks<'_>,
) {
    checks.require(labels.len() <= 32, path, "has over 32 entries");
    for (key, value) in labels.iter().take(32) {
        let path = format!("{path}[{:?}]", clip(key, 64));
        let is_key =
            (1..=64).contains(&key.len()) && !key.contains(|c: char| c == '=' || c.is_control());
        checks.require(is_key, &path, "a key has 1 to 64 bytes, and no `=` or control character");
        checks.key(&path, value);
    }
}
