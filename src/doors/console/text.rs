//! Writes agents' text so that it is no markup, and reorders nothing around it.

use std::{
    borrow::Cow,
    fmt::{self, Write},
    sync::LazyLock,
};

use crate::contract::text::is_direction_mark;
use askama::filters::{Escaper, Html};
use regex::Regex;

/// Words of right-to-left scripts, with single other words between them. It ends at a quote, so the
/// members of a JSON object keep their order, and at two numbers, so those keep theirs.
static RIGHT_TO_LEFT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let word = r"[\u0590-\u08FF\uFB1D-\uFDFF\uFE70-\uFEFC\u{10800}-\u{10FFF}\u{1E800}-\u{1EFFF}]+";
    Regex::new(&format!("{word}(?:(?:[,.!?]? | [0-9A-Za-z]+[,.]? ){word})*")).ok()
});

/// The escaper of every template.
#[derive(Clone, Copy)]
pub struct Isolated;

impl Escaper for Isolated {
    fn write_escaped_str<W: Write>(&self, mut page: W, text: &str) -> fmt::Result {
        let (text, mut written) = (spelled(text), 0);
        for run in RIGHT_TO_LEFT.iter().flat_map(|pattern| pattern.find_iter(&text)) {
            Html.write_escaped_str(&mut page, &text[written..run.start()])?;
            // A run holds nothing to escape.
            write!(page, "<bdi>{}</bdi>", run.as_str())?;
            written = run.end();
        }
        Html.write_escaped_str(page, &text[written..])
    }
}

/// With its direction marks spelt out, as JSON would.
pub fn spelled(text: &str) -> Cow<'_, str> {
    if !text.contains(is_direction_mark) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_direction_mark(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect()
}

#[cfg(test)]
#[test]
fn only_whole_runs_of_right_to_left_words_are_isolated() {
    for (text, expected) in [
        ("<b>", "&#60;b&#62;"),
        ("order \u{202e}1234", r"order \u202e1234"),
        ("שלום 12 34", "<bdi>שלום</bdi> 12 34"),
        ("הזמנה 1234 בוטלה", "<bdi>הזמנה 1234 בוטלה</bdi>"),
        ("׳1׳2", "<bdi>׳</bdi>1<bdi>׳</bdi>2"),
        ("א\": \"ב", "<bdi>א</bdi>&#34;: &#34;<bdi>ב</bdi>"),
    ] {
        let mut page = String::new();
        Isolated.write_escaped_str(&mut page, text).unwrap();
        assert_eq!(page, expected);
    }
}
