//! The routes that answer with server-sent events.

use std::{convert::Infallible, future::ready};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{Stream, StreamExt};

use super::call::Call;
use crate::contract::{
    error::{Error, Result},
    packet,
    proto::v1::{StreamProgressRequest, StreamTreeRequest},
};

pub async fn events(call: Call) -> Result<Response> {
    call.parameters([])?;
    let after_sequence = match call.header("Last-Event-ID")?.as_str() {
        "" => 0,
        last => {
            last.parse().map_err(|_| Error::invalid("Last-Event-ID", "must be an event's id"))?
        }
    };
    let is_final = call.handoff(None).await?.is_final;
    let request =
        StreamProgressRequest { handoff_id: call.id, after_sequence, ..Default::default() };
    let responses = call.services.queries.stream_progress(&call.caller, request).await?;
    let frames = responses.map(|response| match response?.event {
        Some(event) => Ok(Event::default()
            .id(event.sequence.to_string())
            .data(packet::write_message(&event)?.to_string())),
        None => Ok(Event::default().comment("")),
    });
    Ok(send(frames, is_final).await)
}

pub async fn tree(call: Call) -> Result<Response> {
    let [after, _] = call.parameters(["after", "token"])?;
    // A browser that connects again has the first URL, and says in the header how far it has come.
    let after_cursor = Some(call.header("Last-Event-ID")?)
        .filter(|last| !last.is_empty())
        .or(after)
        .unwrap_or_default();
    let is_final = call.handoff(None).await?.is_final;
    let request = StreamTreeRequest { handoff_id: call.id, after_cursor, ..Default::default() };
    let frames = call.services.queries.stream_tree(&call.caller, request).await?.map(|response| {
        let response = response?;
        let Some(event) = &response.event else { return Ok(Event::default().comment("")) };
        let mut data = packet::write_message(event)?;
        if !response.parent_id.is_empty() {
            *data.entry("parent_id") = response.parent_id.as_str().into();
        }
        Ok(Event::default().id(response.cursor).data(data.to_string()))
    });
    Ok(send(frames, is_final).await)
}

async fn send(
    frames: impl Stream<Item = Result<Event>> + Send + 'static,
    is_final: bool,
) -> Response {
    let mut frames = Box::pin(frames.peekable());
    // This is what tells a browser not to connect again.
    if is_final && frames.as_mut().peek().await.is_none() {
        return StatusCode::NO_CONTENT.into_response();
    }
    // A stream that fails just ends. The client comes back with its last id, and hears the cause then.
    let frames = frames
        .take_while(|frame| ready(frame.is_ok()))
        .map(|frame| Ok::<_, Infallible>(frame.unwrap_or_default()));
    ([("x-accel-buffering", "no")], Sse::new(frames)).into_response()
}
