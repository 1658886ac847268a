//! Values that several commands take.

use crate::contract::{
    limits::millis,
    period::Period,
    proto::{Word, time::timestamp, v1::StringList},
};
use prost_types::Timestamp;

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

/// A time that says where on earth it is meant.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let time = text
        .parse()
        .or_else(|_| text.parse::<jiff::ZonedDateTime>().map(|zoned| zoned.timestamp()));
    time.map(|time| timestamp(time.as_millisecond()))
        .map_err(|_| "expected a time with its zone, such as 2027-03-01T09:00Z, 2027-03-01T09:00+01:00 or 2027-03-01T09:00[Europe/Berlin]")
}

/// The same, or how long ago.
pub fn past_moment(text: &str) -> Result<Timestamp, String> {
    match text.parse::<Period>() {
        Ok(ago) => Ok(timestamp(
            jiff::Timestamp::now().as_millisecond().saturating_sub(millis(ago)).max(0),
        )),
        Err(_) => moment(text).map_err(|cause| format!("{cause}, or how long ago, such as 2h")),
    }
}
