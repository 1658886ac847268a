//! Claude Code's output: one message of the type `result`, alone or after others.

use super::{Transcript, text_at, tokens};
use crate::contract::{json::Json, proto::v1::Usage};

pub fn mark(event: &Json) -> Option<&'static str> {
    match text_at(event, "type")? {
        "result" => ["is_error", "num_turns", "session_id"]
            .into_iter()
            .find(|key| event.get(key).is_some() && event.get("subtype").is_some()),
        "system" | "assistant" if event.get("uuid").is_some() => {
            event.get("session_id").map(|_| "session_id")
        }
        _ => None,
    }
}

pub fn read(events: &[Json]) -> Option<Transcript> {
    let is_result = |event: &&Json| text_at(event, "type") == Some("result");
    let result = events.iter().rfind(is_result)?;
    let (subtype, said) =
        (text_at(result, "subtype").unwrap_or("success"), text_at(result, "result"));
    let structured = result.get("structured_output").filter(|output| **output != Json::Null);
    let answer = if subtype != "success" || result.get("is_error") == Some(&Json::Bool(true)) {
        let errors =
            result.get("errors").into_iter().flat_map(Json::children).filter_map(Json::as_str);
        let kind = Some(subtype).filter(|kind| *kind != "success");
        Err(kind.into_iter().chain(said).chain(errors).collect::<Vec<_>>().join(": "))
    } else if let Some(reason @ ("max_tokens" | "refusal" | "model_context_window_exceeded")) =
        text_at(result, "stop_reason")
    {
        Err(format!("the model stopped early: {reason}"))
    } else {
        Ok(structured.map(Json::to_string).or(said.map(str::to_owned))?)
    };
    Some(Transcript { answer, usage: usage(result) })
}

/// Cached input is counted apart. `modelUsage` has the calls of subagents too, which `usage` lacks.
fn usage(result: &Json) -> Usage {
    let by_model = result.get("modelUsage").into_iter().flat_map(Json::children).map(|model| {
        let input = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
        tokens(Some(model), &input, &["outputTokens"])
    });
    by_model.reduce(Usage::plus).unwrap_or_else(|| {
        let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        tokens(result.get("usage"), &input, &["output_tokens"])
    })
}
