//! What a remote task's status and artifacts mean for the handoff.

use a2a::{self as wire, TaskState};

use super::Relay;
use crate::contract::{
    error::Result,
    packet::a2a::{OUTPUT, artifact_in},
    proto::v1::{part::Content, result_packet::Output, submit_result_request::Submission, *},
    text::clip,
};

fn text_of(parts: &[wire::Part]) -> String {
    let text = |part: &wire::Part| match &part.content {
        wire::PartContent::Text(text) => Some(text.clone()),
        wire::PartContent::Data(value) => Some(value.to_string()),
        _ => None,
    };
    parts.iter().filter_map(text).collect::<Vec<_>>().join("\n")
}

pub(super) fn note_of(status: &wire::TaskStatus) -> String {
    status.message.as_ref().map(|message| text_of(&message.parts)).unwrap_or_default()
}

/// Tells one question from the next.
pub(super) fn mark_of(status: &wire::TaskStatus) -> String {
    format!(
        "{:?} {}",
        status.timestamp,
        clip(status.message.as_ref().map_or("", |message| &message.message_id), 200)
    )
}

/// A task that needs authentication gets it some other way, and then goes on by itself.
pub(super) fn asks(state: &TaskState) -> bool {
    *state == TaskState::InputRequired
}

impl Relay<'_> {
    /// What to submit for a task that has settled, and the text of its output.
    pub(super) fn submission(&self, task: &wire::Task) -> Result<(Submission, String)> {
        let (note, state) = (note_of(&task.status), &task.status.state);
        let or = |usual: &str| if note.trim().is_empty() { usual.to_owned() } else { note.clone() };
        if asks(state) {
            let mut place = self.place();
            (place.question, place.is_answered) = (Some(mark_of(&task.status)), false);
            let question = or("The remote agent needs more input.");
            return Ok((
                Submission::Result(ResultPacket {
                    status: ResultStatus::NeedsInput.into(),
                    question,
                    ..Default::default()
                }),
                note,
            ));
        }
        self.leave_task();
        let failure = match state {
            TaskState::Completed => None,
            TaskState::Rejected => {
                Some(("remote_rejected", "the remote agent rejected the task", Some(false)))
            }
            TaskState::Canceled => Some(("remote_canceled", "the remote task was canceled", None)),
            _ => Some(("remote_failed", "the remote task failed", None)),
        };
        if let Some((code, usual, retryable)) = failure {
            return Ok((
                Submission::Result(ResultPacket::failed(code, &or(usual), retryable)),
                note,
            ));
        }
        let (output, artifacts) = outcome_of(task)?;
        let packet = ResultPacket {
            output: Some(Output::OutputText(output.clone())),
            artifacts,
            ..Default::default()
        };
        Ok((
            if packet.artifacts.is_empty() {
                Submission::RawText(output.clone())
            } else {
                Submission::Result(packet)
            },
            output,
        ))
    }
}

pub(super) fn is_file(part: &Part) -> bool {
    matches!(part.content, Some(Content::Data(_) | Content::Uri(_)))
}

/// A completed task's text and data as its output, and what else it made.
fn outcome_of(task: &wire::Task) -> Result<(String, Vec<Artifact>)> {
    let mut artifacts: Vec<_> =
        task.artifacts.iter().flatten().map(artifact_in).collect::<Result<_>>()?;
    if artifacts.iter().flat_map(|artifact| &artifact.parts).all(is_file) {
        let last = task.history.iter().flatten().rfind(|message| message.role == wire::Role::Agent);
        let said =
            task.status.message.as_ref().or(last).into_iter().flat_map(|message| &message.parts);
        let parts = said
            .map(|part| crate::contract::packet::a2a::part_in(part, "message"))
            .collect::<Result<_>>()?;
        artifacts.push(Artifact { id: "message".into(), parts, ..Artifact::default() });
    }
    let has_named = artifacts.iter().any(|artifact| artifact.id == OUTPUT);
    let mut texts = Vec::new();
    for artifact in artifacts.iter_mut().filter(|artifact| !has_named || artifact.id == OUTPUT) {
        let text = |part: Part| match part.content {
            Some(Content::Json(json)) => format!("{json}\n"),
            Some(Content::Text(text)) => text,
            _ => String::new(),
        };
        // An artifact's text parts are the pieces that it was streamed in.
        texts.push(
            artifact.parts.extract_if(.., |part| !is_file(part)).map(text).collect::<String>(),
        );
    }
    texts.retain(|text| !text.is_empty());
    artifacts.retain(|artifact| !artifact.parts.is_empty());
    Ok((texts.join("\n").trim_end_matches('\n').to_owned(), artifacts))
}
