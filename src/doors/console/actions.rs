//! What a handoff's buttons do.

use axum::response::Response;

use super::{
    page::{self, render},
    replies::Receipt,
    visit::Visit,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::audit,
};

pub async fn act(Visit { services, caller, frame, id, fields, .. }: Visit) -> Result<Response> {
    let (sending, note) = (&services.sending, fields.note());
    let mut handoff = services.queries.with_warnings(&caller, &id).await?;
    // The same press again gets the same receipt. Any other is told that the matter is settled.
    let request_id = hex::encode(audit::hash(fields.with("from", "").as_bytes()));
    let handoff_id = handoff.id.clone();
    let said = match fields.get("action") {
        action @ ("approve" | "deny") => {
            let approval = handoff.approvals.iter().find(|it| it.id == fields.get("approval"));
            let Approval { id, requester, tool, earlier, .. } = approval.ok_or_else(|| {
                Error::new(ErrorReason::NotFound, "this handoff has no such approval")
            })?;
            let approve = action == "approve";
            if approve && earlier.len() > fields.number("earlier")? as usize {
                let cause =
                    "the same call has been approved since this page was drawn: look at it again";
                return Err(Error::new(ErrorReason::WrongState, cause));
            }
            let request =
                DecideApprovalRequest { approval_id: id.clone(), approve, note, request_id };
            services.approvals.decide_approval(&caller, request).await?;
            format!(
                "{} the call of {requester} to {tool}, in",
                if approve { "Approved" } else { "Denied" }
            )
        }
        "take" if !note.is_empty() => {
            return Err(Error::invalid(
                "",
                "taking the draft would drop your answer: clear that first, or send it",
            ));
        }
        action @ ("answer" | "take") => {
            let request = ProvideInputRequest {
                handoff_id,
                question_number: fields.number("question")?,
                parts: Vec::from_iter((!note.is_empty()).then(|| Part::text(note))),
                accept_draft: action == "take",
                request_id,
                ..Default::default()
            };
            sending.provide_input(&caller, request).await?;
            if action == "take" { "Took the draft of" } else { "Answered the question in" }.into()
        }
        "redrive" => {
            let request = RedriveHandoffRequest { handoff_id, request_id, ..Default::default() };
            handoff = Box::pin(sending.redrive_handoff(&caller, request))
                .await?
                .handoff
                .unwrap_or_default();
            "Redrove it as".into()
        }
        "dismiss" => {
            sending
                .dismiss_handoff(&caller, DismissHandoffRequest { handoff_id, note, request_id })
                .await?;
            "Dismissed".into()
        }
        "cancel" => {
            sending
                .cancel_handoff(&caller, CancelHandoffRequest { handoff_id, note, request_id })
                .await?;
            "Canceled".into()
        }
        _ => return Err(Error::invalid("action", "is unknown")),
    };
    let link = (format!("/console/handoffs/{}", handoff.id), page::title(&handoff).to_owned());
    render(&Receipt { frame, form: fields, said, link, refusals: Vec::new() })
}
