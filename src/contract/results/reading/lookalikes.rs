//! Tells an answer from what only looks like one: citations, placeholders, and pieces of a larger
//! value. Each test looks at no more than the stretch next to the value, so a scan stays linear.

use std::ops::Range;

use crate::contract::json::{Json, Parser};

/// Words with which a writer takes back what came before.
const SECOND_THOUGHTS: [&str; 16] = [
    "actually",
    "correction",
    "corrected",
    "correct",
    "wait",
    "oops",
    "sorry",
    "instead",
    "rather",
    "revised",
    "mistake",
    "meant",
    "mean",
    "final",
    "updated",
    "fixed",
];
const ANSWER_TAGS: [&str; 6] =
    ["</answer", "</final", "</output", "</result", "</response", "</json"];
const TYPE_NAMES: [&str; 8] =
    ["string", "str", "integer", "int", "number", "float", "boolean", "bool"];

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

pub fn has_second_thoughts(prose: &str) -> bool {
    let last = &prose[prose.ceil_char_boundary(prose.len().saturating_sub(200))..];
    words(last).any(|word| SECOND_THOUGHTS.iter().any(|cue| cue.eq_ignore_ascii_case(word)))
}

/// `[3]` or `[1, 2]` on a line of prose, or the box of a checklist.
pub fn is_citation(text: &str, span: &Range<usize>) -> bool {
    let inside = text[span.clone()].strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let is_numbers = |inside: &str| {
        !inside.is_empty() && inside.bytes().all(|b| matches!(b, b'0'..=b'9' | b',' | b' '))
    };
    if !inside.is_some_and(is_numbers) {
        return false;
    }
    let (before, after) =
        (text[..span.start].trim_end_matches(' '), text[span.end..].trim_start_matches(' '));
    let is_tagged = before.ends_with('>') && ANSWER_TAGS.iter().any(|tag| after.starts_with(tag));
    let is_code = before.ends_with('`') && after.starts_with('`');
    !is_tagged && !is_code && (line_goes_on(before.chars().rev()) || line_goes_on(after.chars()))
}

fn line_goes_on(mut outwards: impl Iterator<Item = char>) -> bool {
    outwards.find(|c| c.is_alphanumeric() || "[]\n".contains(*c)).is_some_and(|c| c != '\n')
}

/// Whether what looks like a citation may be meant as a value after all: `it is [3]`, or `[1, 2]`.
pub fn may_be_meant(text: &str, span: &Range<usize>) -> bool {
    let before = text[..span.start].trim_end();
    text[span.clone()].contains(',')
        || [":", " is", " be"].iter().any(|lead| before.ends_with(lead))
}

/// A bracket that is spoken of: `"["`.
pub fn is_mentioned(text: &str, offset: usize) -> bool {
    let is_quoted_by = |quote| {
        text[..offset].ends_with(quote)
            && text[offset + 1..]
                .strip_prefix(quote)
                .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    };
    ['"', '\'', '`'].into_iter().any(is_quoted_by)
}

/// `rows["name"]` or `string[]`.
pub fn is_subscript(text: &str, span: &Range<usize>) -> bool {
    text[span.start..].starts_with('[')
        && text[..span.start].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == ')')
}

/// A value that only says what is to stand there: `{"note": "...", "count": 0}`.
pub fn is_placeholder(value: &Json) -> bool {
    /// `None` if anything in it is real.
    fn blanks(key: &str, value: &Json) -> Option<usize> {
        match value {
            Json::String(text) if is_blank(key, text) => Some(1),
            Json::String(text) => text.is_empty().then_some(0),
            Json::Number(text) => matches!(text.as_str(), "0" | "0.0").then_some(0),
            Json::Null | Json::Bool(_) => Some(0),
            Json::Array(items) => items.iter().map(|item| blanks(key, item)).sum(),
            Json::Object(members) => members.iter().map(|(key, value)| blanks(key, value)).sum(),
        }
    }
    fn is_blank(key: &str, text: &str) -> bool {
        let between = |open, close| {
            text.strip_prefix(open)?
                .strip_suffix(close)
                .filter(|label: &&str| label.chars().all(|c| c.is_alphabetic() || " _".contains(c)))
        };
        // One word in angle brackets may well be an HTML tag.
        let is_label =
            |label: &str| label == key || label.contains([' ', '_']) || TYPE_NAMES.contains(&label);
        matches!(text, "..." | "…")
            || between("<", ">").is_some_and(is_label)
            || between("{{", "}}").is_some_and(|label| !label.is_empty())
    }
    value.is_container() && blanks("", value) > Some(0)
}

/// Whether what stopped the parser stands for a value: `...`, `<count>` or `string`.
pub fn starts_with_blank(rest: &str) -> bool {
    let letters = rest.bytes().take_while(u8::is_ascii_alphabetic).count();
    rest.starts_with(['<', '…'])
        || rest.starts_with("...")
        || TYPE_NAMES.contains(&&rest[..letters])
}

/// Whether the text next to a value shows it to be a piece of one that was opened wrongly or closed
/// too early. `open_bracket` is the closer that a stray bracket before it still waits for.
pub fn is_piece(text: &str, span: &Range<usize>, open_bracket: Option<u8>) -> bool {
    let (before, after) = (text[..span.start].trim_end(), text[span.end..].trim_start());
    // No key is this long, and the bound keeps the scan linear.
    let near = &before[before.ceil_char_boundary(before.len().saturating_sub(128))..];
    let key = near.strip_suffix(':').and_then(|key| key.trim_end().strip_suffix(['"', '\'', '”']));
    let before_key =
        key.and_then(|key| key.rsplit_once(['"', '\'', '“'])).map(|(before, _)| before.trim_end());
    let is_member =
        before_key.is_some_and(|before| before.ends_with(',') || after.starts_with('}'));
    let goes_on = |next: &str, ends: &[char]| {
        let mut parser = Parser::lenient(next, 0);
        !next.starts_with('/')
            && parser.one().is_ok()
            && next[parser.offset..].trim_start().starts_with(ends)
    };
    is_member
        || after.strip_prefix(',').is_some_and(|next| goes_on(next.trim_start(), &[':', ',', ']']))
        || (after.starts_with('"') && goes_on(after, &[':']))
        || (before.ends_with(':')
            && (open_bracket == Some(b'}') || (key.is_some() && open_bracket.is_some())))
        || (before.ends_with(',') && (open_bracket.is_some() || after.starts_with(']')))
}
