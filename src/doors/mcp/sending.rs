//! The tools with which an assistant delegates.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use rmcp::model::RequestMetaObject;

use super::{Arguments, Backend, digest_of, json_text, wait_of};
use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
        packet::{self, Form},
        proto::v1::*,
    },
    doors::ingress::json_views,
};

/// Lists the agents that you can hand a task to: what each does, the payload that it takes, and its load.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindAgents {
    /// Only agents with this capability.
    capability: Option<String>,
}

impl Arguments for FindAgents {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let request = ListAgentsRequest {
            capability: self.capability.unwrap_or_default(),
            page_size: u32::MAX,
            ..Default::default()
        };
        let described = |agent: &Agent| {
            let mut shown = json_views::agent(agent);
            let schemas = agent
                .description()
                .input_schemas
                .iter()
                .map(|(task_type, text)| Ok((task_type.as_str(), packet::parse(text)?)));
            *shown.entry("input_schemas") = Json::object(schemas.collect::<Result<Vec<_>>>()?);
            Ok(shown)
        };
        let agents = backend
            .list_agents(request)
            .await?
            .agents
            .iter()
            .map(described)
            .collect::<Result<_>>()?;
        Ok(vec![Json::object([("agents", Json::Array(agents))]).to_string()])
    }
}

/// Hands a task to another agent, and waits a little for the result. The task goes on after this call
/// returns: unless `is_final` is true, call `wait` with its `handoff_id`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandOff {
    /// The agent, by name.
    to: Option<String>,
    /// In place of `to`: any agent with this capability.
    capability: Option<String>,
    /// What is to be done. The agent sees nothing of your conversation, so say all that it needs.
    goal: Option<String>,
    /// Structured input, which must fit the agent's input schema.
    payload: Option<Value>,
    /// A JSON Schema that the result must fit.
    output_schema: Option<Value>,
    /// Lets Baton mend a result that misses the schema only by quotes or letter case.
    #[serde(default)]
    align: bool,
    /// A whole handoff/v1 packet, for a deadline, a policy or a reviewer. The other arguments override it.
    packet: Option<Value>,
    /// The same key gives the same handoff. With none, so do the same arguments within ten minutes: give a new
    /// key to have an equal task done again.
    key: Option<String>,
    /// If the task is part of work that you took: that work's `work_id`.
    parent_work_id: Option<String>,
    /// How long to wait for the result: 10 if unset, and at most 50.
    wait_seconds: Option<u32>,
    #[serde(skip)]
    trace: [String; 2],
}

/// A client repeats a call well within this time.
const REPEAT_WINDOW_MS: i64 = 10 * 60_000;

/// A key for a send that has none. A child's holds for all of its parent's stage.
async fn key_for(request: &SendHandoffRequest, backend: &Backend) -> Result<String> {
    let digest = format!(
        "mcp-{}",
        digest_of(&SendHandoffRequest {
            trace: None,
            lease_token: String::new(),
            ..request.clone()
        })
    );
    if !request.lease_token.is_empty() {
        return Ok(digest);
    }
    let window = backend.now_ms() / REPEAT_WINDOW_MS;
    let earlier = format!("{digest}-{}", window - 1);
    match backend
        .list_handoffs(ListHandoffsRequest {
            idempotency_key: earlier.clone(),
            page_size: 1,
            ..Default::default()
        })
        .await
    {
        Ok(listed) if listed.handoffs.is_empty() => Ok(format!("{digest}-{window}")),
        Ok(_) => Ok(earlier),
        // The caller's own token is a lease's.
        Err(error) if error.reason() == ErrorReason::PermissionDenied => Ok(digest),
        Err(error) => Err(error),
    }
}

