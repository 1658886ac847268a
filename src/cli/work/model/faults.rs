//! Tells whose fault an endpoint's error is. Servers agree on little but the status, so their words
//! count too.

use std::time::Duration;

use serde_json::Value;

use crate::contract::{proto::v1::TaskFailure, text::clip};

const TOO_LONG: [&str; 7] = [
    "context_length",
    "context length",
    "context size",
    "context_size",
    "context window",
    "too long",
    "request too large",
];
/// With these, it may be the worker's own limit on a reply that leaves no room.
const ABOUT_REPLY: [&str; 2] = ["max_tokens", "completion"];
const FILTERED: [&str; 3] = ["content_filter", "content_policy", "invalid_prompt"];
const ABOUT_SCHEMA: [&str; 4] = ["schema", "grammar", "format", "sampler"];

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// The same request can succeed later, after this long if the endpoint says so.
    Busy(Option<Duration>, String),
    /// The endpoint cannot be reached from here.
    Unreachable(String),
    /// No request can succeed: the key, the URL, the model's name or an option is wrong.
    Setup(String),
    /// The request was turned down, perhaps for its schema, and the endpoint does not show for what.
    Rejected(String),
    /// The endpoint broke over the schema, or so its words suggest.
    Schema(String),
    /// This attempt has failed, and the next task may well succeed.
    Task(TaskFailure),
}

impl Fault {
    pub fn task(code: &str, message: impl Into<String>, retryable: Option<bool>) -> Self {
        Self::Task(TaskFailure { code: code.to_owned(), message: message.into(), retryable })
    }

    pub fn of_endpoint(message: impl Into<String>) -> Self {
        Self::task("model_error", message, None)
    }

    /// For a request that was rejected, where another with the same settings was taken.
    pub fn of_task(cause: String) -> Self {
        let is_too_long = TOO_LONG.iter().any(|words| cause.to_lowercase().contains(words));
        Self::task(if is_too_long { "context_too_long" } else { "model_error" }, cause, Some(false))
    }

    /// `body` has no secret in it.
    pub fn of_status(status: u16, body: &str, pause: Option<Duration>) -> Self {
        let (lower, said) = (body.to_lowercase(), message_in(body));
        let mentions = |words: &[&str]| words.iter().any(|word| lower.contains(word));
        let said = format!(
            "the endpoint answered {status}{}{said}",
            if said.is_empty() { "" } else { ": " }
        );
        match status {
            401 => {
                Self::Setup(format!("{said} (check {}, or --model-key-file)", super::KEY_VARIABLE))
            }
            300..400 | 404 | 405 => Self::Setup(format!("{said} (check --model-url and --model)")),
            402 | 407 => Self::Setup(said),
            429 if mentions(&["insufficient_quota"]) => Self::Setup(said),
            429 if mentions(&["request too large"]) => {
                Self::task("context_too_long", said, Some(false))
            }
            429 | 503 | 529 => Self::Busy(pause, said),
            400..500 if mentions(&ABOUT_REPLY) || mentions(&["schema", "grammar"]) => {
                Self::Rejected(said)
            }
            413 => Self::task("context_too_long", said, Some(false)),
            400..=500 if mentions(&TOO_LONG) => Self::task("context_too_long", said, Some(false)),
            400..500 if mentions(&FILTERED) => Self::task("content_filter", said, Some(false)),
            500 if mentions(&["model"]) && mentions(&["not found", "does not exist"]) => {
                Self::Rejected(said)
            }
            408 | 409 => Self::of_endpoint(said),
            400..500 => Self::Rejected(said),
            500 | 501 if mentions(&ABOUT_SCHEMA) => Self::Schema(said),
            _ => Self::of_endpoint(said),
        }
    }
}

/// The status that an error stands for which came with a 200.
pub fn status_in(error: &Value, otherwise: u16) -> u16 {
    let stated = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    let kind = format!("{} {}", error["type"], error["code"]);
    stated.filter(|code| (400..600).contains(code)).unwrap_or(match () {
        () if kind.contains("rate_limit") || kind.contains("insufficient_quota") => 429,
        () if kind.contains("overloaded") => 503,
        () if kind.contains("invalid_request") => 400,
        () => otherwise,
    })
}

fn message_in(body: &str) -> String {
    let parsed = serde_json::from_str::<Value>(body).unwrap_or_default();
    let places = ["/error/message", "/error", "/message", "/detail", "/0/error/message"];
    let message = places.into_iter().find_map(|place| parsed.pointer(place)?.as_str());
    clip(&message.unwrap_or(body).split_whitespace().collect::<Vec<_>>().join(" "), 400)
}

#[cfg(test)]
#[test]
fn each_servers_errors_are_laid_at_the_right_door() {
    let verdict = |status, body| match Fault::of_status(status, body, None) {
        Fault::Task(failure) => failure.code,
        other => format!("{other:?}").split('(').next().unwrap().to_lowercase(),
    };
    for (status, body, expected) in [
        (401, r#"{"error": "Unauthorized"}"#, "setup"),
        (404, "404 page not found", "setup"),
        (308, "", "setup"),
        (429, r#"{"error": {"type": "insufficient_quota"}}"#, "setup"),
        (429, r#"{"error": {"code": "rate_limit_exceeded"}}"#, "busy"),
        (429, r#"{"error": {"message": "Request too large for m"}}"#, "context_too_long"),
        (503, r#"{"error": {"message": "Loading model"}}"#, "busy"),
        (400, r#"{"error": {"type": "exceed_context_size_error"}}"#, "context_too_long"),
        (400, r#"{"error": {"code": "invalid_prompt"}}"#, "content_filter"),
        (400, r#"{"error": {"message": "model 'x' not found"}}"#, "rejected"),
        (500, r#"{"error": {"message": "invalid JSON schema in format"}}"#, "schema"),
        (500, r#"{"error": {"message": "out of memory"}}"#, "model_error"),
        (400, "'max_tokens' is too large. This model's maximum context length is 4096", "rejected"),
        (400, "Invalid schema for response_format: string too long", "rejected"),
        (429, "The queue is too long", "busy"),
        (500, "model 'x' not found", "rejected"),
        (504, "<html>Gateway Timeout</html>", "model_error"),
    ] {
        assert_eq!(verdict(status, body), expected, "{status} {body}");
    }
}
