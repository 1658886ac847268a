//! Turning values back into text.

use std::fmt::{self, Write};

use super::{Decimal, Json};

#[derive(Clone, Copy)]
enum Style {
    Compact,
    Indented(usize),
    Canonical,
}

/// Compact, or indented with `{:#}`.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = String::new();
        write(self, if f.alternate() { Style::Indented(0) } else { Style::Compact }, &mut out);
        f.write_str(&out)
    }
}

impl Json {
    /// A text that two values share exactly if they are equal, whatever their key order and
    /// however their numbers are spelt.
    pub fn canonical(&self) -> String {
        let mut out = String::new();
        write(self, Style::Canonical, &mut out);
        out
    }
}

/// Deeper values are written compactly, so that indenting cannot multiply a text's size.
const MAX_INDENT: usize = 10;

fn write(value: &Json, style: Style, out: &mut String) {
    let style = if matches!(style, Style::Indented(MAX_INDENT..)) { Style::Compact } else { style };
    match value {
        Json::Null => out.push_str("null"),
        Json::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
        Json::Number(text) => match style {
            Style::Canonical if let Some(number) = Decimal::parse(text) => {
                let _ = write!(out, "{number}");
            }
            _ => out.push_str(text),
        },
        Json::String(text) => write_string(text, out),
        Json::Array(items) => {
            write_all(['[', ']'], items.iter().map(|item| (None, item)), style, out)
        }
        Json::Object(members) => {
            let mut members: Vec<_> =
                members.iter().map(|(key, value)| (Some(key.as_str()), value)).collect();
            if let Style::Canonical = style {
                members.sort_by_key(|(key, _)| *key);
            }
            write_all(['{', '}'], members.into_iter(), style, out);
        }
    }
}

fn write_all<'a>(
    [open, close]: [char; 2],
    items: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Json)>,
    style: Style,
    out: &mut String,
) {
    let inner = match style {
        Style::Indented(level) => Style::Indented(level + 1),
        other => other,
    };
    let is_empty = items.len() == 0;
    out.push(open);
    for (index, (key, value)) in items.enumerate() {
        if index > 0 {
            out.push(',');
        }
        break_line(inner, out);
        if let Some(key) = key {
            write_string(key, out);
            out.push_str(if matches!(style, Style::Indented(_)) { ": " } else { ":" });
        }
        write(value, inner, out);
    }
    if !is_empty {
        break_line(style, out);
    }
    out.push(close);
}

fn break_line(style: Style, out: &mut String) {
    if let Style::Indented(level) = style {
        out.push('\n');
        out.extend(std::iter::repeat_n("  ", level));
    }
}

fn write_string(text: &str, out: &mut String) {
    // Serializing a string cannot fail.
    out.push_str(&serde_json::to_string(text).unwrap_or_default());
}
