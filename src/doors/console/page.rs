//! What every page shares: who is looking, the frame around it, and how it fails.

use std::sync::Arc;

use askama::Template;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{Html, IntoResponse, Response},
};
use futures_util::future::{BoxFuture, FutureExt};
use prost_types::Timestamp;

use super::login;
use crate::{
    contract::{
        error::{Error, Result},
        json::Parser,
        proto::{
            time::{self, timestamp_ms},
            v1::{ErrorReason, Handoff, HandoffState, ResultPacket, Right, result_packet::Output},
            wording::period,
        },
        text::clip,
    },
    domain::auth::{Caller, secret_hash},
    doors::ingress::{Door, http_errors},
    service::Services,
};

/// Longer text is cut, so that a page stays quick to draw.
pub const MAX_SHOWN_BYTES: usize = 64 << 10;

pub struct Visit {
    pub services: Arc<Services>,
    pub caller: Arc<Caller>,
    /// The cookie, or a bearer token.
    pub credential: String,
    pub frame: Frame,
    /// The last part of the path.
    pub id: String,
    /// The query, or the form that was posted.
    pub fields: Fields,
}

pub struct Fields(Vec<(String, String)>);

#[derive(Clone, Default)]
pub struct Frame {
    /// Empty until someone has logged in.
    pub name: String,
    pub namespace: String,
    pub path: String,
    /// Follows from the credential, which another site cannot read.
    pub csrf: String,
    pub now_ms: i64,
    pub may_approve: bool,
    pub is_administrator: bool,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    frame: Frame,
    heading: &'static str,
    message: String,
}

/// Makes a route's handler out of a function of the visit.
pub fn visited<Answer>(
    answer: fn(Visit) -> Answer,
) -> impl Fn(State<Door>, Request) -> BoxFuture<'static, Response> + Clone
where
    Answer: Future<Output = Result<Response>> + Send + 'static,
{
    move |State(door), request| {
        async move {
            let (head, body) = request.into_parts();
            let (caller, credential) = match login::caller(&door, &head).await {
                Ok(known) => known,
                Err(error) => return login::ask(&head, error),
            };
            let frame = Frame {
                name: caller.name.clone(),
                namespace: caller.namespace.clone(),
                path: head.uri.path().to_owned(),
                csrf: hex::encode(secret_hash(&format!("form {credential}"))),
                now_ms: door.services.clock.now_ms(),
                may_approve: caller.has(Right::Approve),
                is_administrator: caller.is_administrator(),
            };
            let owner = caller.clone();
            let answered = door.with_body(Some(&owner), (head, body), false, |head, body| {
                let (services, frame) = (door.services.clone(), frame.clone());
                async move {
                    let is_post = head.method == Method::POST;
                    let fields = Fields::of(if is_post {
                        &body
                    } else {
                        head.uri.query().unwrap_or_default().as_bytes()
                    });
                    if is_post
                        && verify_slices_are_equal(
                            fields.get("csrf").as_bytes(),
                            frame.csrf.as_bytes(),
                        )
                        .is_err()
                    {
                        return Err(Error::denied(
                            "this form is not from your current login: load its page again",
                        ));
                    }
                    let id = frame.path.rsplit('/').next().unwrap_or_default().to_owned();
                    answer(Visit { services, caller, credential, frame, id, fields }).await
                }
            });
            answered.await.unwrap_or_else(|error| failure(frame, error))
        }
        .boxed()
    }
}

pub fn render(page: &impl Template) -> Result<Response> {
    page.render().map(|html| Html(html).into_response()).map_err(Error::internal)
}

pub fn failure(frame: Frame, error: Error) -> Response {
    let error = error.for_caller();
    let heading = match error.reason() {
        ErrorReason::NotFound => "Not found",
        ErrorReason::PermissionDenied => "Not allowed",
        ErrorReason::InvalidRequest => "That cannot be read",
        _ => "That did not work",
    };
    let page = render(&ErrorPage { frame, heading, message: error.to_string() });
    (http_errors::status_of(&error), page.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR))
        .into_response()
}

