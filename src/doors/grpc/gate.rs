//! The tower layer that every call passes. Before a request is read, it checks the caller and finds
//! room for the request's size. It also keeps the client's deadline, and counts and logs the call.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    StreamExt,
    future::{BoxFuture, FutureExt},
    stream,
};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::time::Instant;
use tonic::{Code, Status, body::Body};
use tower::Service;

use crate::{
    contract::{
        error::{Error, Result},
        reflection::is_rpc,
    },
    doors::ingress::{Peer, Trust, grpc_errors::status},
    service::Services,
};

const NEW_WORK: [&str; 4] = [
    "/baton.v1.HandoffService/SendHandoff",
    "/baton.v1.HandoffService/RedriveHandoff",
    "/lf.a2a.v1.A2AService/SendMessage",
    "/lf.a2a.v1.A2AService/SendStreamingMessage",
];

#[derive(Clone)]
pub struct Gate<S> {
    pub services: Arc<Services>,
    pub trust: Trust,
    pub inner: S,
}

impl<S> Service<Request<Body>> for Gate<S>
where
    S: Service<
            Request<Body>,
            Response = Response<Body>,
            Error: Send + 'static,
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
        if request.uri().path().starts_with("/grpc.health.v1.Health/") {
            return self.inner.call(request).boxed();
        }
        // The clone has not been polled, so it is the one that stays behind.
        let unpolled = self.clone();
        let gate = std::mem::replace(self, unpolled);
        let (uri, started) = (request.uri().clone(), Instant::now());
        let deadline = timeout(request.headers()).and_then(|timeout| started.checked_add(timeout));
        let services = gate.services.clone();
        Box::pin(async move {
            // tonic keeps the deadline too, a moment later, but reports it as CANCELLED.
            let passed = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, gate.pass(request)).await,
                None => Ok(gate.pass(request).await),
            };
            let response = match passed {
                Ok(Ok(response)) => response?,
                Ok(Err(error)) => status(error).into_http(),
                Err(_) => Status::deadline_exceeded("the call's deadline passed").into_http(),
            };
            let code = Status::from_header_map(response.headers())
                .map_or(Code::Ok, |failure| failure.code());
            let (method, elapsed) = (method_name(uri.path()), started.elapsed());
            services.metrics.call("grpc", method, format!("{code:?}"), elapsed);
            tracing::debug!(method = uri.path(), ?code, elapsed_ms = elapsed.as_millis(), "call");
            Ok(response)
        })
    }
}

impl<S: Service<Request<Body>, Response = Response<Body>>> Gate<S> {
    async fn pass(mut self, request: Request<Body>) -> Result<Result<Response<Body>, S::Error>> {
        let (mut head, body) = request.into_parts();
        let peer = head.extensions.remove::<Peer>().unwrap_or_default();
        let caller = self
            .services
            .identity
            .authenticate(self.trust.presented(&peer, &head.headers)?)
            .await?;
        tracing::debug!(method = head.uri.path(), caller.namespace, caller.name, "caller");
        head.extensions.insert(caller);
        let is_new_work = NEW_WORK.contains(&head.uri.path());
        // Reflection's requests come as a stream, which may wait for the response's head.
        let (bytes, body) = if !head.uri.path().starts_with("/grpc.") {
            measure(
                body,
                if is_new_work { 0 } else { 1024 },
                self.services.limits.max_envelope_bytes,
            )
            .await
        } else {
            (0, body)
        };
        let response = self
            .services
            .admission
            .admit(is_new_work, bytes, self.inner.call(Request::from_parts(head, body)))
            .await?;
        let failure =
            response.as_ref().ok().and_then(|response| Status::from_header_map(response.headers()));
        if failure.is_some_and(|failure| is_oversize(&failure)) {
            return Err(Error::limit(
                "",
                "max_message_bytes",
                self.services.limits.max_message_bytes,
            )
            .within("the request"));
        }
        Ok(response)
    }
}

/// The size of a request's message, from the five bytes that it starts with. A compressed one may
/// grow a thousandfold, and counts as that, up to `usual_maximum`, unless it is as `tiny` as a heartbeat.
async fn measure(mut body: Body, tiny: usize, usual_maximum: usize) -> (usize, Body) {
    let (mut frames, mut prefix) = (Vec::new(), Vec::new());
    while prefix.len() < 5
        && frames.len() < 16
        && let Some(frame) = body.frame().await
    {
        prefix.extend(
            frame.iter().filter_map(|frame| frame.data_ref()).flat_map(|data| data.iter().take(5)),
        );
        frames.push(frame);
    }
    let bytes = match prefix[..] {
        [is_compressed, a, b, c, d, ..] => {
            let bytes = u32::from_be_bytes([a, b, c, d]) as usize;
            if is_compressed == 0 || bytes <= tiny {
                bytes
            } else {
                bytes.saturating_mul(1000).min(usual_maximum).max(bytes)
            }
        }
        _ => usual_maximum,
    };
    (bytes, Body::new(StreamBody::new(stream::iter(frames).chain(BodyStream::new(body)))))
}

/// A caller can make a path up, and must not make a metric's label with it.
fn method_name(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((_, method)) if is_rpc(path) => method,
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

/// tonic's own refusal has no details, and for a compressed message a code that invites retries.
fn is_oversize(failure: &Status) -> bool {
    matches!(failure.code(), Code::OutOfRange | Code::ResourceExhausted)
        && failure.details().is_empty()
}
