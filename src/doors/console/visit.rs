//! Finds out who is looking, and checks that a form is theirs.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::{Request, State},
    http::{Method, header, request::Parts},
    response::Response,
};
use futures_util::future::{BoxFuture, FutureExt};

use super::{fields::Fields, login, page::Frame, replies};
use crate::{
    contract::error::{Error, Result},
    domain::auth::{Caller, secret_hash},
    doors::ingress::Door,
    service::Services,
};

pub struct Visit {
    pub services: Arc<Services>,
    pub caller: Arc<Caller>,
    /// The cookie, or a bearer token.
    pub credential: String,
    pub frame: Frame,
    /// The last part of the path.
    pub id: String,
    pub fields: Fields,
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
                Err(error) => return login::ask(&door, (head, body), error).await,
            };
            let frame = Frame {
                visitor: Some(caller.clone()),
                path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
                csrf: hex::encode(secret_hash(&format!("form {credential}"))),
                now_ms: door.services.clock.now_ms(),
            };
            let (owner, origin) = (caller.clone(), origin(&head));
            let answered = door.with_body(Some(&owner), (head, body), false, |head, body| {
                let (services, frame) = (door.services.clone(), frame.clone());
                let id = head.uri.path().rsplit('/').next().unwrap_or_default().to_owned();
                async move {
                    if head.method != Method::POST {
                        let fields = Fields::of(head.uri.query().unwrap_or_default().as_bytes());
                        return answer(Visit { services, caller, credential, frame, id, fields })
                            .await;
                    }
                    let (form, shown) = (Fields::of(&body), frame.clone());
                    let visit =
                        Visit { services, caller, credential, frame, id, fields: form.clone() };
                    let answered = async { answer(own_form(visit)?).await };
                    Ok(answered.await.unwrap_or_else(|error| replies::failure(shown, form, error)))
                }
            });
            answered.await.unwrap_or_else(|error| replies::failure(frame, origin, error))
        }
        .boxed()
    }
}

fn own_form(visit: Visit) -> Result<Visit> {
    match verify_slices_are_equal(visit.fields.get("csrf").as_bytes(), visit.frame.csrf.as_bytes())
    {
        Ok(()) => Ok(visit),
        Err(_) => Err(Error::denied(format!(
            "you are now logged in as {}, and this form is from another login: load its page again",
            visit.caller.name
        ))),
    }
}

/// The page that the person came from, as a form would name it.
fn origin(head: &Parts) -> Fields {
    let referer = head
        .headers
        .get(header::REFERER)
        .and_then(|it| it.to_str().ok()?.parse::<http::Uri>().ok());
    let path = referer.as_ref().and_then(|uri| uri.path_and_query()).map_or("", |it| it.as_str());
    Fields::of(Fields::default().with("from", path).trim_start_matches('?').as_bytes())
}
