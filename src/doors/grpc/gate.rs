//! The tower layer that every call passes. Before a request is read, it checks the caller and it counts
//! the request's memory as that arrives. It also keeps the client's deadline, and counts and logs the call.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{TryFutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response};
use tokio::time::Instant;
use tonic::{Code, Status, body::Body};
use tower::Service;

use super::message::Message;
use crate::{
    contract::{
        error::{Error, Result},
        reflection::request_of,
    },
    doors::ingress::{
        Door, Peer,
        grpc_errors::status,
        peer_of,
        replies::{Keeping, Meter},
        requests,
    },
    service::{SMALL_BYTES, Services, noting_effect},
};

const HEALTH: &str = "/grpc.health.v1.Health/";
const UPLOAD: &str = "/baton.v1.FileService/UploadFile";
const NEW_WORK: [&str; 4] = [
    "/baton.v1.HandoffService/SendHandoff",
    "/baton.v1.HandoffService/RedriveHandoff",
    "/lf.a2a.v1.A2AService/SendMessage",
    "/lf.a2a.v1.A2AService/SendStreamingMessage",
];

#[derive(Clone)]
pub struct Gate<S> {
    pub door: Door,
    pub inner: S,
}

impl<S> Service<Request<Body>> for Gate<S>
where
    S: Service<
            Request<Body>,
            Response = Response<Body>,
            Error: std::fmt::Display + Send + 'static,
            Future: Send + 'static,
        > + Clone
        + Send
        + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        // Clients offer gzip unasked, and it costs more than it saves on most replies. So a reply
        // is compressed only if its request was.
        if request.headers().get("grpc-encoding").is_none_or(|encoding| encoding == "identity") {
            request.headers_mut().remove("grpc-accept-encoding");
        }
        // The clone has not been polled, so it is the one that stays behind.
        let unpolled = self.clone();
        let gate = std::mem::replace(self, unpolled);
        let (uri, started) = (request.uri().clone(), Instant::now());
        let deadline = timeout(request.headers()).and_then(|timeout| started.checked_add(timeout));
        let services = gate.door.services.clone();
        let call = request.extensions().get::<Peer>().map(|peer| peer.activity.begin_call());
        Box::pin(async move {
            // tonic keeps the deadline too, a moment later, but reports it as CANCELLED.
            let passed = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, gate.pass(request)).await,
                None => Ok(gate.pass(request).await),
            };
            let response = match passed {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => status(error).into_http(),
                Err(_) => Status::deadline_exceeded("the call's deadline passed").into_http(),
            };
            let code = response
                .headers()
                .get("grpc-status")
                .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
            let (method, elapsed) = (method_name(uri.path()), started.elapsed());
            if !uri.path().starts_with(HEALTH) {
                services.metrics.call("grpc", method, format!("{code:?}"), elapsed);
            }
            tracing::debug!(method = uri.path(), ?code, elapsed_ms = elapsed.as_millis(), "call");
            Ok(response.map(|body| Body::new(Keeping(body, call))))
        })
    }
}

impl<S> Gate<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error: std::fmt::Display, Future: Send>
        + Send
        + 'static,
{
    async fn pass(self, request: Request<Body>) -> Result<Response<Body>> {
        let (Self { door, mut inner }, (mut head, body)) = (self, request.into_parts());
        let (peer, path) = (peer_of(&head)?.clone(), head.uri.path());
        // A probe has no credential.
        let caller = if path.starts_with(HEALTH) { None } else { Some(door.caller(&head).await?) };
        let (owner, Services { admission, limits, .. }) =
            (door.owner(&peer, caller.as_deref())?, &*door.services);
        let is_reflection = path.starts_with("/grpc.reflection.");
        let is_upload = path == UPLOAD;
        let is_stream = is_reflection || path.strip_prefix(HEALTH) == Some("Watch");
        let wait = is_stream.then(|| admission.waits.take(owner.clone(), 1)).transpose()?;
        let mut intake = admission.intake(owner.clone(), NEW_WORK.contains(&path))?;
        if let Some(caller) = caller {
            tracing::debug!(method = path, caller.namespace, caller.name, "caller");
            head.extensions.insert(caller);
            // tonic hands no URI on, and A2A's cards and links need the server's name.
            if let Some(authority) = head.uri.authority().filter(|_| path.starts_with("/lf.a2a.")) {
                head.extensions.insert(authority.clone());
            }
        }
        let mut call =
            move |head, body| inner.call(Request::from_parts(head, body)).map_err(Error::internal);
        // These requests come as streams. Reflection's may wait for the response's head, and an
        // upload has room of its own.
        let (response, has_taken_effect) = if is_reflection || is_upload {
            (call(head, body).await?, false)
        } else {
            let mut message = Message::read(body, &head, &mut intake, limits).await?;
            let (is_small, limits) =
                (message.unpack(SMALL_BYTES, &mut intake, limits)?, limits.clone());
            let answering = async move {
                if !is_small {
                    message.unpack(usize::MAX, &mut intake, &limits)?;
                }
                let (response, has_taken_effect) =
                    noting_effect(intake.run(call(head, message.into_body()))).await;
                Ok((response?, has_taken_effect))
            };
            if is_small { answering.await } else { requests::apart(answering).await }?
        };
        let meter = Meter {
            permit: admission.held_bytes.permit(owner),
            activity: peer.activity,
            has_taken_effect,
            as_trailers: Some(as_trailers),
        };
        Ok(meter.wrap(response)?.map(|body| Body::new(Keeping(body, wait))))
    }
}

fn as_trailers(error: Error) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    _ = status(error).add_header(&mut trailers);
    trailers
}

/// A caller can make a path up, and must not make a metric's label with it.
fn method_name(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((_, method)) if request_of(path).is_some() => method,
        Some(("/lf.a2a.v1.A2AService", _)) => "a2a",
        _ => "other",
    }
}

fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let units = [
        ("H", 3_600_000_000_000),
        ("M", 60_000_000_000),
        ("S", 1_000_000_000),
        ("m", 1_000_000),
        ("u", 1_000),
        ("n", 1),
    ];
    Duration::from_nanos(units.into_iter().find(|(name, _)| *name == unit)?.1)
        .checked_mul(count.parse().ok()?)
}
