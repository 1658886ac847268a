//! The pages that answer a press. A receipt has no button, so a second press settles nothing.

use askama::Template;
use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::{
    fields::Fields,
    page::{Frame, render},
};
use crate::{
    contract::{error::Error, proto::v1::ErrorReason},
    doors::ingress::http_errors,
};

#[derive(Template, Default)]
#[template(path = "receipt.html")]
pub struct Receipt {
    pub frame: Frame,
    pub form: Fields,
    /// What was done, up to the link.
    pub said: String,
    /// Its address and its text.
    pub link: (String, String),
    /// The handoffs that a bulk action left as they were, each with the cause.
    pub refusals: Vec<(String, String)>,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    frame: Frame,
    form: Fields,
    heading: &'static str,
    message: String,
    /// Whether the form could get through, as it is or with other text.
    may_retry: bool,
}

pub fn failure(frame: Frame, form: Fields, error: Error) -> Response {
    let error = error.for_caller();
    let heading = match error.reason() {
        ErrorReason::NotFound => "Not found",
        ErrorReason::PermissionDenied => "Not allowed",
        ErrorReason::InvalidRequest => "That cannot be read",
        _ => "That did not work",
    };
    let is_about_text =
        matches!(error.reason(), ErrorReason::InvalidRequest | ErrorReason::LimitExceeded);
    let may_retry =
        !form.get("action").is_empty() && (is_about_text || error.retry_after().is_some());
    let page = render(&ErrorPage { frame, form, heading, message: error.to_string(), may_retry });
    (http_errors::status_of(&error), page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR))
        .into_response()
}
