//! The console: pages rendered on the server, from the same calls as every other door.

mod actions;
mod agents;
mod bulk;
mod chart;
mod events;
mod fields;
mod finding;
mod handoff;
mod list;
mod login;
mod page;
mod replies;
mod text;
mod timeline;
mod tree;
mod trends;
mod visit;
mod waiting;

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::map_response,
    response::{Redirect, Response},
    routing::{get, post},
};

use self::visit::{Visit, visited};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::ErrorReason,
    },
    doors::ingress::Door,
};

/// Agents' text is escaped. Should that ever fail, no script or style of theirs would run either.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<Door> {
    let asset = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(async || Redirect::to("/console")))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console", get(visited(list::show)))
        .route("/console/handoffs/{id}", get(visited(handoff::show)).post(visited(actions::act)))
        .route("/console/waiting", get(visited(waiting::show)))
        .route("/console/agents", get(visited(agents::show)))
        .route("/console/agents/{name}", get(visited(agents::controls)).post(visited(agents::act)))
        .route("/console/all/{action}", get(visited(bulk::preview)).post(visited(bulk::act)))
        .route("/console/files/{sha256}", get(visited(handoff::download)))
        .route("/console/trends", get(visited(trends::show)))
        .route("/console/login", get(login::show).post(login::by_token))
        .route("/console/logout", post(visited(log_out)))
        .route("/console/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/console/live.js", asset("text/javascript", include_str!("assets/live.js")))
        .route("/console/patch.js", asset("text/javascript", include_str!("assets/patch.js")))
        .route("/console/settle.js", asset("text/javascript", include_str!("assets/settle.js")))
        .route("/console/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route("/console/{*rest}", get(visited(missing)))
        .layer(map_response(guard))
}

async fn log_out(visit: Visit) -> Result<Response> {
    login::log_out(&visit.services, &visit.caller, &visit.credential).await
}

async fn missing(_: Visit) -> Result<Response> {
    Err(Error::new(ErrorReason::NotFound, "the console has no such page"))
}

async fn guard(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, a browser would hide the origin of the console's own forms.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
