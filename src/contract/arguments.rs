//! Values as people type them, on the command line and in the console.

use prost_types::Timestamp;

use super::{
    limits::millis,
    period::Period,
    proto::{Word, time::timestamp},
};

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

/// A time that says where on earth it is meant.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let time = text
        .parse()
        .or_else(|_| text.parse::<jiff::ZonedDateTime>().map(|zoned| zoned.timestamp()));
    time.map(|time| timestamp(time.as_millisecond()))
        .map_err(|_| "expected a time with its zone, such as 2027-03-01T09:00Z, 2027-03-01T09:00+01:00 or 2027-03-01T09:00[Europe/Berlin]")
}

/// The same, or how long before `now_ms`.
pub fn moment_before(text: &str, now_ms: i64) -> Result<Timestamp, String> {
    match text.parse::<Period>() {
        Ok(ago) => Ok(timestamp(now_ms.saturating_sub(millis(ago)).max(0))),
        Err(_) => moment(text).map_err(|cause| format!("{cause}, or how long ago, such as 2h")),
    }
}
