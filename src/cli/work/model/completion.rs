//! A model's reply, gathered from the chunks of a stream.

use serde_json::Value;

use super::faults::Fault;
use crate::contract::{proto::v1::Usage, text::clip};

/// What servers call the end that the model itself chose.
const WHOLE: [&str; 6] = ["stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"];

#[derive(Default)]
pub struct Completion {
    pub text: String,
    pub usage: Usage,
    pub finish_reason: Option<String>,
    refusal: String,
}

impl Completion {
    /// Takes a chunk, or a whole reply from an endpoint that does not stream. Gives the new text.
    /// Reasoning comes in fields of its own, which are never read.
    pub fn add(&mut self, chunk: &Value) -> &str {
        let (choice, known) = (&chunk["choices"][0], self.text.len());
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        let parts = message["content"].as_array().into_iter().flatten();
        let texts = parts.filter(|part| part["type"] == "text").map(|part| &part["text"]);
        self.text.extend(texts.chain([&message["content"]]).filter_map(Value::as_str));
        self.refusal =
            clip(&[&self.refusal, message["refusal"].as_str().unwrap_or_default()].concat(), 2000);
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(clip(reason, 40).to_lowercase());
        }
        if message["tool_calls"].get(0).is_some() {
            self.refusal = "it called a tool, and was given none".into();
        }
        let count = |key: &str, before| chunk["usage"][key].as_u64().unwrap_or(before);
        self.usage.input_tokens = count("prompt_tokens", self.usage.input_tokens);
        self.usage.output_tokens = count("completion_tokens", self.usage.output_tokens);
        &self.text[known..]
    }

    /// The text, if the model ended it as its answer.
    pub fn answer(self) -> Result<String, Fault> {
        Err(match self.finish_reason.as_deref().unwrap_or("stop") {
            _ if !self.refusal.is_empty() => Fault::task(
                "model_refused",
                format!("the model gave no answer: {}", self.refusal),
                Some(false),
            ),
            "content_filter" => Fault::task(
                "content_filter",
                "the endpoint's filter stopped the reply",
                Some(false),
            ),
            "length" => {
                Fault::task("truncated", "the reply was cut off at the limit on its length", None)
            }
            reason if !WHOLE.contains(&reason) => {
                Fault::of_endpoint(format!("the reply was stopped, for the reason {reason:?}"))
            }
            _ if self.text.trim().is_empty() => {
                Fault::task("no_answer", "the reply holds no answer", None)
            }
            _ => return Ok(self.text),
        })
    }
}
