//! What a sender, or an administrator, does to a handoff that exists.

use super::step::{Step, noting};
use crate::{
    error::{Error, Result},
    proto::{
        storage::Record,
        time::timestamp,
        v1::{DialogueTurn, EventContent, EventReason, HandoffState, Part},
    },
};

#[derive(Debug, Clone)]
pub enum Input {
    Answer(Vec<Part>),
    TakeDraft,
}

impl Step<'_> {
    pub(super) fn provide_input(&mut self, question: u32, input: &Input) -> Result<()> {
        self.caller.require_sender(&self.record)?;
        let handoff = self.record.handoff();
        if self.record.state() != HandoffState::NeedsInput {
            return Err(self.wrong_state("it has no open question"));
        }
        if handoff.open_question != question {
            let open = handoff.open_question;
            return Err(
                self.wrong_state(&format!("its open question is number {open}, not {question}"))
            );
        }
        match input {
            Input::TakeDraft if !handoff.draft_fits => {
                Err(self.wrong_state("it has no draft that fits the return contract"))
            }
            Input::TakeDraft => {
                self.add_to_lineage("");
                self.complete(EventReason::DraftAccepted, EventContent::default());
                Ok(())
            }
            Input::Answer(parts) => {
                let turn = DialogueTurn { is_answer: true, ..self.turn(question, parts.clone()) };
                let content = EventContent { turns: vec![turn], ..EventContent::default() };
                self.emit(HandoffState::Queued, EventReason::InputProvided, content);
                self.check_carried("parts")
            }
        }
    }

    pub(super) fn turn(&self, question_number: u32, parts: Vec<Part>) -> DialogueTurn {
        let (author, time) = (self.caller.name.clone(), Some(timestamp(self.env.now_ms)));
        DialogueTurn { question_number, is_answer: false, author, time, parts }
    }

    pub(super) fn cancel(&mut self, note: &str) -> Result<()> {
        self.caller.require_sender(&self.record)?;
        match self.record.state() {
            HandoffState::Canceled => {}
            state if state.is_final() => return Err(self.wrong_state("it has already ended")),
            _ => {
                self.record.content_mut().result = None;
                self.end(HandoffState::Canceled, EventReason::Canceled, noting(note));
            }
        }
        Ok(())
    }

    pub(super) fn mark_redriven(&mut self, new_id: &str, from: &Record) -> Result<()> {
        self.caller.require_sender(&self.record)?;
        self.require_redrivable()?;
        // It ended only after the redrive was prepared from it.
        if !from.is_final() {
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
        match self.record.handoff().redriven_as.as_str() {
            "" => Ok(()),
            id => Err(self
                .wrong_state(&format!("it was already redriven as {id}"))
                .with("handoff_id", id)),
        }
    }

    pub(super) fn dismiss(&mut self, note: &str) -> Result<()> {
        self.caller.require_administrator()?;
        self.caller.require_sight(&self.record)?;
        if !self.record.handoff().dead_letter {
            return Err(self.wrong_state("it is no dead letter"));
        }
        self.record.handoff_mut().dead_letter = false;
        self.emit(self.record.state(), EventReason::Dismissed, noting(note));
        Ok(())
    }
}
