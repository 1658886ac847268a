//! The `handoff-result/v1` form. It has no key for the output: that is the content of the first
//! artifact, or else the summary.

use super::mapping::{self, Key, key, wrong_kind};
use crate::contract::{
    error::{Error, Result},
    json::Json,
    proto::{
        Word,
        v1::{
            Artifact, Handoff, HandoffState, Part, ResultPacket, ResultStatus, TaskFailure,
            part::Content, result_packet::Output,
        },
    },
};

pub const FORM: &str = "handoff-result/v1";
/// What the name of any version starts with.
pub const FORMS: &str = "handoff-result/";

/// Says that neither an artifact nor the summary is the output.
pub const NO_OUTPUT: &str = "no_output";

/// Fields of `ResultPacket`.
pub const KEYS: &[Key] = &[
    key("packet_id", "id"),
    key("in_reply_to", "in_reply_to"),
    key("task_id", "task_id"),
    key("status", "status"),
    key("result.summary", "summary"),
    key("result.artifacts", "artifacts"),
    key("result.findings", "findings"),
    key("result.needs_attention", "needs_attention"),
    key("result.unresolved", "unresolved"),
    key("result.question", "question"),
    key("result.question_key", "question_key"),
    key("error", "failure"),
    key("execution_log.confidence_level", "confidence"),
    key("execution_log.review_score", "review_score"),
    key("execution_log.approaches_tried", "approaches_tried"),
    key("execution_log.token_usage.input", "usage.input_tokens"),
    key("execution_log.token_usage.output", "usage.output_tokens"),
    key("execution_log.tool_calls", "usage.tool_calls"),
    key("execution_log.cost_micros", "usage.cost_micros"),
    key("execution_log.run_usage", "run_usage"),
    key("execution_log.recovery", "recovery"),
    key("execution_log.raw_text", "raw_text"),
    key("metadata.receiver_id", "receiver"),
    key("metadata.completed_at", "submit_time"),
    key("metadata.trace_id", "trace_id"),
];

pub fn is_result(value: &Json) -> bool {
    value.get("packet_schema").and_then(Json::as_str).is_some_and(|form| form.starts_with(FORMS))
}

pub fn read(mut value: Json) -> Result<ResultPacket> {
    let signed_packet = super::signed::text_if_signed(&mut value);
    if is_result(&value) {
        value.remove(super::signed::SIGNATURE);
    }
    if value.remove("packet_schema").is_some_and(|form| form.as_str() != Some(FORM)) {
        return Err(Error::invalid("packet_schema", format!("must be {FORM}")));
    }
    value.remove("$schema");
    let has_output = match value.remove(NO_OUTPUT) {
        None | Some(Json::Null) => true,
        Some(Json::Bool(no_output)) => !no_output,
        Some(other) => return Err(wrong_kind(NO_OUTPUT, "true or false", &other)),
    };
    let mut packet = ResultPacket { signed_packet, ..mapping::read(KEYS, &value, "")? };
    if has_output {
        packet.output = implied_output(&packet);
        if packet.artifacts.first().is_some_and(is_only_output) {
            packet.artifacts.remove(0);
        }
    }
    Ok(packet)
}

pub fn write(packet: &ResultPacket) -> Result<Json> {
    let mut packet = packet.clone();
    let is_implied = implied_output(&packet) == packet.output;
    if let Some(output) = &packet.output
        && (!is_implied || packet.artifacts.first().is_some_and(is_only_output))
    {
        packet.artifacts.insert(0, as_artifact(output.clone()));
    }
    let mut out = Json::object([("packet_schema", FORM.into())]);
    mapping::write(KEYS, &packet, &mut out)?;
    if packet.output.is_none() && !is_implied {
        *out.entry(NO_OUTPUT) = Json::Bool(true);
    }
    Ok(out)
}

/// What a handoff that is ready has to show. Where Baton ended it, this is a packet that says why.
pub fn result_of(handoff: &Handoff) -> ResultPacket {
    let mut result = handoff.result.as_deref().cloned().unwrap_or_else(|| {
        let cause = handoff.failures.last().filter(|_| handoff.state() == HandoffState::Failed);
        let (code, message) = match handoff.state() {
            HandoffState::NeedsInput => {
                return ResultPacket {
                    status: ResultStatus::NeedsInput.into(),
                    ..handoff.own_result()
                };
            }
            _ if handoff.is_erased => ("erased".into(), "the handoff's content was erased"),
            _ => (
                handoff.reason().word(),
                cause.map_or("the handoff was canceled", |failure| &failure.message),
            ),
        };
        let failure = Some(TaskFailure { code, message: message.to_owned(), retryable: None });
        ResultPacket { status: ResultStatus::Failed.into(), failure, ..handoff.own_result() }
    });
    if let Some(question) =
        handoff.dialogue.last().filter(|_| handoff.state() == HandoffState::NeedsInput)
    {
        result.question = question.text();
    }
    result
}

impl Handoff {
    /// The start of a result that no receiver wrote.
    pub(crate) fn own_result(&self) -> ResultPacket {
        ResultPacket {
            id: format!("{}.{}", self.id, self.last_sequence),
            in_reply_to: self.packet_id().to_owned(),
            task_id: self.task_id.clone(),
            submit_time: self.end_time,
            trace_id: self.trace().trace_id.clone(),
            run_usage: self.run_usage.clone(),
            ..ResultPacket::default()
        }
    }
}

fn implied_output(packet: &ResultPacket) -> Option<Output> {
    let summary =
        || (!packet.summary.is_empty()).then(|| Output::OutputText(packet.summary.clone()));
    packet.artifacts.first().and_then(content_of).or_else(summary)
}

fn content_of(artifact: &Artifact) -> Option<Output> {
    match artifact.parts.as_slice() {
        [Part { content: Some(Content::Json(text)), .. }] => Some(Output::OutputJson(text.clone())),
        [Part { content: Some(Content::Text(text)), .. }] => Some(Output::OutputText(text.clone())),
        _ => None,
    }
}

fn as_artifact(output: Output) -> Artifact {
    let (kind, media_type, content) = match output {
        Output::OutputJson(text) => ("data", "application/json", Content::Json(text)),
        Output::OutputText(text) => ("text", "text/plain", Content::Text(text)),
    };
    let part = Part { content: Some(content), media_type: media_type.into(), ..Part::default() };
    Artifact { r#type: kind.into(), parts: vec![part], ..Artifact::default() }
}

/// Whether an artifact says nothing beyond its content, so that the output can stand for it.
fn is_only_output(artifact: &Artifact) -> bool {
    let Some(usual) = content_of(artifact).map(as_artifact) else { return false };
    let is_usual = |given: &str, usual: &str| given.is_empty() || given == usual;
    let mut parts = artifact.parts.iter().zip(&usual.parts);
    artifact.id.is_empty()
        && artifact.name.is_empty()
        && is_usual(&artifact.r#type, &usual.r#type)
        && parts.all(|(part, usual)| {
            part.file_name.is_empty() && is_usual(&part.media_type, &usual.media_type)
        })
}

impl ResultPacket {
    /// What a result that needs input asks, in whichever field it says so.
    pub(crate) fn question_asked(&self) -> Option<String> {
        let wordings = [self.question.clone(), self.unresolved.join("\n"), self.summary.clone()];
        wordings.into_iter().find(|text| !text.trim().is_empty())
    }
}
