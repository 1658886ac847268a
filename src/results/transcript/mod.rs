//! What agents' command-line programs print as JSON: an answer, inside a record of the run.

mod claude;
mod codex;
mod gemini;
#[cfg(test)]
mod tests;

use super::schema::Schema;
use crate::{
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
        let events = events(&super::reading::without_codes(text));
        let (transcript, flag) = match self {
            Self::Claude => (claude::read(&events), "--output-format json"),
            Self::Codex => (codex::read(&events), "--json"),
            Self::Gemini => (gemini::read(&events), "--output-format json"),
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
                .find_map(of_event)
                .filter(|_| !schema.is_some_and(|schema| schema.top().describes_items())),
            event => of_event(event),
        }
    }
}

/// The values that begin a line. Other lines are the program's notices.
fn events(text: &str) -> Vec<Json> {
    let (mut events, mut offset) = (Vec::new(), 0);
    while offset < text.len() {
        if text[offset..].starts_with(['{', '[']) {
            let mut parser = Parser::strict(text, MAX_DEPTH).at(offset);
            match parser.one() {
                Ok(Json::Array(all)) => events.extend(all),
                Ok(event) => events.push(event),
                Err(_) => {}
            }
            // A notice such as `[WARN]` fails at once, but may do so on the next line's first byte.
            offset = parser.offset.saturating_sub(1).max(offset);
        }
        let rest = text.as_bytes().get(offset..).unwrap_or_default();
        offset += memchr::memchr(b'\n', rest).unwrap_or(rest.len()) + 1;
    }
    events
}

fn text_at<'a>(value: &'a Json, path: &str) -> Option<&'a str> {
    value.at(path)?.as_str()
}

/// The sum of the counts under these keys.
fn count(value: Option<&Json>, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| value?.get(key)?.as_u64()).fold(0, u64::saturating_add)
}

fn tokens(value: Option<&Json>, input: &[&str], output: &[&str]) -> Usage {
    Usage { input_tokens: count(value, input), output_tokens: count(value, output), tool_calls: 0 }
}
