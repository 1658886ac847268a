//! The channels of gpt-oss's harmony format and of Gemma. A server that does not know a format may
//! strip its special tokens, which leaves only the words that stood between them.

use std::ops::Range;

/// A message's header is no longer than this, which keeps the search for its end short.
const MAX_HEADER_BYTES: usize = 160;
const END_TOKENS: [&str; 7] =
    ["<|return|>", "<|end|>", "<turn|>", "<end_of_turn>", "<eos>", "<|im_end|>", "<|eot_id|>"];

/// The header of a harmony message.
pub struct Header {
    /// It is reasoning, or a call to a tool.
    pub is_private: bool,
    pub length: usize,
}

pub fn header_at(text: &str, offset: usize) -> Option<Header> {
    let rest = text.get(offset..)?;
    if !["<|", "assistant", "analysis", "commentary"].iter().any(|start| rest.starts_with(start)) {
        return None;
    }
    let near = &rest[..rest.floor_char_boundary(MAX_HEADER_BYTES)];
    let after_start = near.strip_prefix("<|start|>");
    if after_start.is_some() || near.starts_with("<|channel|>") {
        let length = near.find("<|message|>").map(|at| at + "<|message|>".len());
        let header = &near[..length.unwrap_or(near.len())];
        let (role, channel) = header.split_once("<|channel|>")?;
        let name =
            ["analysis", "commentary", "final"].into_iter().find(|it| channel.starts_with(it))?;
        return Some(Header {
            is_private: name == "analysis" || (name == "commentary" && is_call(header)),
            length: length.unwrap_or(role.len() + "<|channel|>".len() + name.len()),
        });
    }
    // The first message's role is in the prompt, so there the channel's name stands alone.
    let words =
        near.strip_prefix("assistant").or(text[..offset].trim_end().is_empty().then_some(near))?;
    let (has_role, header) = (words.len() < near.len(), |is_private, after: &str| {
        Some(Header { is_private, length: near.len() - after.len() })
    });
    if let Some(after) = words.strip_prefix("analysis") {
        let is_prose =
            !has_role && !after.starts_with(|c: char| c.is_alphanumeric() || "{[\"'*#".contains(c));
        return header(true, after).filter(|_| !is_prose);
    }
    let after = words.strip_prefix("commentary").or(words.strip_prefix("final"));
    match after.unwrap_or(words) {
        after if after.starts_with(" to=") && is_call(after) => header(true, after),
        _ if has_role => header(false, after?),
        _ => None,
    }
}

fn is_call(header: &str) -> bool {
    let readers = ["assistant", "user", "final"];
    header.split_once("to=").is_some_and(|(_, to)| !readers.iter().any(|it| to.starts_with(it)))
}

pub fn without_end_token(text: &str) -> &str {
    END_TOKENS.into_iter().find_map(|token| text.trim_end().strip_suffix(token)).unwrap_or(text)
}

/// Without Gemma's tokens, nothing marks where its reasoning ends.
pub fn has_unmarked_reasoning(text: &str) -> bool {
    text.trim_start().strip_prefix("thought").is_some_and(|rest| rest.starts_with(['\n', '\r']))
}

/// Whether a value is set apart at the very end of the text, where a draft would be part of a sentence.
pub fn stands_last(text: &str, span: &Range<usize>) -> bool {
    let (before, after) = (&text[..span.start], text[span.end..].trim());
    let starts_line = before.trim_end_matches([' ', '\t']).ends_with('\n');
    after.trim_matches(['`', '~']).is_empty() && (starts_line || before.ends_with(['.', '!', '?']))
}
