//! The codes that programs write for a terminal (ECMA-48).

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// First what changes no text: a colour, with the erasure that grep adds to it, a mode such as a
/// hidden cursor, a title or link, and a character set. Then any other control sequence.
static CODES: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r"\x1b(?:\[[0-9;:]*m(?:\x1b\[0?K)?|\[\?[0-9;]*[hl]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\(B|(\[[0-?]*[ -/]*[@-~]))",
    )
});

/// Drops colours. Of a cursor movement only the escape character stays, which no value can hold:
/// what the screen then showed is not what the text says.
pub fn without_codes(text: &str) -> Cow<'_, str> {
    if memchr::memchr(0x1b, text.as_bytes()).is_none() {
        return text.into();
    }
    let Ok(codes) = &*CODES else { return text.into() };
    codes.replace_all(text, |code: &Captures<'_>| if code.get(1).is_some() { "\x1b" } else { "" })
}
