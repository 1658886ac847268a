//! Gemini CLI's output: one object, or one event a line.

use super::{Transcript, text_at, tokens};
use crate::contract::{json::Json, proto::v1::Usage};

const KEYS: [&str; 5] = ["session_id", "response", "stats", "error", "warnings"];

pub fn mark(event: &Json) -> Option<&'static str> {
    let has = |path| event.at(path).is_some();
    match text_at(event, "type") {
        Some("init") if has("session_id") && has("model") => Some("session_id"),
        Some("result") if has("status") && has("timestamp") && has("stats") => Some("stats"),
        _ if !event.keys().all(|key| KEYS.contains(&key)) => None,
        _ if has("stats.models") || has("stats.tools") => Some("stats"),
        _ => (has("session_id") && has("error.type")).then_some("session_id"),
    }
}

pub fn read(events: &[Json]) -> Option<Transcript> {
    let is_whole = |event: &&Json| {
        event.get("type").is_none() && (event.get("response").or(event.get("error"))).is_some()
    };
    let Some(run) = events.iter().rfind(is_whole) else { return read_stream(events) };
    let answer = match run.get("error").filter(|error| **error != Json::Null) {
        Some(error) => Err(text_at(error, "message").unwrap_or("the run failed").to_owned()),
        None => Ok(text_at(run, "response")?.to_owned()),
    };
    let models = run.at("stats.models").into_iter().flat_map(Json::children);
    let usage =
        models.map(|model| tokens(model.get("tokens"), &["prompt"], &["candidates", "thoughts"]));
    Some(Transcript { answer, usage: usage.fold(Usage::default(), Usage::plus) })
}

fn read_stream(events: &[Json]) -> Option<Transcript> {
    let (mut said, mut error) = (String::new(), None);
    for event in events {
        match text_at(event, "type").unwrap_or_default() {
            "message" if text_at(event, "role") == Some("assistant") => {
                said += text_at(event, "content").unwrap_or_default();
            }
            // What was said before a tool ran is no part of the answer.
            "tool_use" => said.clear(),
            "error" => error = text_at(event, "message"),
            "result" => {
                let error = text_at(event, "error.message").or(error).unwrap_or("the run failed");
                let is_done = text_at(event, "status")? == "success";
                return Some(Transcript {
                    answer: if is_done { Ok(said) } else { Err(error.to_owned()) },
                    usage: tokens(event.get("stats"), &["input_tokens"], &["output_tokens"]),
                });
            }
            _ => {}
        }
    }
    None
}
