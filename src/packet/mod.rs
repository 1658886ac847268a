//! The JSON forms that people and models write, and their conversion to and from the contract.

mod artifact;
mod field;
mod handoff;
mod mapping;
pub mod prompt;
#[cfg(test)]
mod published;
mod result;
#[cfg(test)]
mod tests;

pub use self::{
    handoff::{Repair, write as write_handoff, write_delivery},
    result::{
        FORM as RESULT_FORM, is_result, read as read_result, result_of, write as write_result,
    },
};
use crate::{
    error::{Error, Result},
    json::{Json, Parser},
    proto::v1::SendHandoffRequest,
};

/// Reads the text of a packet file, which may have been copied from a chat with its code fence.
pub fn parse(text: &str) -> Result<Json> {
    let (mut start, mut end) = (0, text.len());
    if let Some((_, content)) =
        text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'))
    {
        end = text.trim_end().len() - "```".len();
        start = end - content.len();
    }
    let parsed = Parser::lenient(&text[..end], field::MAX_DEPTH).at(start).whole();
    parsed.map_err(|error| Error::invalid("", error.describe(text)))
}

pub fn read_handoff(mut value: Json) -> Result<SendHandoffRequest> {
    value.remove("$schema");
    match value.remove("packet_schema") {
        Some(form) if form.as_str() == Some(handoff::FORM) => {
            mapping::read(handoff::KEYS, &value, "")
        }
        _ => Err(Error::invalid("packet_schema", format!("must be {:?}", handoff::FORM))),
    }
}

/// Names the fields in an error about a send as a packet names them.
pub fn in_its_terms(error: Error) -> Error {
    let mut keys: Vec<_> = handoff::KEYS.iter().filter(|key| !key.is_alias).collect();
    keys.sort_by_key(|key| std::cmp::Reverse(key.field.len()));
    error.renaming_fields(|path| {
        keys.iter().find_map(|key| Some(format!("{}{}", key.json, path.strip_prefix(key.field)?)))
    })
}
