//! What the buttons do.

use axum::response::{IntoResponse, Redirect, Response};

use super::page::Visit;
use crate::contract::{
    error::{Error, Result},
    proto::v1::*,
};

/// No request has an id, so a second press is told that the matter is settled.
pub async fn act(Visit { services, caller, frame, id, fields, .. }: Visit) -> Result<Response> {
    let (handoff_id, note, mut next) = (id, fields.get("note").replace("\r\n", "\n"), frame.path);
    match fields.get("action") {
        action @ ("approve" | "deny") => {
            let approval_id = fields.get("approval").into();
            let request = DecideApprovalRequest {
                approval_id,
                approve: action == "approve",
                note,
                ..Default::default()
            };
            services.approvals.decide_approval(&caller, request).await?;
        }
        action @ ("answer" | "take") => {
            let accept_draft = action == "take";
            let request = ProvideInputRequest {
                handoff_id,
                question_number: fields.number("question")?,
                parts: (!accept_draft && !note.is_empty())
                    .then(|| Part::text(note))
                    .into_iter()
                    .collect(),
                accept_draft,
                ..Default::default()
            };
            services.sending.provide_input(&caller, request).await?;
        }
        "redrive" => {
            let redriven = services
                .sending
                .redrive_handoff(
                    &caller,
                    RedriveHandoffRequest { handoff_id, ..Default::default() },
                )
                .await?;
            next = format!("/console/handoffs/{}", redriven.handoff.unwrap_or_default().id);
        }
        "dismiss" => {
            _ = services
                .sending
                .dismiss_handoff(
                    &caller,
                    DismissHandoffRequest { handoff_id, note, ..Default::default() },
                )
                .await?
        }
        "cancel" => {
            _ = services
                .sending
                .cancel_handoff(
                    &caller,
                    CancelHandoffRequest { handoff_id, note, ..Default::default() },
                )
                .await?
        }
        _ => return Err(Error::invalid("action", "is unknown")),
    }
    let stays = fields.get("from") == "/console/waiting";
    Ok(Redirect::to(if stays { "/console/waiting" } else { &next }).into_response())
}
