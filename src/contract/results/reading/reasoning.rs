//! The marks that models put around their reasoning.

use super::channels;
use crate::contract::json::Parser;

const TAGS: [&str; 9] = [
    "think",
    "thinking",
    "thought",
    "thoughts",
    "reasoning",
    "reflection",
    "scratchpad",
    "analysis",
    "inner_monologue",
];

/// Marks that are no XML tags: the opening one, if it can be told from prose, and the closing one.
const PAIRS: [(&str, &str); 7] = [
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>", "<channel|>"),
    // A call to a tool is no more the answer than reasoning is.
    ("<|tool_call>", "<tool_call|>"),
    ("", "...done thinking."),
];

/// Tags that a sender may well ask for as part of a text.
const SECTION_TAGS: [&str; 4] = ["reasoning", "reflection", "analysis", "scratchpad"];
/// The name of every mark that is a harmony message's header.
const HARMONY: &str = "<|channel|>";

const MAX_DEPTH: usize = 200;

/// A tag with its attributes is no longer than this, which keeps the search for its end short.
const MAX_TAG_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Mark {
    pub opens: bool,
    pub start: usize,
    /// Where the text goes on.
    pub end: usize,
    name: &'static str,
}

/// Whether a mark can start with this byte.
pub fn may_start(byte: u8) -> bool {
    matches!(byte, b'<' | b'[' | b'.' | 0xe2 | b'a' | b'c')
}

pub fn mark_at(text: &str, offset: usize) -> Option<Mark> {
    let rest = text.get(offset..)?;
    if let Some(header) = channels::header_at(text, offset) {
        let end = offset + header.length;
        return Some(Mark { opens: header.is_private, start: offset, end, name: HARMONY });
    }
    for (open, close) in PAIRS {
        if let Some(mark) =
            [open, close].into_iter().find(|mark| !mark.is_empty() && rest.starts_with(mark))
        {
            return Some(Mark {
                opens: mark == open,
                start: offset,
                end: offset + mark.len(),
                name: open,
            });
        }
    }
    let inside = rest.strip_prefix('<')?;
    let (opens, inside) = inside.strip_prefix('/').map_or((true, inside), |inside| (false, inside));
    let letters = inside
        .bytes()
        .take(64)
        .take_while(|b| b.is_ascii_alphabetic() || b"_:".contains(b))
        .count();
    let name = tag_named(inside[..letters].rsplit(':').next()?)?;
    let length = rest.bytes().take(MAX_TAG_BYTES).position(|byte| byte == b'>')? + 1;
    let is_tag = inside[letters..].starts_with(['>', ' ']) && !rest[..length].ends_with("/>");
    let is_quoted = text[..offset].ends_with('`') && rest[length..].starts_with('`');
    (is_tag && !is_quoted).then_some(Mark { opens, start: offset, end: offset + length, name })
}

pub fn tag_named(word: &str) -> Option<&'static str> {
    TAGS.into_iter().find(|tag| tag.eq_ignore_ascii_case(word))
}

pub fn marks_from(text: &str, offset: usize) -> impl Iterator<Item = Mark> {
    (offset..text.len())
        .filter(|at| may_start(text.as_bytes()[*at]))
        .filter_map(|at| mark_at(text, at))
}

/// Where the block that `opener` opens has ended, if it does.
pub fn block_end(text: &str, opener: Mark) -> Option<usize> {
    // Only tags nest: a channel may be opened several times before the final one.
    let (mut depth, nests) = (1, tag_named(opener.name).is_some());
    let ends_it = |mark: &Mark| {
        depth += if mark.opens { i32::from(nests) } else { -1 };
        depth == 0
    };
    marks_from(text, opener.end)
        .filter(|mark| mark.name == opener.name)
        .find(ends_it)
        .map(|mark| mark.end)
}

/// Where the text goes on after the whole blocks that it starts with.
pub fn after_leading_blocks(text: &str) -> usize {
    let mut offset = 0;
    while let Some(end) = mark_at(text, text.len() - text[offset..].trim_start().len())
        .filter(|mark| mark.opens)
        .and_then(|opener| block_end(text, opener))
    {
        offset = end;
    }
    offset
}

/// What a model said after its reasoning. `None` if the text ends inside that.
///
/// Only marks that lead the text, or close what the prompt opened, count: one further on is quoted.
pub fn after_reasoning(text: &str) -> Option<&str> {
    let is_reasoning = |mark: &Mark| !SECTION_TAGS.contains(&mark.name);
    let (mut offset, mut is_first) = (0, true);
    loop {
        let start = text.len() - text[offset..].trim_start().len();
        let mut marks = marks_from(text, start).filter(is_reasoning);
        let ends_line = |mark: &Mark| {
            mark.name == HARMONY
                || text[mark.end..].starts_with(['\n', '\r'])
                || text[..mark.start].ends_with('\n')
        };
        offset = match marks.next() {
            Some(mark) if mark.opens && (mark.start == start || mark.name == HARMONY) => {
                block_end(text, mark)?
            }
            Some(mark)
                if !mark.opens && (mark.name == HARMONY || (is_first && ends_line(&mark))) =>
            {
                mark.end
            }
            _ if is_first && channels::has_unmarked_reasoning(text) => return None,
            _ if is_first => return Some(channels::without_end_token(text)),
            _ => return Some(channels::without_end_token(&text[start..])),
        };
        is_first = false;
    }
}

/// The same for a reply that is searched and not kept, where a section such as `<analysis>` goes too.
pub fn after_any_reasoning(text: &str) -> Option<&str> {
    let text = &text[after_leading_blocks(text)..];
    // Marks in the strings of a value are no marks.
    let is_value = || Parser::lenient(text, MAX_DEPTH).whole().is_ok();
    match after_reasoning(text) {
        said if said == Some(text) || !is_value() => said,
        _ => Some(text),
    }
}