impl Arguments for HandOff {
    fn follow(&mut self, meta: &RequestMetaObject) {
        self.trace = [meta.get_traceparent(), meta.get_tracestate()]
            .map(|text| text.unwrap_or_default().to_owned());
    }

    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        if self.packet.as_ref().is_some_and(|packet| packet.get("signature").is_some()) {
            return Err(Error::invalid(
                "packet",
                "is signed, so give it as text: an object's keys keep no order",
            ));
        }
        let mut request = match json_text(self.packet, "packet")?.as_str() {
            "" => SendHandoffRequest::default(),
            text => packet::parse(text).and_then(|value| Form::of(&value)?.read(value))?,
        };
        let envelope = request.envelope_mut();
        envelope.readdress(self.to, self.capability);
        self.goal.into_iter().for_each(|goal| envelope.task_mut().goal = goal);
        if self.payload.is_some() {
            envelope.payload_json = json_text(self.payload, "payload")?;
        }
        if self.output_schema.is_some() {
            envelope.return_contract_mut().output_schema_json =
                json_text(self.output_schema, "output_schema")?;
        }
        if self.align {
            envelope.return_contract_mut().align = true;
        }
        self.key.into_iter().for_each(|key| request.idempotency_key = key);
        if let Some(work_id) = self.parent_work_id {
            request.lease_token = backend.lease_token(&work_id).await?;
        }
        if request.idempotency_key.is_empty() {
            request.idempotency_key = key_for(&request, backend).await?;
        }
        request.inherit_trace(&self.trace[0], &self.trace[1]);
        request.wait = wait_of(self.wait_seconds, 10);
        let sent = backend.send_handoff(request).await?;
        let mut status = json_views::status(&sent.handoff.unwrap_or_default())?;
        json_views::note_unchecked(&mut status, &sent.warnings);
        let mut texts = vec![status.to_string()];
        texts.extend(sent.is_repeat.then(|| {
            "This task was handed off before. To have it done again, give a new `key`.".into()
        }));
        Ok(texts)
    }
}

fn shown(handoff: Option<Handoff>) -> Result<Vec<String>> {
    Ok(vec![json_views::status(&handoff.unwrap_or_default())?.to_string()])
}

fn in_brief(handoff: Option<Handoff>) -> Vec<String> {
    handoff
        .iter()
        .map(|handoff| json_views::in_brief(&handoff.id, handoff.state()).to_string())
        .collect()
}

/// Waits until a task that you handed off has ended or has a question, and gives its status with the
/// result or the question. If it is still under way, call this again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    handoff_id: String,
    /// How long to wait: 30 if unset, and at most 50.
    wait_seconds: Option<u32>,
}

impl Arguments for Wait {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let request = GetStatusRequest {
            handoff_id: self.handoff_id,
            wait: wait_of(self.wait_seconds, 30),
            view: 0,
        };
        shown(backend.get_status(request).await?.handoff)
    }
}

/// Answers the question of a task whose status is `needs_input`. Its work then goes on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    handoff_id: String,
    answer: String,
    /// As the status gave it, so that the answer cannot land on a later question.
    question_number: Option<u32>,
}

impl Arguments for Answer {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let status = GetStatusRequest { handoff_id: self.handoff_id.clone(), ..Default::default() };
        let handoff = backend.get_status(status).await?.handoff.unwrap_or_default();
        let parts = vec![Part::text(self.answer)];
        let given_before =
            handoff.dialogue.iter().rfind(|turn| turn.is_answer && turn.parts == parts);
        let question_number = match (self.question_number, handoff.open_question, given_before) {
            (Some(number), ..) => number,
            (None, 0, Some(turn)) => turn.question_number,
            (None, 0, None) => {
                return Err(Error::new(
                    ErrorReason::WrongState,
                    "the handoff has no open question",
                ));
            }
            (None, open, None) => open,
            (None, open, Some(turn)) => {
                let cause = format!(
                    "is required, since this answer was given to question {} already. Question {open} is now open: read it with `wait`",
                    turn.question_number
                );
                return Err(Error::invalid("question_number", cause));
            }
        };
        let mut request = ProvideInputRequest {
            handoff_id: handoff.id,
            question_number,
            parts,
            ..Default::default()
        };
        request.request_id = digest_of(&request);
        Ok(in_brief(backend.provide_input(request).await?.handoff))
    }
}

/// Calls off a task that you handed off, with all that it has delegated.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    handoff_id: String,
    note: Option<String>,
}

impl Arguments for Cancel {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let request = CancelHandoffRequest {
            handoff_id: self.handoff_id,
            note: self.note.unwrap_or_default(),
            ..Default::default()
        };
        Ok(in_brief(backend.cancel_handoff(request).await?.handoff))
    }
}
