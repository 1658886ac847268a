//! The tower layer that every call passes: authentication before the body is read, the limit on
//! a message's size, and a line in the log.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt, ready};
use http::{HeaderMap, Request, Response};
use tonic::{Code, Status, body::Body};
use tower::Service;

use super::status::status;
use crate::{
    auth::Presented,
    broker::Broker,
    error::Error,
    proto::{ACT_AS_HEADER, NAMESPACE_HEADER},
};

#[derive(Clone)]
pub struct Gate<S> {
    pub broker: Arc<Broker>,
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
        if request.uri().path().starts_with("/grpc.health.v1.Health/") {
            return self.inner.call(request).boxed();
        }
        // The clone has not been polled, so it is the one that stays behind.
        let unpolled = self.inner.clone();
        let (mut inner, broker) =
            (std::mem::replace(&mut self.inner, unpolled), self.broker.clone());
        Box::pin(async move {
            let (uri, started, max_bytes) =
                (request.uri().clone(), Instant::now(), broker.limits.max_message_bytes);
            let headers = request.headers();
            let caller = match ready(presented(headers))
                .and_then(|presented| broker.authenticate(presented))
                .await
            {
                Ok(caller) => caller,
                Err(error) => {
                    tracing::debug!(method = uri.path(), %error, "refused");
                    return Ok(status(error).into_http());
                }
            };
            request.extensions_mut().insert(caller.clone());
            let response = inner.call(request).await?;
            let failure = Status::from_header_map(response.headers());
            let code = failure.as_ref().map_or(Code::Ok, Status::code);
            let elapsed_ms = started.elapsed().as_millis();
            tracing::debug!(
                method = uri.path(),
                caller.namespace,
                caller.name,
                ?code,
                elapsed_ms,
                "call"
            );
            if failure.is_some_and(|failure| is_oversize(&failure)) {
                return Ok(status(
                    Error::limit("", "max_message_bytes", max_bytes).within("the request"),
                )
                .into_http());
            }
            Ok(response)
        })
    }
}

/// tonic's own refusal has no details, and for a compressed message a code that invites retries.
fn is_oversize(failure: &Status) -> bool {
    matches!(failure.code(), Code::OutOfRange | Code::ResourceExhausted)
        && failure.details().is_empty()
}

fn presented(headers: &HeaderMap) -> Result<Presented<'_>, Error> {
    let text = |name: &str| {
        let value = headers.get(name).map(|value| value.to_str()).transpose();
        value.map_err(|_| Error::unauthenticated(format!("the header {name} is not ASCII")))
    };
    let credentials = text("authorization")?.and_then(|value| value.split_once(' '));
    Ok(Presented {
        bearer: credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim()),
        namespace: text(NAMESPACE_HEADER)?,
        act_as: text(ACT_AS_HEADER)?,
    })
}
