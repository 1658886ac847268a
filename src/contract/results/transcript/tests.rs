use serde_json::{Value, json};

use super::{Source::*, *};
use crate::testing::Reader;

fn lines(events: Value) -> String {
    events.as_array().unwrap().iter().map(|event| format!("{event}\n")).collect()
}

fn claude_result(more: Value) -> Value {
    let mut result =
        json!({ "type": "result", "subtype": "success", "is_error": false, "result": "done" });
    result.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    result
}

fn said(text: &str) -> Value {
    json!({ "type": "item.completed", "item": { "type": "agent_message", "text": text } })
}

type Run = (Source, String, Result<&'static str, &'static str>, (u64, u64));

/// Each is a program, its output, the answer or the error in it, and the tokens in and out.
fn runs() -> Vec<Run> {
    let usage = json!({ "input_tokens": 3, "cache_read_input_tokens": 100, "output_tokens": 7 });
    let by_model = json!({ "a": { "inputTokens": 5, "cacheCreationInputTokens": 1, "outputTokens": 2 }, "b": { "outputTokens": 1 } });
    let completed = json!({ "type": "turn.completed", "usage": { "input_tokens": 30, "cached_input_tokens": 20, "output_tokens": 4 } });
    let stats = json!({ "models": { "m": { "tokens": { "prompt": 9, "cached": 4, "candidates": 2, "thoughts": 3 } } } });
    let piece =
        |role: &str, text: &str| json!({ "type": "message", "role": role, "content": text });
    let ended = |status: &str| json!({ "type": "result", "timestamp": "", "status": status, "stats": { "input_tokens": 8, "output_tokens": 1 } });
    vec![
        (Claude, claude_result(json!({ "usage": usage })).to_string(), Ok("done"), (103, 7)),
        (Claude, json!([{ "type": "system" }, claude_result(json!({ "usage": usage, "modelUsage": by_model }))]).to_string(), Ok("done"), (6, 3)),
        (Claude, lines(json!([claude_result(json!({ "structured_output": { "n": 1 } })), { "type": "system" }])), Ok(r#"{"n":1}"#), (0, 0)),
        (Claude, claude_result(json!({ "is_error": true, "result": "Overloaded" })).to_string(), Err("Overloaded"), (0, 0)),
        (Claude, claude_result(json!({ "subtype": "error_max_turns", "result": null, "errors": ["9 turns"], "usage": usage })).to_string(), Err("error_max_turns: 9 turns"), (103, 7)),
        (Claude, claude_result(json!({ "stop_reason": "max_tokens" })).to_string(), Err("the model stopped early: max_tokens"), (0, 0)),
        (Codex, lines(json!([said("I will look"), { "type": "error", "message": "Reconnecting" }, said("done"), { "type": "item.completed", "item": { "type": "reasoning", "text": "hm" } }, completed])), Ok("done"), (30, 4)),
        (Codex, lines(json!([said("half"), { "type": "turn.failed", "error": { "message": "quota" } }])), Err("quota"), (0, 0)),
        (Gemini, format!("Loaded credentials.\n[WARN] slow\n{:#}\n", json!({ "response": "done", "stats": stats })), Ok("done"), (9, 5)),
        (Gemini, json!({ "response": "do", "stats": stats, "error": { "type": "INVALID_STREAM", "message": "cut" } }).to_string(), Err("cut"), (9, 5)),
        (Gemini, lines(json!([piece("user", "Go"), piece("assistant", "First"), { "type": "tool_use" }, piece("assistant", "do"), piece("assistant", "ne"), ended("success")])), Ok("done"), (8, 1)),
        (Gemini, lines(json!([{ "type": "error", "message": "loop" }, ended("error")])), Err("loop"), (8, 1)),
    ]
}

#[test]
fn a_run_gives_its_answer_or_its_error_with_its_usage() {
    for (source, text, answer, usage) in runs() {
        let run = source.read(&text).unwrap();
        assert_eq!(run.answer.as_deref().map_err(String::as_str), answer, "{text}");
        assert_eq!((run.usage.input_tokens, run.usage.output_tokens), usage, "{text}");
    }
}

#[test]
fn a_run_that_was_cut_off_gives_no_answer() {
    for (source, text) in [
        (Claude, r#"{"type": "result", "result": "do"#.to_owned()),
        (Codex, lines(json!([said("I will look")]))),
        (
            Codex,
            format!(
                "{}\nwarning: {}\n{}",
                said("draft"),
                said("done"),
                json!({ "type": "turn.completed" })
            ),
        ),
        (Gemini, "Just text".to_owned()),
    ] {
        assert!(source.read(&text).err().unwrap().contains(source.name()), "{text}");
    }
}

#[test]
fn a_transcript_is_never_itself_the_answer() {
    for schema in ["", r#"{"properties": {"response": {}, "result": {}, "type": {}}}"#] {
        for (_, text, ..) in runs() {
            assert_eq!(
                Reader::new(schema).unwrap().read(&text).err(),
                Some("schema".into()),
                "{text}"
            );
        }
    }
}

#[test]
fn a_schema_can_ask_for_a_transcript() {
    let (reader, text) = (
        Reader::new(r#"{"required": ["is_error"]}"#).unwrap(),
        claude_result(json!({})).to_string(),
    );
    assert_eq!(reader.read(&text).unwrap().to_string(), text);
}
