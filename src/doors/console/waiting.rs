//! What waits for a person: approvals, questions and dead letters.

use std::sync::Arc;

use askama::Template;
use axum::response::Response;

use super::page::{self, Frame, Visit, render};
use crate::{
    contract::{
        error::Result,
        proto::{v1::*, wording},
    },
    domain::auth::Caller,
    service::Services,
};

const SHOWN: u32 = 20;

/// The newest few of a kind, and whether there are more.
struct Pile<T> {
    items: Vec<T>,
    has_more: bool,
}

#[derive(Template)]
#[template(path = "waiting.html")]
struct WaitingPage {
    frame: Frame,
    /// `None` for one who may not see them.
    approvals: Option<Pile<Approval>>,
    /// Each with whether the viewer acts as its sender.
    questions: Pile<(Handoff, bool)>,
    dead_letters: Pile<(Handoff, bool)>,
}

pub async fn show(Visit { services, caller, frame, fields, .. }: Visit) -> Result<Response> {
    fields.allow(&[])?;
    let mut approvals = None;
    if caller.has(Right::Approve) || caller.has(Right::Observe) {
        let listed = services
            .approvals
            .list_approvals(
                &caller,
                ListApprovalsRequest { page_size: SHOWN, ..Default::default() },
            )
            .await?;
        approvals =
            Some(Pile { items: listed.approvals, has_more: !listed.next_page_token.is_empty() });
    }
    let asking =
        ListHandoffsRequest { states: vec![HandoffState::NeedsInput.into()], ..Default::default() };
    let dead = ListHandoffsRequest { dead_letters: true, ..Default::default() };
    let (questions, dead_letters) =
        (pile(&services, &caller, asking).await?, pile(&services, &caller, dead).await?);
    render(&WaitingPage { frame, approvals, questions, dead_letters })
}

async fn pile(
    services: &Services,
    caller: &Arc<Caller>,
    filter: ListHandoffsRequest,
) -> Result<Pile<(Handoff, bool)>> {
    let listed = services
        .queries
        .list_handoffs(caller, ListHandoffsRequest { page_size: SHOWN, ..filter })
        .await?;
    let mut items = Vec::new();
    for Handoff { id, .. } in listed.handoffs {
        let is_sender = services.queries.acts_as_sender(caller, &id).await?;
        let status = services
            .queries
            .get_status(caller, GetStatusRequest { handoff_id: id, ..Default::default() })
            .await?;
        items.extend(status.handoff.map(|handoff| (handoff, is_sender)));
    }
    Ok(Pile { items, has_more: !listed.next_page_token.is_empty() })
}
