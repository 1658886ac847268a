//! Codex's output: one event a line.

use super::{Transcript, text_at, tokens};
use crate::contract::{json::Json, proto::v1::Usage};

pub fn mark(event: &Json) -> Option<&'static str> {
    let key = match text_at(event, "type")? {
        "thread.started" => "thread_id",
        "item.started" | "item.completed" => "item",
        "turn.completed" => "usage",
        "turn.failed" => "error",
        _ => return None,
    };
    event.get(key).map(|_| key)
}

pub fn read(events: &[Json]) -> Option<Transcript> {
    let (mut said, mut answer, mut usage) = (None, None, Usage::default());
    for event in events {
        let error = |path| Some(Err(text_at(event, path).unwrap_or("the turn failed").to_owned()));
        match text_at(event, "type").unwrap_or_default() {
            "turn.started" => (said, answer) = (None, None),
            "item.completed" if text_at(event, "item.type") == Some("agent_message") => {
                said = text_at(event, "item.text");
            }
            "turn.completed" => {
                usage =
                    usage.plus(tokens(event.get("usage"), &["input_tokens"], &["output_tokens"]));
                answer =
                    Some(said.map(str::to_owned).ok_or("the turn ended with no message".into()));
            }
            "turn.failed" => answer = error("error.message"),
            // A notice of a retry looks the same, and is followed by the turn's real end.
            "error" if answer.is_none() || matches!(answer, Some(Err(_))) => {
                answer = error("message")
            }
            _ => {}
        }
    }
    Some(Transcript { answer: answer?, usage })
}
