//! Values that several commands take.

use crate::contract::proto::{Word, v1::StringList};

/// Parses an enum's value as people write it.
pub fn word<E: Word + TryFrom<i32>>(text: &str) -> Result<E, String> {
    let values = || (1..64).filter_map(|number| E::try_from(number).ok());
    let wanted = text.to_ascii_lowercase().replace('-', "_");
    values().find(|value| value.word() == wanted).ok_or_else(|| {
        format!(
            "expected one of {}",
            values().map(|value| value.word()).collect::<Vec<_>>().join(", ")
        )
    })
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("expected KEY=VALUE")
}

pub fn if_any(values: Vec<String>) -> Option<StringList> {
    (!values.is_empty()).then_some(StringList { values })
}
