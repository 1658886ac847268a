//! Reads what other servers answer, within a bound. No error quotes a URL, which may hold a secret.

use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, future::ready};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::Response;

/// The most bytes in a body, and in a stream between two of its events.
pub const MAX_BYTES: usize = 16 << 20;

/// What lies at the bottom of an error, such as a refused connection.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

pub async fn body(mut response: Response) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        bytes.extend(chunk);
        if bytes.len() > MAX_BYTES {
            return Err("the answer is over 16 MiB".into());
        }
    }
    Ok(bytes)
}

pub fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get("content-type");
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// The data of each server-sent event that has any.
pub fn events(response: Response) -> impl Stream<Item = Result<String, String>> {
    let mut line_bytes = 0;
    let bounded = response.bytes_stream().map_err(broken).map(move |chunk| {
        let chunk = chunk.map_err(std::io::Error::other)?;
        line_bytes = memchr::memrchr(b'\n', &chunk)
            .map_or(line_bytes + chunk.len(), |end| chunk.len() - end);
        match line_bytes > MAX_BYTES {
            true => Err(std::io::Error::other("an event is over 16 MiB")),
            false => Ok(chunk),
        }
    });
    sse_stream::SseStream::from_bytes_stream(bounded)
        .map_err(|error| error.to_string())
        .try_filter_map(|event| ready(Ok(event.data.filter(|data| !data.is_empty()))))
}

fn broken(error: reqwest::Error) -> String {
    format!("the answer broke off: {}", cause(error))
}

/// How long the server has asked to be left alone.
pub fn pause(response: &Response) -> Option<Duration> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let exact = header("retry-after-ms").and_then(|ms| seconds(ms.parse::<f64>().ok()? / 1000.0));
    exact.or_else(|| retry_after(header("retry-after")?, Timestamp::now()))
}

fn seconds(count: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(count).ok()
}

/// `Retry-After` is a number of seconds, or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let until =
        || DateTimeParser::new().parse_timestamp(text).ok()?.duration_since(now).try_into().ok();
    text.parse().ok().and_then(seconds).or_else(until)
}

#[cfg(test)]
#[test]
fn a_pause_is_read_as_seconds_or_as_a_date() {
    let now = "2030-01-31T09:30:00Z".parse().unwrap();
    let pauses = ["120", "0.5", "Thu, 31 Jan 2030 09:31:00 GMT", "soon"]
        .map(|text| retry_after(text, now).map(|pause| pause.as_millis()));
    assert_eq!(pauses, [Some(120_000), Some(500), Some(60_000), None]);
}
