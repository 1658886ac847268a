//! The one place where an error becomes an HTTP response. Each has the shape of a `handoff_error`.

use axum::{
    http::{StatusCode, header},
    response::Response,
};

use super::json_views::reply;
use crate::contract::{
    error::Error,
    json::Json,
    proto::{Word, v1::ErrorReason},
    text::clip,
};

pub fn shape(code: &str, message: &str, handoff_id: &str) -> Json {
    Json::object([
        ("type", "handoff_error".into()),
        (
            "handoff_id",
            if handoff_id.is_empty() { Json::Null } else { Json::String(clip(handoff_id, 64)) },
        ),
        ("error_code", Json::String(code.to_ascii_uppercase())),
        ("error_message", Json::String(clip(message, 4000))),
        ("rollback_required", Json::Bool(false)),
        ("original_task_state", Json::Null),
    ])
}

pub fn fields<'a>(faults: impl Iterator<Item = (&'a str, &'a str)>) -> Json {
    Json::Array(
        faults
            .map(|(field, cause)| Json::object([("field", field.into()), ("cause", cause.into())]))
            .collect(),
    )
}

pub fn status_of(error: &Error) -> StatusCode {
    use ErrorReason::*;
    match error.reason() {
        LimitExceeded
            if error.metadata().get("limit").is_some_and(|limit| limit.ends_with("_bytes")) =>
        {
            StatusCode::PAYLOAD_TOO_LARGE
        }
        InvalidRequest | UnknownField | UnsupportedVersion | InvalidSchema | InvalidPayload
        | LimitExceeded => StatusCode::BAD_REQUEST,
        Unauthenticated => StatusCode::UNAUTHORIZED,
        PermissionDenied | AuthorityExceeded | BadSignature => StatusCode::FORBIDDEN,
        NotFound | UnknownAgent => StatusCode::NOT_FOUND,
        AlreadyExists | HandoffStateConflict | WrongState | LeaseLost | BudgetSpent
        | MayHaveRun | NoFileStore => StatusCode::CONFLICT,
        IdempotencyKeyReused | NoCandidate | ResultDoesNotFit => StatusCode::UNPROCESSABLE_ENTITY,
        Overloaded => StatusCode::TOO_MANY_REQUESTS,
        Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Internal | Unspecified => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// `rollback` is the state that a sender keeps, where its task could not be handed over.
pub fn response(error: Error, handoff_id: &str, rollback: Option<Json>) -> Response {
    let error = error.for_caller();
    let handoff_id = error.metadata().get("handoff_id").map_or(handoff_id, String::as_str);
    let mut body = shape(&error.reason().word(), &error.to_string(), handoff_id);
    if let Some(state) = rollback {
        (*body.entry("rollback_required"), *body.entry("original_task_state")) =
            (Json::Bool(true), state);
    }
    *body.entry("fields") = fields(error.fields().filter(|(field, _)| !field.is_empty()));
    *body.entry("metadata") = Json::object(
        error.metadata().iter().map(|(key, value)| (key.as_str(), value.as_str().into())),
    );
    with_advice(reply(status_of(&error), &body), &error)
}

/// Adds the headers that say when and how to call again.
pub fn with_advice(mut response: Response, error: &Error) -> Response {
    if let Some(delay) = error.retry_after() {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, (delay.as_secs_f64().ceil() as u64).into());
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    }
    response
}

pub fn no_route(status: StatusCode) -> Response {
    reply(
        status,
        &shape(
            "not_found",
            "there is no such route, or not for this method: see /v1/openapi.json",
            "",
        ),
    )
}
