//! What a sender, or an administrator, does to a handoff that exists.

use super::Digests;
use super::{
    NewHandoff, deadline,
    transition::{Transition, noting},
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            time::timestamp,
            v1::{DialogueTurn, EventContent, EventReason, Handoff, HandoffState, Part},
        },
    },
    domain::stored::{EndUser, PushTarget},
};

const MAX_PUSH_TARGETS: usize = 8;

pub fn check_push_targets(count: usize) -> Result<()> {
    match count {
        ..=MAX_PUSH_TARGETS => Ok(()),
        _ => Err(Error::invalid(
            "",
            format!("a task has at most {MAX_PUSH_TARGETS} push configurations"),
        )),
    }
}

#[derive(Debug, Clone)]
pub struct Answer {
    pub question: u32,
    pub message_id: String,
    pub input: Input,
    pub end_user: Option<EndUser>,
    pub timeout_ms: Option<i64>,
    /// The descendants whose question it is, if it was passed up: from the child to the one that asked.
    pub askers: Vec<String>,
    pub files: Digests,
}

#[derive(Debug, Clone)]
pub enum Input {
    Parts(Vec<Part>),
    /// Takes the draft as the result. It holds the review to send, if the draft needs one.
    TakeDraft(Option<Box<NewHandoff>>),
}

impl Transition<'_> {
    pub(super) fn provide_input(&mut self, answer: &Answer) -> Result<()> {
        let end_user = &answer.end_user;
        // Only the first sender has a fresh token to give, wherever in its tree one is asked for.
        if !(self.asks_for_user_token() && end_user.is_some()) {
            self.caller.require_sender(&self.record, self.guardian())?;
        }
        end_user.iter().try_for_each(|user| self.renew_user(user))?;
        self.take_answer(answer)
    }

    pub(super) fn take_answer(&mut self, answer: &Answer) -> Result<()> {
        let Answer { question, end_user, timeout_ms, .. } = answer;
        let handoff = self.record.handoff();
        if self.record.state() != HandoffState::NeedsInput {
            return Err(self.wrong_state("it has no open question"));
        }
        if handoff.open_question != *question {
            let open = handoff.open_question;
            return Err(
                self.wrong_state(&format!("its open question is number {open}, not {question}"))
            );
        }
        let draft_fits = handoff.draft_fits;
        if self.asks_for_user_token() && end_user.is_none() {
            return Err(Error::invalid(
                "user_token",
                "is required, from the first sender: the end user's token has expired",
            ));
        }
        timeout_ms.iter().try_for_each(|timeout_ms| self.move_deadline(*timeout_ms))?;
        let moved = EventContent {
            deadline: timeout_ms.and(self.record.handoff().deadline),
            ..EventContent::default()
        };
        let input = match self.record.family().asks_for.clone() {
            Some(asked) => &self.pass_answer_down(asked, answer)?,
            None => &answer.input,
        };
        match input {
            Input::TakeDraft(_) if !draft_fits => {
                return Err(self.wrong_state("it has no draft that fits the return contract"));
            }
            Input::TakeDraft(review) => {
                self.take_result(EventReason::DraftAccepted, "", moved, review.as_deref())
            }
            Input::Parts(parts) if parts.is_empty() && !self.asks_for_user_token() => {
                return Err(Error::invalid("parts", "an answer is required"));
            }
            Input::Parts(parts) => {
                let parts = if parts.is_empty() {
                    vec![Part::text("A fresh token was given.")]
                } else {
                    parts.clone()
                };
                let turn = DialogueTurn {
                    is_answer: true,
                    message_id: answer.message_id.clone(),
                    ..self.turn(*question, parts)
                };
                let content = EventContent { turns: vec![turn], ..moved };
                self.emit(HandoffState::Queued, EventReason::InputProvided, content);
            }
        }
        self.check_carried("parts")
    }

    fn move_deadline(&mut self, timeout_ms: i64) -> Result<()> {
        if self.parent().is_some() {
            return Err(Error::invalid(
                "timeout",
                "only the first handoff of a tree can have its deadline moved",
            ));
        }
        deadline::set(&mut self.record, self.env.now_ms + timeout_ms, false);
        self.effects.passes_down = true;
        Ok(())
    }

    pub(super) fn turn(&self, question_number: u32, parts: Vec<Part>) -> DialogueTurn {
        let (author, time) = (self.caller.name.clone(), Some(timestamp(self.env.now_ms)));
        let Handoff { stage, checkpoint_count, .. } = *self.record.handoff();
        DialogueTurn {
            question_number,
            author,
            time,
            parts,
            stage,
            checkpoint_count,
            ..DialogueTurn::default()
        }
    }

    pub(super) fn cancel(&mut self, note: &str) -> Result<()> {
        self.caller.require_sender(&self.record, self.guardian())?;
        match self.record.state() {
            HandoffState::Canceled => {}
            state if state.is_final() => return Err(self.wrong_state("it has already ended")),
            _ => self.call_off(EventReason::Canceled, note),
        }
        Ok(())
    }

    /// It is no event, since it changes nothing about the work.
    pub(super) fn set_push_target(&mut self, id: &str, target: Option<&PushTarget>) -> Result<()> {
        self.caller.require_sender(&self.record, self.guardian())?;
        if self.record.handoff().is_erased {
            return Err(self.wrong_state("it was erased"));
        }
        self.record.push_targets.retain(|known| known.id != id);
        self.record.push_targets.extend(target.cloned());
        check_push_targets(self.record.push_targets.len())
    }

    pub(super) fn call_off(&mut self, reason: EventReason, note: &str) {
        self.record.content_mut().result = None;
        self.end(HandoffState::Canceled, reason, noting(note));
    }

    pub(super) fn dismiss(&mut self, note: &str) -> Result<()> {
        self.caller.require_administrator()?;
        self.caller.require_sight(&self.record, None)?;
        if !self.record.handoff().dead_letter {
            return Err(self.wrong_state("it is no dead letter"));
        }
        self.record.handoff_mut().dead_letter = false;
        self.emit(self.record.state(), EventReason::Dismissed, noting(note));
        Ok(())
    }
}
