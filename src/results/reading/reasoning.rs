//! The marks that models put around their reasoning.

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

/// Marks that are no XML tags: the opening one, and the closing one.
const PAIRS: [(&str, &str); 4] = [
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
];

/// A tag with its attributes is no longer than this, which keeps the search for its end short.
const MAX_TAG_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Mark {
    pub opens: bool,
    /// Where the text goes on.
    pub end: usize,
    name: &'static str,
}

/// Whether a mark can start with this byte.
pub fn may_start(byte: u8) -> bool {
    matches!(byte, b'<' | b'[' | 0xe2)
}

pub fn mark_at(text: &str, offset: usize) -> Option<Mark> {
    let rest = text.get(offset..)?;
    for (open, close) in PAIRS {
        if let Some(mark) = [open, close].into_iter().find(|mark| rest.starts_with(mark)) {
            return Some(Mark { opens: mark == open, end: offset + mark.len(), name: open });
        }
    }
    let inside = rest.strip_prefix('<')?;
    let (opens, inside) = inside.strip_prefix('/').map_or((true, inside), |inside| (false, inside));
    let letters = inside.bytes().take_while(|b| b.is_ascii_alphabetic() || *b == b'_').count();
    let name = TAGS.into_iter().find(|tag| tag.eq_ignore_ascii_case(&inside[..letters]))?;
    let length = rest.bytes().take(MAX_TAG_BYTES).position(|byte| byte == b'>')? + 1;
    let is_tag = inside[letters..].starts_with(['>', ' ']) && !rest[..length].ends_with("/>");
    let is_quoted = text[..offset].ends_with('`') && rest[length..].starts_with('`');
    (is_tag && !is_quoted).then_some(Mark { opens, end: offset + length, name })
}

/// The closing marks from `offset` on.
pub fn closers(text: &str, offset: usize) -> impl Iterator<Item = Mark> {
    let starts = (offset..text.len()).filter(|at| may_start(text.as_bytes()[*at]));
    starts.filter_map(|at| mark_at(text, at)).filter(|mark| !mark.opens)
}

/// Where the block that `opener` opens has ended, if it does.
pub fn block_end(text: &str, opener: Mark) -> Option<usize> {
    closers(text, opener.end).find(|mark| mark.name == opener.name).map(|mark| mark.end)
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
