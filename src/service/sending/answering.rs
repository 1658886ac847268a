//! A sender answers a question, or takes a draft.

use std::sync::Arc;

use prost::Message;

use super::Sending;
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        files::References,
        packet::a2a::message_id_in,
        proto::{Word, time::duration_ms, v1::*},
    },
    domain::{
        auth::Caller,
        lifecycle::{Action, Answer, Input, NewHandoff},
        stored::Record,
    },
    service::{handler::serves, identity::keep_out, requests::handoff_id},
};

serves!(sending: provide_input);

impl Sending {
    pub async fn provide_input(
        &self,
        caller: &Arc<Caller>,
        request: ProvideInputRequest,
    ) -> Result<ProvideInputResponse> {
        let ProvideInputRequest {
            question_number,
            parts,
            accept_draft,
            request_id,
            user_token,
            timeout,
            ..
        } = request;
        let turn = DialogueTurn { parts, ..DialogueTurn::default() };
        keep_out(&user_token, &turn)?;
        if let Some(lease) = caller.lease() {
            self.identity.screen_for_others(lease, &turn).await?;
        }
        let parts = turn.parts;
        let (bytes, has_token) =
            (parts.iter().map(Message::encoded_len).sum(), !user_token.is_empty());
        let parts = self.checker.run(bytes, move |limits| {
            let mut checks = Checks::new(limits);
            checks.require(
                question_number > 0,
                "question_number",
                "is required: give the handoff's open_question",
            );
            checks.require(
                accept_draft || has_token || !parts.is_empty(),
                "parts",
                "an answer is required",
            );
            checks.require(
                !accept_draft || parts.is_empty(),
                "parts",
                "must be empty when the draft is taken",
            );
            checks.period("timeout", timeout);
            if checks.size("parts", bytes, "max_result_bytes", limits.max_result_bytes) {
                checks.parts("parts", &parts);
            }
            checks.finish().map(|()| parts)
        });
        let parts = parts.await?;
        let mut answer = Answer {
            files: self
                .files
                .vouch(caller, caller.lease(), References::default().parts("parts", &parts))
                .await?,
            question: question_number,
            message_id: message_id_in(&request_id).unwrap_or_default().to_owned(),
            input: Input::Parts(parts),
            end_user: None,
            timeout_ms: timeout.map(duration_ms),
            askers: Vec::new(),
        };
        let record =
            self.records.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        if has_token {
            answer.end_user = self
                .identity
                .end_user(
                    caller,
                    &user_token,
                    self.records.record(record.token_keeper_id()).await?.handoff().policy(),
                )
                .await?;
        }
        let (mut asker, mut asked) = (record.clone(), question_number);
        while let Some(question) = asker.family().asks_for.clone() {
            (asker, asked) = (self.records.record(&question.child_id).await?, question.number);
            answer.askers.push(question.child_id);
        }
        if accept_draft {
            answer.input = Input::TakeDraft(self.review_of_draft(&asker, asked).await?);
        }
        let record = self
            .records
            .change(
                caller,
                "input",
                record.id(),
                &request_id,
                Action::ProvideInput(Box::new(answer)),
            )
            .await?;
        Ok(ProvideInputResponse { handoff: record.handoff.clone() })
    }

    async fn review_of_draft(
        &self,
        record: &Record,
        question: u32,
    ) -> Result<Option<Box<NewHandoff>>> {
        // Its draft is not written yet, and must not slip past the reviewer if it comes just now.
        if question > record.questions_asked {
            let cause = format!(
                "the handoff is {}: it has asked no question {question}",
                record.state().word()
            );
            return Err(
                Error::new(ErrorReason::WrongState, cause).with("state", record.state().word())
            );
        }
        let draft = self.views.content(record, false).await?.result.unwrap_or_default();
        self.checker.review_of(self.events.event_at(record.id(), 1).await?, &draft).await
    }
}
