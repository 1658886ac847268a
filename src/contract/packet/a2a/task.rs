//! A handoff as an A2A task, and its events as that task's updates.

use std::collections::{BTreeSet, HashMap};

use ::a2a::{self as wire, StreamResponse, TaskState};
use serde_json::Value;

use super::{
    EXTENSION, FileLinks, OUTPUT, artifact_out, json_part,
    message::{ATTACHMENTS, message_id_in},
    part_out,
};
use crate::contract::{
    error::Result,
    packet,
    proto::{
        time,
        v1::{result_packet::Output, *},
    },
};

/// A handoff in its full view, with the artifacts that its latest chunks make up.
pub struct Snapshot {
    pub handoff: Handoff,
    pub streamed: Vec<Artifact>,
    /// The attempt that wrote them.
    pub streamed_in: u32,
    /// Later chunks were left out, for their size.
    pub is_cut: bool,
    pub links: FileLinks,
}

pub fn state_of(handoff: &Handoff) -> TaskState {
    state(handoff.state(), handoff.reason(), handoff.start_time.is_some())
}

fn state(state: HandoffState, reason: EventReason, work_began: bool) -> TaskState {
    match state {
        HandoffState::Completed => TaskState::Completed,
        HandoffState::Failed if reason == EventReason::Rejected => TaskState::Rejected,
        HandoffState::Failed | HandoffState::Partial => TaskState::Failed,
        HandoffState::Canceled => TaskState::Canceled,
        HandoffState::NeedsInput if reason == EventReason::UserTokenExpired => {
            TaskState::AuthRequired
        }
        HandoffState::NeedsInput => TaskState::InputRequired,
        HandoffState::Queued | HandoffState::Offered if !work_began => TaskState::Submitted,
        _ => TaskState::Working,
    }
}

impl Handoff {
    /// A2A has no task without a context.
    pub(crate) fn context_id(&self) -> &str {
        if self.conversation_id.is_empty() { &self.id } else { &self.conversation_id }
    }

    fn message(&self, id: String, role: wire::Role, parts: Vec<wire::Part>) -> wire::Message {
        let (task_id, context_id) = (Some(self.id.clone()), Some(self.context_id().to_owned()));
        wire::Message { message_id: id, task_id, context_id, ..wire::Message::new(role, parts) }
    }

    fn said(&self, sequence: u32, text: &str) -> Option<wire::Message> {
        let id = format!("{}.{sequence}", self.id);
        (!text.is_empty())
            .then(|| self.message(id, wire::Role::Agent, vec![wire::Part::text(text)]))
    }

    fn turn(&self, turn: &DialogueTurn, links: &FileLinks) -> wire::Message {
        let (role, kind) = if turn.is_answer {
            (wire::Role::User, "answer")
        } else {
            (wire::Role::Agent, "question")
        };
        self.message(
            super::given(&turn.message_id)
                .unwrap_or_else(|| format!("{}.{kind}.{}", self.id, turn.question_number)),
            role,
            turn.parts.iter().map(|part| part_out(part, links)).collect(),
        )
    }
}

fn status(
    state: TaskState,
    message: Option<wire::Message>,
    at: Option<prost_types::Timestamp>,
) -> wire::TaskStatus {
    wire::TaskStatus { state, message, timestamp: at.and_then(|at| time::format(at).parse().ok()) }
}

fn ours(value: Value) -> Option<HashMap<String, Value>> {
    Some(HashMap::from([(EXTENSION.to_owned(), value)]))
}

fn whole(artifact: &Artifact, links: &FileLinks) -> wire::Artifact {
    artifact_out(
        &artifact.id,
        &artifact.name,
        artifact.parts.iter().map(|part| part_out(part, links)).collect(),
    )
}

impl Snapshot {
    /// `history_length` is how many of the last messages are wanted.
    pub fn task(&self, history_length: Option<i32>) -> Result<wire::Task> {
        let handoff = &self.handoff;
        let mut history: Vec<_> = self
            .request()
            .into_iter()
            .chain(handoff.dialogue.iter().map(|turn| handoff.turn(turn, &self.links)))
            .collect();
        history.drain(
            ..history_length
                .map_or(0, |length| history.len().saturating_sub(length.unsigned_abs() as usize)),
        );
        let results = self.results();
        let streamed = self
            .streamed
            .iter()
            .filter(|artifact| results.iter().all(|result| result.artifact_id != artifact.id));
        let marked = |artifact| wire::Artifact {
            metadata: self.is_cut.then(|| HashMap::from([("truncated".to_owned(), true.into())])),
            ..whole(artifact, &self.links)
        };
        let artifacts: Vec<_> = results.iter().cloned().chain(streamed.map(marked)).collect();
        Ok(wire::Task {
            id: handoff.id.clone(),
            context_id: handoff.context_id().to_owned(),
            status: self.status(),
            artifacts: Some(artifacts).filter(|artifacts| !artifacts.is_empty()),
            history: Some(history).filter(|history| !history.is_empty()),
            metadata: self.metadata()?,
        })
    }

    /// The first message, as far as the envelope holds it.
    fn request(&self) -> Option<wire::Message> {
        let (handoff, envelope) = (&self.handoff, self.handoff.envelope.as_ref()?);
        let goal =
            Some(&envelope.task().goal).filter(|goal| !goal.is_empty()).map(wire::Part::text);
        let payload =
            (!envelope.payload_json.is_empty()).then(|| json_part(&envelope.payload_json));
        let files = envelope.state().artifacts.iter().filter(|artifact| artifact.id == ATTACHMENTS);
        let parts: Vec<_> = goal
            .into_iter()
            .chain(payload)
            .chain(
                files.flat_map(|files| files.parts.iter().map(|part| part_out(part, &self.links))),
            )
            .collect();
        let id = message_id_in(&handoff.idempotency_key).unwrap_or(&handoff.id).to_owned();
        (!parts.is_empty()).then(|| handoff.message(id, wire::Role::User, parts))
    }

