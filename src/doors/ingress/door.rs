//! What every door does first: it finds the caller, and room for the request.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, request::Parts},
    response::Response,
};
use futures_util::FutureExt;

use super::{Peer, Site, Trust, replies::Meter, requests};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::SendHandoffRequest,
    },
    domain::auth::{Caller, Presented},
    service::{Owner, SMALL_BYTES, Services, noting_effect},
};

/// What a value of JSON takes once it is parsed.
const JSON_VALUE_BYTES: usize = 64;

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
        self.trust.presented(peer_of(head)?, &head.headers)
    }

    /// Whose share a call counts against. It fails if that caller has its share of connections.
    pub fn owner(&self, peer: &Peer, caller: Option<&Caller>) -> Result<Owner> {
        let Some(owner) = caller.map(Owner::of) else { return Ok(peer.as_stranger()) };
        peer.activity
            .claim(|| self.services.admission.connections.take(owner.clone(), 1))
            .map(|()| owner)
    }

    /// Reads a body and answers it, if it is within the limits and the caller has room for it.
    pub async fn with_body<Answer: Future<Output = Result<Response>> + Send + 'static>(
        &self,
        caller: Option<&Caller>,
        (head, body): (Parts, Body),
        is_new_work: bool,
        answer: impl FnOnce(Parts, Bytes) -> Answer,
    ) -> Result<Response> {
        let (Services { limits, admission, .. }, peer) = (&*self.services, peer_of(&head)?);
        let (owner, activity) = (self.owner(peer, caller)?, peer.activity.clone());
        if head.headers.get("content-encoding").is_some_and(|encoding| encoding != "identity") {
            return Err(Error::invalid("Content-Encoding", "a compressed body is not taken"));
        }
        let mut intake = admission.intake(owner.clone(), is_new_work)?;
        let body = requests::read(body, (0, |_| 0), &mut intake, limits).await?;
        let values = requests::json_values(&body);
        // A value takes two bytes at least, so no more than this can be within the limits on content.
        if values
            > (limits.max_envelope_bytes.max(limits.max_result_bytes) + limits.max_checkpoint_bytes)
                / 2
        {
            return Err(Error::limit("", "max_envelope_bytes", limits.max_envelope_bytes)
                .within("the request has too many values"));
        }
        let weight = body.len() + values * JSON_VALUE_BYTES;
        intake.count(weight)?;
        let answering = noting_effect(intake.run(answer(head, body.into())));
        let answering =
            answering.map(|(response, has_taken_effect)| Ok((response?, has_taken_effect)));
        let (response, has_taken_effect) =
            if weight > SMALL_BYTES { requests::apart(answering).await } else { answering.await }?;
        let meter = Meter {
            permit: admission.held_bytes.permit(owner),
            activity,
            has_taken_effect,
            as_trailers: None,
        };
        Ok(meter.wrap(response)?.map(Body::new))
    }
}

pub fn peer_of(head: &Parts) -> Result<&Peer> {
    head.extensions.get().ok_or_else(|| Error::internal("a request has no peer"))
}

/// The W3C trace context in a request's headers, unless the packet has one.
pub fn add_trace(send: &mut SendHandoffRequest, headers: &HeaderMap) {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    send.inherit_trace(text("traceparent"), text("tracestate"));
}
