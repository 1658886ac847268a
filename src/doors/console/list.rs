//! The list of handoffs.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};

use super::page::{self, Fields, Frame, Visit, render};
use crate::contract::{
    error::{Error, Result},
    proto::{Word, v1::*, wording},
};

const FILTERS: [&str; 4] = ["state", "agent", "conversation", "label"];

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage {
    frame: Frame,
    fields: Fields,
    states: Vec<HandoffState>,
    is_filtered: bool,
    handoffs: Vec<Handoff>,
    older: String,
}

pub async fn show(Visit { services, caller, frame, fields, .. }: Visit) -> Result<Response> {
    fields.allow(&[&FILTERS[..], &["id", "page"]].concat())?;
    if !fields.get("id").is_empty() {
        let id = uuid::Uuid::try_parse(fields.get("id"))
            .map_err(|_| Error::invalid("id", "is not a handoff's id, which is a UUID"))?;
        return Ok(Redirect::to(&format!("/console/handoffs/{id}")).into_response());
    }
    let states: Vec<_> = (1..).map_while(|number| HandoffState::try_from(number).ok()).collect();
    let mut request = ListHandoffsRequest {
        agent: fields.get("agent").into(),
        conversation_id: fields.get("conversation").into(),
        page_size: 50,
        page_token: fields.get("page").into(),
        ..Default::default()
    };
    if !fields.get("state").is_empty() {
        let words = || states.iter().map(Word::word).collect::<Vec<_>>().join(", ");
        let state = states.iter().find(|state| state.word() == fields.get("state"));
        request.push_states(
            *state.ok_or_else(|| Error::invalid("state", format!("must be one of {}", words())))?,
        );
    }
    if !fields.get("label").is_empty() {
        let (key, value) = fields
            .get("label")
            .split_once('=')
            .ok_or_else(|| Error::invalid("label", "must be written as key=value"))?;
        request.labels.insert(key.trim().into(), value.trim().into());
    }
    let ListHandoffsResponse { handoffs, next_page_token } =
        services.queries.list_handoffs(&caller, request).await?;
    let is_filtered = FILTERS.iter().any(|name| !fields.get(name).is_empty());
    render(&ListPage {
        older: fields.at_page(&next_page_token),
        frame,
        fields,
        states,
        is_filtered,
        handoffs,
    })
}
