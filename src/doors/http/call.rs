//! What every route shares: who calls, room for the request, and its parts as plain values.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::watchers;
use axum::http::request::Parts;
use axum::{
    extract::{Request, State},
    http::HeaderMap,
    response::Response,
};
use futures_util::future::{BoxFuture, FutureExt};

use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
        packet,
        period::Period,
        text::{clip, decode},
    },
    domain::auth::Caller,
    doors::ingress::{Door, http_errors},
    service::Services,
};

pub struct Call {
    pub services: Arc<Services>,
    pub caller: Arc<Caller>,
    /// The handoff in the path, if there is one.
    pub id: String,
    pub path: String,
    pub body: String,
    query: String,
    pub headers: HeaderMap,
}

/// Makes a route's handler out of a function of the call.
pub fn through<Answer>(
    answer: fn(Call) -> Answer,
) -> impl Fn(State<Door>, Request) -> BoxFuture<'static, Response> + Clone
where
    Answer: Future<Output = Result<Response>> + Send + 'static,
{
    move |State(door), request| {
        let id = request
            .uri()
            .path()
            .strip_prefix("/v1/handoff/")
            .and_then(|rest| rest.split('/').next())
            .unwrap_or_default()
            .to_owned();
        async move {
            door.pass(request, id.clone(), answer).await.unwrap_or_else(|error| {
                http_errors::response(error.renaming_fields(as_written), &id, None)
            })
        }
        .boxed()
    }
}

impl Door {
    async fn pass<Answer: Future<Output = Result<Response>> + Send + 'static>(
        self,
        request: Request,
        id: String,
        answer: fn(Call) -> Answer,
    ) -> Result<Response> {
        let (head, body) = request.into_parts();
        let services = self.services.clone();
        let caller = match watchers::token_in(&head) {
            Some(token) => services.logins.watcher(&token).await?,
            None => self.caller(&head).await?,
        };
        if caller
            .watching
            .as_ref()
            .is_some_and(|it| !id.is_empty() && !it.handoff_id.eq_ignore_ascii_case(&id))
        {
            return Err(Error::denied("the watch token is for another handoff"));
        }
        let is_new_work = head.uri.path() == "/v1/handoff";
        self.with_body(
            Some(&caller.clone()),
            (head, body),
            is_new_work,
            move |head, body| async move {
                let body = decode(&body)
                    .ok_or_else(|| Error::invalid("", "the body is not UTF-8 text"))?;
                answer(Call { id, ..Call::new(services, caller, head, body) }).await
            },
        )
        .await
    }
}

impl Call {
    pub fn new(services: Arc<Services>, caller: Arc<Caller>, head: Parts, body: String) -> Self {
        let (path, query) =
            (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
        Self { services, caller, id: String::new(), path, body, query, headers: head.headers }
    }

    /// Each parameter's value, in the order of `names`. Any other parameter is refused.
    pub fn parameters<const N: usize>(&self, names: [&str; N]) -> Result<[Option<String>; N]> {
        let mut given = HashMap::new();
        for (name, value) in url::form_urlencoded::parse(self.query.as_bytes()) {
            if !names.contains(&name.as_ref()) {
                let known = if N == 0 { "none".to_owned() } else { names.join(", ") };
                return Err(Error::invalid(
                    &clip(&name, 64),
                    format!("unknown parameter; this route takes {known}"),
                ));
            }
            if given.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(&name, "is given twice"));
            }
        }
        Ok(names.map(|name| given.remove(name).map(Into::into)))
    }

    /// Empty if it is not given.
    pub fn header(&self, name: &str) -> Result<String> {
        let text = self.headers.get(name).map_or(Ok(""), |value| value.to_str());
        text.map(|text| text.trim().to_owned()).map_err(|_| Error::invalid(name, "is not ASCII"))
    }

    /// Its draft standard quotes it, and most clients do not.
    pub fn idempotency_key(&self) -> Result<String> {
        Ok(self.header("Idempotency-Key")?.trim_matches('"').to_owned())
    }

    /// The lease token for a route that names a handoff, which must be the one that it is on.
    /// Empty where it is the bearer token.
    pub fn lease_token(&self) -> Result<String> {
        let token = self.header("Baton-Lease")?;
        if token.is_empty() && self.caller.lease().is_none() {
            return Err(Error::invalid(
                "Baton-Lease",
                "is required, unless the lease token is the bearer token",
            ));
        }
        if !self
            .services
            .identity
            .handoff_under(&self.caller, &token)?
            .eq_ignore_ascii_case(&self.id)
        {
            return Err(Error::denied("the lease is on another handoff"));
        }
        Ok(token)
    }

    /// Takes the body, and makes something of it.
    pub fn read<T>(&mut self, read: impl FnOnce(String) -> Result<T>) -> Result<T> {
        read(std::mem::take(&mut self.body))
    }

    /// The body as a request of the contract, without the keys that the path and the headers give.
    pub fn request<M: prost::Name + Default>(&mut self, prepare: fn(&mut Json)) -> Result<M> {
        self.parameters([])?;
        let body = std::mem::take(&mut self.body);
        let mut value = packet::parse(if body.trim().is_empty() { "{}" } else { &body })?;
        if let Some(key) = ["handoff_id", "lease_token", "request_id"]
            .into_iter()
            .find(|key| value.get(key).is_some())
        {
            return Err(Error::invalid("", format!("{key} belongs in the path or in a header")));
        }
        prepare(&mut value);
        packet::read_message(&value, "")
    }
}

/// Fields of the contract that this door takes from elsewhere.
fn as_written(field: &str) -> Option<String> {
    let name = match field {
        "request_id" => "Idempotency-Key",
        "lease_token" => "Baton-Lease",
        "after_sequence" | "after_cursor" => "Last-Event-ID",
        "acknowledgment.reject.message" => "message",
        _ => return None,
    };
    Some(name.into())
}

/// `30s`, or a number of seconds.
pub fn period(name: &str, text: Option<String>) -> Result<Option<prost_types::Duration>> {
    let read = |text: String| {
        let seconds =
            text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let period = seconds.map_or_else(|| text.parse(), |seconds| Ok(Period(seconds)));
        let period = period.map_err(|cause| Error::invalid(name, cause))?;
        period.0.try_into().map_err(|_| Error::invalid(name, "is too long"))
    };
    text.map(read).transpose()
}
