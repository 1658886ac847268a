//! Calls from web pages, whose credential is a watch token in the query: `EventSource` sets no headers.

use axum::{
    extract::{MatchedPath, Request},
    http::{Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{contract::error::Result, doors::ingress::Site};

/// The only routes that take a watch token.
const ROUTES: [&str; 2] = ["/v1/handoff/{id}/tree", "/v1/files/{sha256}"];

/// The watch token of a request, if its route takes one.
pub fn token_in(head: &Parts) -> Option<String> {
    head.extensions.get::<MatchedPath>().filter(|route| ROUTES.contains(&route.as_str()))?;
    let mut parameters = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
    parameters.find(|(name, _)| name == "token").map(|(_, token)| token.into())
}

/// Lets a page from an allowed origin read the answer.
pub async fn admit(site: &Site, request: Request, next: Next) -> Result<Response> {
    let (head, body) = request.into_parts();
    let origin = site.check_watcher(&head)?.cloned();
    let mut response = match head.method {
        Method::OPTIONS => (
            StatusCode::NO_CONTENT,
            [(header::ACCESS_CONTROL_ALLOW_HEADERS, "last-event-id, range")],
        )
            .into_response(),
        _ => next.run(Request::from_parts(head, body)).await,
    };
    response.headers_mut().append(header::VARY, header::ORIGIN.into());
    response
        .headers_mut()
        .extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    Ok(response)
}
