//! The routes that a sender calls.

use axum::{
    http::{StatusCode, header},
    response::Response,
};

use super::call::{Call, period};
use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
        packet::{self, Form},
        proto::v1::*,
    },
    doors::ingress::{
        add_trace, http_errors,
        json_views::{self, ok, reply},
    },
};

pub async fn send(mut call: Call) -> Result<Response> {
    let [to, capability, wait] = call.parameters(["to", "capability", "wait"])?;
    let reading = call.read(|body| {
        let value = packet::parse(&body)?;
        let (form, state) = (
            Form::of(&value)?,
            ["task_payload", "state"]
                .into_iter()
                .find_map(|key| value.get(key))
                .map(Json::to_string),
        );
        Ok((form, state, form.read(value)?))
    });
    let (form, state, mut request) = reading?;
    request.envelope_mut().readdress(to, capability);
    (request.wait, request.lease_token) = (period("wait", wait)?, call.header("Baton-Lease")?);
    if let key = call.idempotency_key()?
        && !key.is_empty()
    {
        request.idempotency_key = key;
    }
    add_trace(&mut request, &call.headers);
    match hand_over(&call, form, request).await {
        Ok(body) => {
            let mut response = reply(StatusCode::ACCEPTED, &body);
            let location = body
                .get("handoff_id")
                .and_then(Json::as_str)
                .and_then(|id| format!("/v1/handoff/{id}").parse().ok());
            response.headers_mut().extend(location.map(|location| (header::LOCATION, location)));
            Ok(response)
        }
        Err(error) if error.reason() == ErrorReason::HandoffStateConflict => {
            let state = state.as_deref().map_or(Ok(Json::Null), packet::parse)?;
            Ok(http_errors::response(form.in_its_terms(error), "", Some(state)))
        }
        Err(error) => Err(form.in_its_terms(error)),
    }
}

async fn hand_over(call: &Call, form: Form, request: SendHandoffRequest) -> Result<Json> {
    let is_own = ["", &call.caller.name].contains(&request.expected_sender.as_str());
    if form == Form::ShortRequest
        && is_own
        && let Some(id) = call.services.holding.transfer_task(&call.caller, &request).await?
    {
        return Ok(json_views::in_brief(&id, HandoffState::Queued));
    }
    let sent = call.services.sending.send_handoff(&call.caller, request).await?;
    let mut body = json_views::status(&sent.handoff.unwrap_or_default())?;
    *body.entry("is_repeat") = Json::Bool(sent.is_repeat);
    let warning = |warning: &SendWarning| {
        Json::String(
            form.in_its_terms(Error::invalid(&warning.field, &warning.message)).to_string(),
        )
    };
    *body.entry("warnings") = Json::Array(sent.warnings.iter().map(warning).collect());
    Ok(body)
}

impl Call {
    pub async fn handoff(&self, wait: Option<prost_types::Duration>) -> Result<Handoff> {
        let request = GetStatusRequest { handoff_id: self.id.clone(), wait, ..Default::default() };
        Ok(self
            .services
            .queries
            .get_status(&self.caller, request)
            .await?
            .handoff
            .unwrap_or_default())
    }
}

pub async fn status(call: Call) -> Result<Response> {
    let [wait] = call.parameters(["wait"])?;
    ok(&json_views::status(&call.handoff(period("wait", wait)?).await?)?)
}

pub async fn watch_token(mut call: Call) -> Result<Response> {
    let request = CreateWatchTokenRequest { handoff_id: call.id.clone(), ..call.request(|_| ())? };
    ok(&packet::write_message(
        &call.services.logins.create_watch_token(&call.caller, request).await?,
    )?)
}

pub async fn input(mut call: Call) -> Result<Response> {
    let answer_as_part = |value: &mut Json| {
        if value.get("parts").is_none()
            && let Some(answer) = value.remove("answer")
        {
            *value.entry("parts") = Json::Array(vec![Json::object([("content", answer)])]);
        }
    };
    let mut request: ProvideInputRequest = call.request(answer_as_part)?;
    if request.question_number == 0 {
        request.question_number = call.handoff(None).await?.open_question.max(1);
    }
    (request.handoff_id, request.request_id) = (call.id.clone(), call.idempotency_key()?);
    where_it_stands(call.services.sending.provide_input(&call.caller, request).await?.handoff)
}

pub async fn cancel(mut call: Call) -> Result<Response> {
    let request = CancelHandoffRequest {
        handoff_id: call.id.clone(),
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    where_it_stands(call.services.sending.cancel_handoff(&call.caller, request).await?.handoff)
}

pub async fn redrive(mut call: Call) -> Result<Response> {
    let request = RedriveHandoffRequest {
        handoff_id: call.id.clone(),
        request_id: call.idempotency_key()?,
        ..call.request(|_| ())?
    };
    where_it_stands(call.services.sending.redrive_handoff(&call.caller, request).await?.handoff)
}

fn where_it_stands(handoff: Option<Handoff>) -> Result<Response> {
    let handoff = handoff.unwrap_or_default();
    ok(&json_views::in_brief(&handoff.id, handoff.state()))
}

pub async fn capable(call: Call) -> Result<Response> {
    let [task_type] = call.parameters(["task_type"])?;
    let request = ListAgentsRequest {
        capability: task_type.unwrap_or_default(),
        page_size: u32::MAX,
        ..Default::default()
    };
    let mut agents = call.services.administration.list_agents(&call.caller, request).await?.agents;
    agents.sort_by_key(|agent| {
        let status = agent.status();
        (status.pause.is_some(), status.breaker() != BreakerState::Closed, status.load)
    });
    ok(&Json::object([("agents", Json::Array(agents.iter().map(json_views::agent).collect()))]))
}
