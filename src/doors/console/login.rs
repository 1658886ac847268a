//! Who a browser is: by a bearer token, or by the cookie that a login gave it.

use std::sync::Arc;

use askama::Template;
use axum::{
    body::Body,
    extract::{Request, State},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};

use super::{
    fields::Fields,
    page::{Frame, render},
    replies,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::ErrorReason,
    },
    domain::auth::{Caller, Presented},
    doors::ingress::{Door, http_errors},
    service::Services,
};

const COOKIE: &str = "baton_console=";
const ATTRIBUTES: &str = "Path=/console; HttpOnly; SameSite=Strict";

#[derive(Template, Default)]
#[template(path = "login.html")]
struct LoginPage {
    frame: Frame,
    problem: String,
    /// The page that was asked for.
    next: String,
    namespace: String,
    /// What was typed into a form that came too late.
    note: String,
    is_done: bool,
}

/// The caller and its credential. A certificate alone is none here, since a browser shows it to
/// this server on behalf of any site.
pub async fn caller(door: &Door, head: &Parts) -> Result<(Arc<Caller>, String)> {
    let presented = door.presented(head)?;
    if let Some(bearer) = presented.bearer {
        return Ok((door.services.identity.authenticate(presented).await?, bearer.to_owned()));
    }
    let headers =
        head.headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
    let cookie = headers
        .flat_map(|cookies| cookies.split(';'))
        .find_map(|cookie| cookie.trim().strip_prefix(COOKIE));
    let cookie = cookie.ok_or_else(|| Error::unauthenticated(""))?;
    Ok((door.services.logins.resume_login(cookie).await?, cookie.to_owned()))
}

/// The login form, in place of the page that was asked for. It shows what a form would have lost.
pub async fn ask(door: &Door, (head, body): (Parts, Body), error: Error) -> Response {
    if head.method != Method::POST {
        let next = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        return refuse(LoginPage { next, ..LoginPage::default() }, error);
    }
    let asking = door.with_body(None, (head, body), false, |_, body| async move {
        let form = Fields::of(&body);
        let page =
            LoginPage { next: form.page("from").into(), note: form.note(), ..LoginPage::default() };
        Ok(refuse(page, error))
    });
    asking.await.unwrap_or_else(failure)
}

fn refuse(page: LoginPage, error: Error) -> Response {
    if error.reason() == ErrorReason::Internal || error.retry_after().is_some() {
        return failure(error);
    }
    let page = respond(&LoginPage { problem: error.to_string(), ..page });
    http_errors::with_advice((StatusCode::UNAUTHORIZED, page).into_response(), &error)
}

fn respond(page: &LoginPage) -> Response {
    render(page).unwrap_or_else(failure)
}

fn failure(error: Error) -> Response {
    replies::failure(Frame::default(), Fields::default(), error)
}

pub async fn show(State(door): State<Door>, head: Parts) -> Response {
    let fields = Fields::of(head.uri.query().unwrap_or_default().as_bytes());
    if fields.get("link").is_empty() || head.method != Method::GET {
        return respond(&LoginPage::default());
    }
    let logging_in = async {
        door.presented(&head)?;
        door.services.logins.log_in_by_link(fields.get("link")).await
    };
    match logging_in.await {
        // After a redirect, a browser that came from another site would withhold a strict cookie.
        Ok(pass) => (
            cookie(&door, &head, &pass),
            respond(&LoginPage { is_done: true, ..LoginPage::default() }),
        )
            .into_response(),
        Err(error) => refuse(LoginPage::default(), error),
    }
}

pub async fn by_token(State(door): State<Door>, request: Request) -> Response {
    let entrance = door.clone();
    let answered = entrance.with_body(None, request.into_parts(), false, |head, body| async move {
        let fields = Fields::of(&body);
        let next = fields.page("next");
        let logging_in = async {
            let namespace = Some(fields.get("namespace")).filter(|name| !name.is_empty());
            let presented = Presented {
                bearer: Some(fields.get("token")),
                namespace,
                ..door.presented(&head)?
            };
            door.services.logins.log_in(&*door.services.identity.authenticate(presented).await?)
        };
        Ok(match logging_in.await {
            Ok(pass) => (cookie(&door, &head, &pass), Redirect::to(next)).into_response(),
            Err(error) => {
                let (next, namespace) = (next.into(), fields.get("namespace").into());
                refuse(LoginPage { next, namespace, ..LoginPage::default() }, error)
            }
        })
    });
    answered.await.unwrap_or_else(failure)
}

fn cookie(door: &Door, head: &Parts, pass: &str) -> [(header::HeaderName, String); 1] {
    let secure = if door.site.url_for(head).starts_with("https:") { "; Secure" } else { "" };
    [(header::SET_COOKIE, format!("{COOKIE}{pass}; {ATTRIBUTES}{secure}"))]
}

pub async fn log_out(services: &Services, caller: &Caller, credential: &str) -> Result<Response> {
    services.logins.log_out(caller, credential).await?;
    let cleared = [(header::SET_COOKIE, format!("{COOKIE}; {ATTRIBUTES}; Max-Age=0"))];
    Ok((cleared, Redirect::to("/console/login")).into_response())
}
