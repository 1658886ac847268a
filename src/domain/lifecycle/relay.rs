//! A child's question goes up to its parent's sender, and the answer comes down.

use super::{Action, Answer, Command, Input, transition::Transition};
use crate::{
    contract::{
        error::Result,
        proto::v1::{DialogueTurn, EventContent, EventReason, HandoffState, Part},
    },
    domain::stored::{ChildQuestion, Record},
};

impl Transition<'_> {
    /// The child of a question that is still open.
    pub(super) fn asker(&self, question: &DialogueTurn) -> Option<&Record> {
        let child = self.working_set.get(&question.child_id)?;
        (child.handoff().open_question == question.question_number).then_some(child)
    }

    /// `question` is as the child has it.
    pub(super) fn pass_question_up(
        &mut self,
        question: &DialogueTurn,
        content: EventContent,
    ) -> Result<()> {
        self.check_questions()?;
        let own = self.record.handoff().policy().classification;
        // Those who may read the parent need not be cleared for the child.
        let text = match self.asker(question) {
            Some(child) if child.handoff().policy().classification <= own => question.text(),
            _ => format!("The child {} has a question.", question.child_id),
        };
        let mut turns = self.open_question(text);
        for turn in &mut turns {
            turn.author.clone_from(&question.author);
            turn.child_id.clone_from(&question.child_id);
        }
        self.record.content_mut().result = None;
        self.emit(
            HandoffState::NeedsInput,
            EventReason::QuestionAsked,
            EventContent { turns, ..content },
        );
        self.record.family_mut().asks_for = Some(ChildQuestion {
            child_id: question.child_id.clone(),
            number: question.question_number,
        });
        self.check_carried("")
    }

    /// Whether it asks for a child that has been answered by another, or has ended.
    pub(super) fn asks_in_vain(&self) -> bool {
        self.record.family().asks_for.as_ref().is_some_and(|asked| {
            self.working_set
                .get(&asked.child_id)
                .is_some_and(|child| child.handoff().open_question != asked.number)
        })
    }

    /// Gives what stands for the answer in this handoff's own dialogue.
    pub(super) fn pass_answer_down(
        &mut self,
        asked: ChildQuestion,
        answer: &Answer,
    ) -> Result<Input> {
        let asker = answer.askers.last().and_then(|id| self.working_set.get(id));
        let own = match &answer.input {
            Input::TakeDraft(_) if !asker.is_some_and(|asker| asker.handoff().draft_fits) => {
                return Err(self.wrong_state("the child that asks has no draft that fits"));
            }
            Input::TakeDraft(_) => Input::Parts(vec![Part::text("The draft was taken.")]),
            parts => parts.clone(),
        };
        let answer =
            Answer { question: asked.number, end_user: None, timeout_ms: None, ..answer.clone() };
        // A trial, so that the child's refusal reaches the caller and the answer is not dropped.
        if let Some(child) = self.working_set.get(&asked.child_id) {
            Transition::new(self.env, self.working_set, self.caller, Record::clone(child), 0)
                .take_answer(&answer)?;
        }
        let command = Command::by_system(asked.child_id, Action::RelayedInput(Box::new(answer)));
        self.effects.follow_ups.push(Command { caller: self.caller.clone(), ..command });
        Ok(own)
    }
}
