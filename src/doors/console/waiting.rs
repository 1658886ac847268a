//! What waits for a person: approvals, questions and dead letters.

use askama::Template;
use axum::response::Response;

use super::{
    fields::Fields,
    page::{self, Frame, render},
    visit::Visit,
};
use crate::{
    contract::{
        error::Result,
        proto::{v1::*, wording},
    },
    service::{Matters, Pile},
};

#[derive(Template)]
#[template(path = "waiting.html")]
struct WaitingPage {
    frame: Frame,
    fields: Fields,
    /// `None` for one who may not see them.
    approvals: Option<Matters>,
    questions: Matters,
    dead_letters: Matters,
}

pub async fn show(Visit { services, caller, frame, fields, .. }: Visit) -> Result<Response> {
    fields.allow(&["approvals", "questions", "dead_letters"])?;
    let page_of = |pile, name| services.queries.waiting(&caller, pile, fields.get(name));
    let mut approvals = None;
    if caller.has(Right::Approve) || caller.has(Right::Observe) {
        approvals = Some(page_of(Pile::Approvals, "approvals").await?);
    }
    let questions = page_of(Pile::Questions, "questions").await?;
    let dead_letters = page_of(Pile::DeadLetters, "dead_letters").await?;
    render(&WaitingPage { frame, fields, approvals, questions, dead_letters })
}