    fn status(&self) -> wire::TaskStatus {
        let handoff = &self.handoff;
        let message = match handoff.state() {
            HandoffState::NeedsInput => {
                handoff.dialogue.last().map(|question| handoff.turn(question, &self.links))
            }
            state if state.is_final() => {
                let result = packet::result_of(handoff);
                handoff.said(
                    0,
                    result.failure.as_ref().map_or(&result.summary, |failure| &failure.message),
                )
            }
            _ => None,
        };
        status(state_of(handoff), message, handoff.state_time)
    }

    fn results(&self) -> Vec<wire::Artifact> {
        let Some(result) = self.handoff.result.as_ref().filter(|_| self.handoff.is_final) else {
            return Vec::new();
        };
        let output = result.output.iter().map(|output| match output {
            Output::OutputJson(text) => artifact_out(OUTPUT, OUTPUT, vec![json_part(text)]),
            Output::OutputText(text) => artifact_out(OUTPUT, OUTPUT, vec![wire::Part::text(text)]),
        });
        let mut used = BTreeSet::from([String::new(), OUTPUT.to_owned()]);
        let mut spare = (0..).map(|number: usize| format!("artifact-{number}"));
        let others = result.artifacts.iter().map(|artifact| {
            let id = std::iter::once(artifact.id.clone())
                .chain(&mut spare)
                .find(|id| used.insert(id.clone()));
            wire::Artifact { artifact_id: id.unwrap_or_default(), ..whole(artifact, &self.links) }
        });
        output.chain(others).collect()
    }

    /// What of the result is no artifact.
    fn metadata(&self) -> Result<Option<HashMap<String, Value>>> {
        if !self.handoff.is_final {
            return Ok(None);
        }
        let result = ResultPacket {
            raw_text: String::new(),
            output: None,
            artifacts: Vec::new(),
            ..packet::result_of(&self.handoff)
        };
        let mut rest = packet::write_result(&result)?;
        rest.remove(packet::result::NO_OUTPUT);
        // As text, it keeps its numbers, and its keys are not taken for A2A's.
        Ok(ours(serde_json::json!({ "result": rest.to_string() })))
    }
}

/// What a stream has told so far.
pub struct Updates {
    /// Only its ids matter.
    handoff: Handoff,
    state: TaskState,
    begun: BTreeSet<String>,
    links: FileLinks,
    attempt: u32,
}

impl Updates {
    pub fn after(snapshot: &Snapshot) -> Self {
        let Handoff { id, conversation_id, .. } = &snapshot.handoff;
        Self {
            handoff: Handoff {
                id: id.clone(),
                conversation_id: conversation_id.clone(),
                ..Handoff::default()
            },
            state: state_of(&snapshot.handoff),
            begun: snapshot.streamed.iter().map(|artifact| artifact.id.clone()).collect(),
            attempt: snapshot.streamed_in,
            links: snapshot.links.clone(),
        }
    }

    /// For an event that does not end the handoff.
    pub fn of(&mut self, event: &HandoffEvent) -> Vec<StreamResponse> {
        let (content, mut updates) = (event.content(), Vec::new());
        let now = match event.state == event.previous_state {
            true => self.state.clone(),
            false => state(event.state(), event.reason(), event.attempt > 0),
        };
        let message = match event.reason() {
            EventReason::Progress => self.handoff.said(event.sequence, &content.note),
            _ => content
                .turns
                .iter()
                .find(|turn| !turn.is_answer)
                .map(|question| self.handoff.turn(question, &self.links)),
        };
        if std::mem::replace(&mut self.state, now.clone()) != now
            || message.is_some()
            || content.fraction.is_some()
        {
            let metadata = content
                .fraction
                .and_then(|fraction| ours(serde_json::json!({ "fraction": fraction })));
            updates.push(self.status_update(status(now, message, event.time), metadata));
        }
        for (ArtifactChunk { artifact, is_last }, starts_anew) in content.pieces() {
            let artifact = artifact.unwrap_or_default();
            if std::mem::replace(&mut self.attempt, event.attempt) != event.attempt {
                self.begun.clear();
            }
            let append = !self.begun.insert(artifact.id.clone()) && !starts_anew;
            updates.push(self.artifact_update(whole(&artifact, &self.links), append, is_last));
        }
        updates
    }

    pub fn at_end(&self, ended: &Snapshot) -> Result<Vec<StreamResponse>> {
        let artifacts =
            ended.results().into_iter().map(|artifact| self.artifact_update(artifact, false, true));
        Ok(artifacts.chain([self.status_update(ended.status(), ended.metadata()?)]).collect())
    }

    fn status_update(
        &self,
        status: wire::TaskStatus,
        metadata: Option<HashMap<String, Value>>,
    ) -> StreamResponse {
        let (task_id, context_id) = (self.handoff.id.clone(), self.handoff.context_id().to_owned());
        StreamResponse::StatusUpdate(wire::TaskStatusUpdateEvent {
            task_id,
            context_id,
            status,
            metadata,
        })
    }

    fn artifact_update(
        &self,
        artifact: wire::Artifact,
        append: bool,
        is_last: bool,
    ) -> StreamResponse {
        StreamResponse::ArtifactUpdate(wire::TaskArtifactUpdateEvent {
            task_id: self.handoff.id.clone(),
            context_id: self.handoff.context_id().to_owned(),
            artifact,
            append: Some(append),
            last_chunk: Some(is_last),
            metadata: None,
        })
    }
}
