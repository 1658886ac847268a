//! What a submitted result leads to.

use prost::Message;

use super::{NewHandoff, transition::Transition};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            time::timestamp,
            v1::{
                DialogueTurn, EventContent, EventReason, HandoffState, LineageEntry, Part, Refusal,
                RefusalKind, ResultPacket, ResultStatus,
            },
        },
        results::{Judged, refuse},
        text::clip,
    },
    domain::stored::Pointer,
};

#[derive(Debug, Clone)]
pub struct Submitted {
    pub judged: Judged,
    pub checkpoint: String,
    /// What to send if the result is to be reviewed.
    pub review: Option<Box<NewHandoff>>,
    pub restarts_for_repair: bool,
    /// The schema that it was judged by, if that was not the envelope's.
    pub output_schema: Option<Pointer>,
}

impl From<Judged> for Submitted {
    fn from(judged: Judged) -> Self {
        Self {
            judged,
            checkpoint: String::new(),
            review: None,
            restarts_for_repair: false,
            output_schema: None,
        }
    }
}

impl Transition<'_> {
    pub(super) fn submit(&mut self, submitted: &Submitted) -> Result<()> {
        let Submitted { judged, checkpoint, review, .. } = submitted;
        if self.record.content().output_schema != submitted.output_schema {
            return Err(Error::unavailable("the output schema has only just changed"));
        }
        let packet = judged.packet();
        self.count(packet.usage);
        if let Some(lease_state) =
            self.record.lease_state.as_mut().filter(|_| submitted.restarts_for_repair)
        {
            lease_state.usage_of_earlier_runs = lease_state.usage;
        }
        let content = EventContent {
            result: Some(Box::new(self.stamped(packet))),
            checkpoint_json: checkpoint.to_owned(),
            ..EventContent::default()
        };
        let claims_completion = packet.status() == ResultStatus::Completed;
        let unfit = judged.refusal().filter(|_| claims_completion).cloned();
        match (self.misaddressed(packet).or(unfit), packet.status()) {
            (Some(refusal), _) => self.refuse_result(refusal, content),
            (None, ResultStatus::Failed) => self.take_failure(packet, content),
            (None, ResultStatus::NeedsInput) if self.record.handoff().is_review => {
                let content = self.with_failure(
                    content,
                    EventReason::WorkFailed,
                    "",
                    "a review has nobody to ask: give a verdict",
                );
                self.fail_attempt(EventReason::WorkFailed, None, content);
            }
            (None, ResultStatus::Partial) => {
                self.keep_result();
                self.add_to_lineage(&packet.summary);
                self.end(HandoffState::Partial, EventReason::PartialResult, content);
            }
            (None, ResultStatus::NeedsInput) => {
                let fits = judged.refusal().is_none() && packet.output.is_some();
                self.ask(EventReason::QuestionAsked, question_in(packet)?, fits, content)?;
            }
            (None, _) if !judged.is_confident() => {
                let confidence = packet.confidence.unwrap_or_default();
                let question = format!(
                    "The result's confidence is {confidence}, under the minimum. \
                     Take the draft, or say how to go on."
                );
                self.ask(EventReason::LowConfidence, question, true, content)?;
            }
            (None, _) => {
                self.keep_sized_result(packet);
                self.verdict = self.verdict_in(packet);
                self.take_result(
                    EventReason::ResultAccepted,
                    &packet.summary,
                    content,
                    review.as_deref(),
                );
                return if self.record.is_final() { Ok(()) } else { self.check_carried("result") };
            }
        }
        self.check_checkpoint(checkpoint)
    }

    /// The packet, with what Baton knows better than its author.
    fn stamped(&self, packet: &ResultPacket) -> ResultPacket {
        let handoff = self.record.handoff();
        let mut packet = ResultPacket {
            in_reply_to: handoff.packet_id().to_owned(),
            task_id: handoff.task_id.clone(),
            receiver: handoff.agent.clone(),
            submit_time: Some(timestamp(self.env.now_ms)),
            trace_id: handoff.trace().trace_id.clone(),
            usage: self.record.lease_state.as_ref().and_then(|lease_state| lease_state.usage),
            run_usage: None,
            ..packet.clone()
        };
        if packet.id.is_empty() {
            packet.id = format!("{}.{}", handoff.id, self.next_sequence());
        }
        packet
    }

    /// Catches a result that was written for some other handoff.
    fn misaddressed(&self, packet: &ResultPacket) -> Option<Refusal> {
        let handoff = self.record.handoff();
        let (pointer, expected) =
            if !["", &handoff.id, handoff.packet_id()].contains(&packet.in_reply_to.as_str()) {
                ("/in_reply_to", handoff.packet_id())
            } else if !handoff.task_id.is_empty()
                && !["", &handoff.task_id].contains(&packet.task_id.as_str())
            {
                ("/task_id", handoff.task_id.as_str())
            } else {
                return None;
            };
        Some(refuse(RefusalKind::Schema, pointer, format!("must be {expected:?}, or left out")))
    }

    fn refuse_result(&mut self, refusal: Refusal, content: EventContent) {
        let (repair_text, sequence) = (refusal.repair_text.clone(), self.next_sequence());
        let content = EventContent { refusal: Some(refusal), ..content };
        match &mut self.record.lease_state {
            Some(lease_state) if lease_state.repairs < self.env.limits.max_repairs => {
                lease_state.repairs += 1;
                lease_state.refused_at = sequence;
                self.renew(None);
                self.emit(HandoffState::Working, EventReason::ResultRefused, content);
            }
            _ => {
                let content =
                    self.with_failure(content, EventReason::RepairsExhausted, "", &repair_text);
                self.fail_attempt(EventReason::RepairsExhausted, None, content);
            }
        }
    }

    fn take_failure(&mut self, packet: &ResultPacket, content: EventContent) {
        let failure = packet.failure.clone().unwrap_or_default();
        let causes = [failure.message.as_str(), &packet.summary];
        let message = causes.into_iter().find(|text| !text.is_empty()).unwrap_or("the work failed");
        let content = self.with_failure(content, EventReason::WorkFailed, &failure.code, message);
        self.fail_attempt(EventReason::WorkFailed, failure.retryable, content);
    }

    fn ask(
        &mut self,
        reason: EventReason,
        question: String,
        draft_fits: bool,
        content: EventContent,
    ) -> Result<()> {
        self.check_questions()?;
        let mut turns = self.open_question(question);
        for turn in turns.iter_mut().filter(|_| reason == EventReason::QuestionAsked) {
            turn.key = content.result.iter().map(|result| result.question_key.as_str()).collect();
            turn.checkpoint_count += u32::from(!content.checkpoint_json.is_empty());
        }
        self.record.handoff_mut().draft_fits = draft_fits;
        content.result.iter().for_each(|draft| self.keep_sized_result(draft));
        self.emit(HandoffState::NeedsInput, reason, EventContent { turns, ..content });
        self.check_carried("result.question")
    }

    pub(super) fn check_questions(&self) -> Result<()> {
        let maximum = self.env.limits.max_questions;
        if self.record.questions_asked >= maximum {
            return Err(Error::limit("result.question", "max_questions", maximum));
        }
        Ok(())
    }

    pub(super) fn open_question(&mut self, question: String) -> Vec<DialogueTurn> {
        self.record.questions_asked += 1;
        self.record.handoff_mut().open_question = self.record.questions_asked;
        vec![self.turn(self.record.questions_asked, vec![Part::text(question)])]
    }

    /// A result that a later step may be given counts towards the size of its deliveries.
    fn keep_sized_result(&mut self, packet: &ResultPacket) {
        self.keep_result();
        let bytes = packet.encoded_len().saturating_sub(packet.raw_text.len()) as u64;
        self.record.content_mut().result.iter_mut().for_each(|result| result.bytes = bytes);
    }

    /// Whoever works next does other work, so nothing that was keyed so far stands for it.
    pub(super) fn begin_stage(&mut self) {
        self.record.handoff_mut().stage += 1;
        self.record.lineage_before_stage = Some(self.record.handoff().lineage.len() as u32);
    }

    pub(super) fn add_to_lineage(&mut self, summary: &str) {
        let settled = self.record.lineage_before_stage.unwrap_or(u32::MAX) as usize;
        let (now, handoff) = (self.env.now_ms, self.record.handoff_mut());
        // An agent has one entry for a stage, however often its work was taken up again.
        if let Some(own) =
            handoff.lineage.iter().skip(settled).position(|entry| entry.agent == handoff.agent)
        {
            handoff.lineage.remove(settled + own);
        }
        let handed_over = handoff.lineage.last().and_then(|entry| entry.end_time);
        let times = handed_over.into_iter().chain(handoff.start_time);
        handoff.lineage.push(LineageEntry {
            agent: handoff.agent.clone(),
            start_time: times.max_by_key(|time| (time.seconds, time.nanos)),
            end_time: Some(timestamp(now)),
            summary: clip(summary, 256),
        });
    }

    /// The kept result fits the contract: on to the next step, to the reviewer, or to the end.
    pub(super) fn take_result(
        &mut self,
        reason: EventReason,
        summary: &str,
        content: EventContent,
        review: Option<&NewHandoff>,
    ) {
        self.add_to_lineage(summary);
        if self.record.handoff().steps_left > 0 {
            let plan = self.record.plan_mut();
            plan.reachable.clone_from(&plan.reachable_by_sender);
            self.begin_stage();
            self.move_to(self.record.position().step + 1, 0, EventReason::StepCompleted, content);
            let pointers = self.record.content_mut();
            (pointers.previous_result, pointers.checkpoint) = (pointers.result.take(), None);
        } else if let Some(review) = review {
            self.request_review(review, content);
        } else {
            self.complete(reason, content);
        }
    }

    pub(super) fn complete(&mut self, reason: EventReason, content: EventContent) {
        self.end(HandoffState::Completed, reason, content);
        self.record.content_mut().checkpoint = None;
    }
}

fn question_in(packet: &ResultPacket) -> Result<String> {
    let question = packet.question_asked();
    question.ok_or_else(|| {
        Error::invalid("result.question", "is required when the status is needs_input")
    })
}
