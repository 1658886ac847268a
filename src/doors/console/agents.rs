//! The agents, with their load and breakers, and the controls for one.

use askama::Template;
use axum::response::Response;

use super::{
    page::{self, Frame, render},
    replies::Receipt,
    visit::Visit,
};
use crate::contract::{
    error::{Error, Result},
    proto::{v1::*, wording},
    text::clip,
};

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
    render(&AgentsPage { frame, agents, more: fields.at("page", &next_page_token) })
}

#[derive(Template)]
#[template(path = "controls.html")]
struct ControlsPage {
    frame: Frame,
    agent: Agent,
}

/// It does not update itself, so no button takes another's place.
pub async fn controls(Visit { services, caller, frame, id, .. }: Visit) -> Result<Response> {
    caller.require_administrator()?;
    let found = services.administration.get_agent(&caller, GetAgentRequest { name: id }).await?;
    render(&ControlsPage { frame, agent: found.agent.unwrap_or_default() })
}

pub async fn act(Visit { services, caller, frame, id, fields, .. }: Visit) -> Result<Response> {
    let (controls, name) = (&services.administration, id.clone());
    let (changed, done, undone) = match fields.get("action") {
        "pause" => {
            let request = PauseAgentRequest { name, note: fields.note(), ..Default::default() };
            (controls.pause_agent(&caller, request).await?.changed, "Paused", "is paused already")
        }
        "resume" => {
            let request = ResumeAgentRequest { name, ..Default::default() };
            (controls.resume_agent(&caller, request).await?.changed, "Resumed", "is not paused")
        }
        "reset" => {
            let request = ResetBreakerRequest { name, ..Default::default() };
            (
                controls.reset_breaker(&caller, request).await?.changed,
                "Reset the breaker of",
                "has no breaker to reset",
            )
        }
        _ => return Err(Error::invalid("action", "is unknown")),
    };
    if !changed {
        return Err(Error::new(ErrorReason::WrongState, format!("the agent {id} {undone}")));
    }
    let link = (format!("/console/agents/{id}"), id);
    render(&Receipt { frame, form: fields, said: done.into(), link, refusals: Vec::new() })
}
