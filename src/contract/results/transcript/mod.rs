//! What agents' command-line programs print as JSON: an answer, inside a record of the run.

mod claude;
mod codex;
mod gemini;
#[cfg(test)]
mod tests;

use super::schema::Schema;
use crate::contract::{
    json::{Json, Parser},
    proto::v1::Usage,
};

/// Tools' inputs and outputs lie deep in a transcript, and are not held to the limit on results.
const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Source {
    /// `claude -p --output-format json`, or `stream-json`
    Claude,
    /// `codex exec --json`
    Codex,
    /// `gemini --output-format json`, or `stream-json`
    Gemini,
}

pub struct Transcript {
    /// The model's last words, or the program's error.
    pub answer: Result<String, String>,
    pub usage: Usage,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// Fails if the text does not hold the end of a run of this program.
    pub fn read(self, text: &str) -> Result<Transcript, String> {
        let (events, unread) = events(&super::reading::without_codes(text));
        // Where a message is lost, an earlier one would pass for the answer.
        let is_whole = |mark| !unread.contains(mark);
        let (transcript, flag) = match self {
            Self::Claude => (claude::read(&events), "--output-format json"),
            Self::Codex => (codex::read(&events).filter(|_| is_whole("agent_message")), "--json"),
            Self::Gemini => (
                gemini::read(&events).filter(|_| is_whole("\"assistant\"")),
                "--output-format json",
            ),
        };
        transcript.ok_or_else(|| {
            let name = self.name();
            format!("the output is not the whole of what {name} prints with {flag}")
        })
    }

    /// The program that a value is the record of, unless the schema asks for just such a record.
    pub fn of(value: &Json, schema: Option<&Schema>) -> Option<Self> {
        let of_event = |event: &Json| {
            let (source, mark) = None
                .or(claude::mark(event).map(|mark| (Self::Claude, mark)))
                .or(codex::mark(event).map(|mark| (Self::Codex, mark)))
                .or(gemini::mark(event).map(|mark| (Self::Gemini, mark)))?;
            (!schema.is_some_and(|schema| schema.top().names(mark))).then_some(source)
        };
        match value {
            Json::Array(events) => events
                .iter()
                .filter(|event| matches!(event, Json::Object(_)))
                .find_map(of_event)
                .filter(|_| !schema.is_some_and(|schema| schema.top().describes_items())),
            event => of_event(event),
        }
    }
}

/// The values that begin a line, and the rest of the text, which is mostly the program's notices.
fn events(text: &str) -> (Vec<Json>, String) {
    let (mut events, mut unread, mut offset) = (Vec::new(), String::new(), 0);
    while offset < text.len() {
        let (mut start, mut parser) = (offset, Parser::strict(text, MAX_DEPTH).at(offset));
        if let Some(Ok(value)) = text[offset..].starts_with(['{', '[']).then(|| parser.one()) {
            start = parser.offset;
            if let Json::Array(all) = value { events.extend(all) } else { events.push(value) }
        }
        // A value that is cut off may fail only at the first byte of the next line.
        let last = parser.offset.saturating_sub(1).max(offset);
        let rest = &text.as_bytes()[last..];
        offset = memchr::memchr(b'\n', rest).map_or(text.len(), |at| last + at + 1);
        unread += &text[start..offset];
    }
    (events, unread)
}

fn text_at<'a>(value: &'a Json, path: &str) -> Option<&'a str> {
    value.at(path)?.as_str()
}

/// The sum of the counts under these keys.
fn count(value: Option<&Json>, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| value?.get(key)?.as_u64()).fold(0, u64::saturating_add)
}

fn tokens(value: Option<&Json>, input: &[&str], output: &[&str]) -> Usage {
    Usage {
        input_tokens: count(value, input),
        output_tokens: count(value, output),
        ..Usage::default()
    }
}
