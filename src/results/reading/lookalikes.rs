//! Tells an answer from what only looks like one: citations, placeholders, and pieces of a larger
//! value. Each test looks at no more than the stretch next to the value, so a scan stays linear.

use std::ops::Range;

use crate::json::{Json, Parser};

/// Words with which a writer takes back what came before.
const SECOND_THOUGHTS: [&str; 12] = [
    "actually",
    "correction",
    "corrected",
    "wait",
    "oops",
    "sorry",
    "instead",
    "rather",
    "revised",
    "mistake",
    "meant",
    "mean",
];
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
    let is_tagged = before.ends_with('>') && after.starts_with("</") && !before.ends_with("<sup>");
    let is_code = before.ends_with('`') && after.starts_with('`');
    !is_tagged && !is_code && (line_goes_on(before.chars().rev()) || line_goes_on(after.chars()))
}

fn line_goes_on(mut outwards: impl Iterator<Item = char>) -> bool {
    outwards.find(|c| c.is_alphanumeric() || "[]\n".contains(*c)).is_some_and(|c| c != '\n')
}

/// `rows["name"]` or `string[]`.
pub fn is_subscript(text: &str, span: &Range<usize>) -> bool {
    text[span.start..].starts_with('[')
        && text[..span.start].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
}

/// A value whose every leaf only says what is to stand there: `{"note": "..."}`.
pub fn is_placeholder(value: &Json) -> bool {
    fn holds_only_blanks(key: &str, value: &Json) -> bool {
        match value {
            Json::String(text) => is_blank(key, text),
            Json::Array(items) => {
                !items.is_empty() && items.iter().all(|item| holds_only_blanks(key, item))
            }
            Json::Object(members) => {
                !members.is_empty()
                    && members.iter().all(|(key, value)| holds_only_blanks(key, value))
            }
            _ => false,
        }
    }
    fn is_blank(key: &str, text: &str) -> bool {
        let label = text.strip_prefix('<').and_then(|text| text.strip_suffix('>'));
        matches!(text, "..." | "…")
            || label.is_some_and(|label| {
                label == key || label.starts_with("your ") || TYPE_NAMES.contains(&label)
            })
    }
    value.is_container() && holds_only_blanks("", value)
}

/// Whether what stopped the parser stands for a value: `...`, `<count>` or `string`.
pub fn starts_with_blank(rest: &str) -> bool {
    let letters = rest.bytes().take_while(u8::is_ascii_alphabetic).count();
    rest.starts_with(['<', '…'])
        || rest.starts_with("...")
        || TYPE_NAMES.contains(&&rest[..letters])
}

/// Whether the text next to a value shows it to be a piece of one that was opened wrongly or closed
/// too early. `is_within_bracket` says that some bracket before it is still open.
pub fn is_piece(text: &str, span: &Range<usize>, is_within_bracket: bool) -> bool {
    let (before, after) = (text[..span.start].trim_end(), text[span.end..].trim_start());
    let follows_key =
        before.strip_suffix(':').is_some_and(|key| key.trim_end().ends_with(['"', '\'', '”']));
    let goes_on = after.strip_prefix(',').map(str::trim_start).is_some_and(|next| {
        let mut parser = Parser::lenient(next, 0);
        !next.starts_with('/')
            && parser.one().is_ok()
            && next[parser.offset..].trim_start().starts_with([':', ',', ']'])
    });
    goes_on
        || (follows_key && (is_within_bracket || after.starts_with('}')))
        || (before.ends_with(',') && (is_within_bracket || after.starts_with(']')))
}
