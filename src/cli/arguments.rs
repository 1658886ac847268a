//! Values that several commands take.

use prost_types::Timestamp;

use crate::contract::{arguments::moment_before, proto::v1::StringList};

pub fn if_any(values: Vec<String>) -> Option<StringList> {
    (!values.is_empty()).then_some(StringList { values })
}

/// A time, or how long ago by this machine's clock.
pub fn past_moment(text: &str) -> Result<Timestamp, String> {
    moment_before(text, jiff::Timestamp::now().as_millisecond())
}