impl Fields {
    pub fn of(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value.trim())
    }

    /// Zero if it is not given.
    pub fn number(&self, name: &str) -> Result<u32> {
        match self.get(name) {
            "" => Ok(0),
            text => text.parse().map_err(|_| Error::invalid(name, "must be a whole number")),
        }
    }

    /// A misspelt filter must not pass for one that found everything.
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::invalid(
                &clip(name, 64),
                match known {
                    [] => "is unknown; this page takes no filter".to_owned(),
                    _ => format!("is unknown; this page takes: {}", known.join(", ")),
                },
            )),
            None => Ok(()),
        }
    }

    /// The same query, at another page. Empty if there is none.
    pub fn at_page(&self, token: &str) -> String {
        if token.is_empty() {
            return String::new();
        }
        let kept = self.0.iter().filter(|(name, value)| name != "page" && !value.is_empty());
        url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 1)
            .extend_pairs(kept)
            .append_pair("page", token)
            .finish()
    }
}

impl Frame {
    /// Whether the page belongs under an entry of the menu.
    pub fn is_under(&self, path: &str) -> bool {
        self.path == path || (path == "/console" && self.path.starts_with("/console/handoffs/"))
    }

    pub fn ago(&self, time: &Option<Timestamp>) -> String {
        match time.map(|time| self.now_ms - timestamp_ms(time)) {
            None => String::new(),
            Some(..1_000) => "just now".into(),
            Some(ms @ ..60_000) => format!("{} s ago", ms / 1_000),
            Some(ms @ ..3_600_000) => format!("{} min ago", ms / 60_000),
            Some(ms) => format!("{} ago", period(ms)),
        }
    }

    /// From its send to its end, or until now.
    pub fn took(&self, handoff: &Handoff) -> String {
        period(
            handoff.end_time.map_or(self.now_ms, timestamp_ms)
                - handoff.create_time.map_or(0, timestamp_ms),
        )
    }
}

pub fn exactly(time: &Option<Timestamp>) -> String {
    time.map(time::format).unwrap_or_default()
}

/// To the second, such as `2030-01-31 09:30:00 UTC`.
pub fn clock(time: &Option<Timestamp>) -> String {
    exactly(&time.map(|time| Timestamp { nanos: 0, ..time })).replace('T', " ").replace('Z', " UTC")
}

/// A count, with commas between its thousands.
pub fn grouped(count: impl ToString) -> String {
    let mut text = count.to_string();
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

pub fn title(handoff: &Handoff) -> &str {
    match handoff.title.as_str() {
        _ if handoff.is_erased => "(erased)",
        _ if handoff.is_review => "Review of the draft",
        "" => "(no goal)",
        title => title,
    }
}

/// The class that gives a state its colour.
pub fn tone(state: HandoffState) -> &'static str {
    use HandoffState::*;
    match state {
        Completed => "good",
        Failed => "bad",
        NeedsInput | Partial => "warn",
        Working | Offered | InReview => "busy",
        Queued | Waiting | Canceled | Unspecified => "idle",
    }
}

pub fn shown(text: &str) -> String {
    clip(text, MAX_SHOWN_BYTES)
}

/// Indented, with its numbers and key order as they were written.
pub fn pretty(json: &str) -> String {
    match Some(json)
        .filter(|json| json.len() <= MAX_SHOWN_BYTES)
        .map(|json| Parser::strict(json, 100).whole())
    {
        Some(Ok(value)) => shown(&format!("{value:#}")),
        _ => shown(json),
    }
}

pub fn output(result: &ResultPacket) -> String {
    match &result.output {
        Some(Output::OutputJson(json)) => pretty(json),
        Some(Output::OutputText(text)) => shown(text),
        None => String::new(),
    }
}
