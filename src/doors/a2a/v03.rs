//! Serves JSON-RPC requests of A2A 0.3 through the binding for 1.0.

use axum::{
    body::{Body, Bytes},
    http::{HeaderValue, header, request::Parts},
    response::Response,
};
use futures_util::TryStreamExt;
use serde_json::Value;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::version;
use crate::contract::{
    error::{Error, Result},
    packet::a2a::v03::{METHODS, lower_result, raise_params},
};

/// Makes a request of 0.3 into one of 1.0, and gives its method. Any other is left as it is.
pub fn raise(head: &mut Parts, body: &mut Bytes) -> Option<&'static str> {
    if head.uri.path() != "/"
        || !version::is(&version::asked(&head.headers, head.uri.query()), "0.3")
    {
        return None;
    }
    let mut request: Value = serde_json::from_slice(body).ok()?;
    let (_, method) = METHODS.iter().find(|(old, _)| request["method"] == *old)?;
    let fields = request.as_object_mut()?;
    fields.insert("method".into(), (*method).into());
    raise_params(
        method,
        fields.entry("params").or_insert(Value::Object(Default::default())).as_object_mut()?,
    );
    head.headers.insert(version::HEADER, HeaderValue::from_static(a2a::VERSION));
    head.headers.remove(header::CONTENT_LENGTH);
    *body = request.to_string().into();
    Some(method)
}

pub async fn lower(method: &'static str, response: Response) -> Result<Response> {
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    if !head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
    {
        let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(Error::internal)?;
        // A client of 0.3 reads even the refusal of a stream as an event.
        if head.status.is_success() && ["SendStreamingMessage", "SubscribeToTask"].contains(&method)
        {
            head.headers
                .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            return Ok(Response::from_parts(
                head,
                [b"data: ", &bytes[..], b"\n\n"].concat().into(),
            ));
        }
        return Ok(Response::from_parts(
            head,
            lowered(method, &bytes).map_or(bytes.into(), Body::from),
        ));
    }
    let lines = FramedRead::new(
        StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)),
        LinesCodec::new(),
    );
    let lines = lines.map_ok(move |line| {
        let data = line.strip_prefix("data:").and_then(|data| lowered(method, data.as_bytes()));
        data.map_or(line, |data| format!("data: {data}")) + "\n"
    });
    Ok(Response::from_parts(head, Body::from_stream(lines)))
}

/// `None` for an error, which is the same in both versions.
fn lowered(method: &str, reply: &[u8]) -> Option<String> {
    let mut reply: Value = serde_json::from_slice(reply).ok()?;
    let result = reply.get_mut("result")?;
    *result = lower_result(method, result.take());
    Some(reply.to_string())
}
