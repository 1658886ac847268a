//! What every door on the HTTP port does first: it finds the caller, and room for the request.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::ConnectInfo,
    http::{HeaderMap, request::Parts},
};

use super::{Peer, Site, Trust};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::SendHandoffRequest,
    },
    domain::auth::{Caller, Presented},
    service::Services,
};

/// A body that comes more slowly than this would keep others out of its room.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Door {
    pub services: Arc<Services>,
    pub trust: Trust,
    pub site: Arc<Site>,
}

impl Door {
    pub async fn caller(&self, head: &Parts) -> Result<Arc<Caller>> {
        self.services.identity.authenticate(self.presented(head)?).await
    }

    pub fn presented<'a>(&'a self, head: &'a Parts) -> Result<Presented<'a>> {
        let ConnectInfo::<Peer>(peer) =
            head.extensions.get().ok_or_else(|| Error::internal("a request has no peer"))?;
        self.trust.presented(peer, &head.headers)
    }

    /// Reads a body and answers it, if it is within the limits and there is room for it.
    pub async fn with_body<T, Answer: Future<Output = Result<T>>>(
        &self,
        head: Parts,
        body: Body,
        is_new_work: bool,
        answer: impl FnOnce(Parts, Bytes) -> Answer,
    ) -> Result<T> {
        let maximum = self.services.limits.max_message_bytes;
        let too_large = || Error::limit("", "max_message_bytes", maximum).within("the request");
        let bytes = body
            .size_hint()
            .exact()
            .map_or(maximum, |bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if bytes > maximum {
            return Err(too_large());
        }
        if head.headers.get("content-encoding").is_some_and(|encoding| encoding != "identity") {
            return Err(Error::invalid("Content-Encoding", "a compressed body is not taken"));
        }
        let answering = async {
            let read = tokio::time::timeout(READ_TIMEOUT, to_bytes(body, maximum))
                .await
                .map_err(|_| Error::invalid("", "the body came too slowly"))?;
            answer(head, read.map_err(|_| too_large())?).await
        };
        self.services.admission.admit(is_new_work, bytes, answering).await?
    }
}

/// The W3C trace context in a request's headers, unless the packet has one.
pub fn add_trace(send: &mut SendHandoffRequest, headers: &HeaderMap) {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    send.inherit_trace(text("traceparent"), text("tracestate"));
}
