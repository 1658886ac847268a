//! The agents, with their load and breakers.

use askama::Template;
use axum::response::Response;

use super::page::{Frame, Visit, render};
use crate::contract::{error::Result, proto::v1::*, text::clip};

#[derive(Template)]
#[template(path = "agents.html")]
struct AgentsPage {
    frame: Frame,
    agents: Vec<Agent>,
    more: String,
}

pub async fn show(Visit { services, caller, frame, fields, .. }: Visit) -> Result<Response> {
    fields.allow(&["page"])?;
    let request = ListAgentsRequest {
        page_size: 100,
        page_token: fields.get("page").into(),
        ..Default::default()
    };
    let ListAgentsResponse { agents, next_page_token } =
        services.administration.list_agents(&caller, request).await?;
    render(&AgentsPage { frame, agents, more: fields.at_page(&next_page_token) })
}
