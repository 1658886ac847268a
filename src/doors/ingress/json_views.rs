//! What responses hold.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::contract::{
    error::Result,
    json::Json,
    packet,
    proto::{Word, time, v1::*},
};

pub fn reply(status: StatusCode, body: &Json) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (status, headers, format!("{body}\n")).into_response()
}

pub fn ok(body: &Json) -> Result<Response> {
    Ok(reply(StatusCode::OK, body))
}

pub fn in_brief(handoff_id: &str, state: HandoffState) -> Json {
    Json::object([("handoff_id", handoff_id.into()), ("status", Json::String(state.word()))])
}

pub fn status(handoff: &Handoff) -> Result<Json> {
    let mut body = in_brief(&handoff.id, handoff.state());
    let mut put = |key, value| *body.entry(key) = value;
    put("is_final", Json::Bool(handoff.is_final));
    put("reason", Json::String(handoff.reason().word()));
    put("sender_agent_id", handoff.sender.as_str().into());
    put("receiver_agent_id", handoff.agent.as_str().into());
    put("attempt", Json::number(handoff.attempt));
    handoff.fraction.into_iter().for_each(|fraction| put("fraction", Json::number(fraction)));
    if let Some(start) = handoff.earliest_start {
        put("earliest_start", Json::String(time::format(start)));
    }
    if handoff.open_question > 0 {
        put("question_number", Json::number(handoff.open_question));
    }
    if handoff.state().is_ready() {
        put("result", packet::write_result(&packet::result_of(handoff))?);
    }
    if !handoff.checkpoint_json.is_empty() {
        put("checkpoint", packet::parse(&handoff.checkpoint_json)?);
    }
    if let Some(rollback) = &handoff.rollback {
        put("rollback", packet::write_message(rollback)?);
    }
    Ok(body)
}

pub fn delivery(delivery: &Delivery) -> Result<Json> {
    let mut body = in_brief(&delivery.handoff().id, delivery.handoff().state());
    *body.entry("lease") = packet::write_message(delivery.lease())?;
    *body.entry("packet") = packet::write_delivery(delivery, None)?;
    Ok(body)
}

pub fn agent(agent: &Agent) -> Json {
    let capabilities = agent.capabilities.iter().filter(|capability| agent.can(capability));
    Json::object([
        ("agent_id", agent.name.as_str().into()),
        (
            "capabilities",
            Json::Array(capabilities.map(|capability| capability.as_str().into()).collect()),
        ),
        ("summary", agent.description().summary.as_str().into()),
        ("load", Json::number(agent.status().load)),
        ("breaker", Json::String(agent.status().breaker().word())),
    ])
}

/// Adds the one warning that every caller must hear of: that its signature went unchecked.
pub fn note_unchecked(body: &mut Json, warnings: &[SendWarning]) {
    if let Some(warning) = warnings.iter().find(|warning| warning.is_about_signature()) {
        *body.entry("warnings") = Json::Array(vec![warning.message.as_str().into()]);
    }
}
