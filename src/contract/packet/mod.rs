//! The JSON forms that people and models write, and their conversion to and from the contract.

pub mod a2a;
mod agentpub;
mod artifact;
mod field;
mod forms;
mod handoff;
pub mod json_schema;
mod mapping;
pub mod prompt;
#[cfg(test)]
mod published;
mod result;
pub mod signed;
#[cfg(test)]
mod tests;

pub use self::{
    agentpub::{Acknowledged, read_acknowledgment, read_error},
    forms::{Form, as_transfer},
    handoff::{Repair, as_delivered, write as write_handoff, write_delivery},
    mapping::{join, members, unknown_key},
    result::{
        FORMS as RESULT_FORMS, is_result, read as read_result, result_of, write as write_result,
    },
};
use crate::contract::{
    error::{Error, Result},
    json::{Json, Parser},
    proto::v1::FieldChange,
    reflection::{descriptor, dynamic},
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

/// Reads any message of the contract as packets write it. `path` is where it stands in its file.
pub fn read_message<M: prost::Name + Default>(value: &Json, path: &str) -> Result<M> {
    field::read_message(&descriptor::<M>()?, value, path)?.transcode_to().map_err(Error::internal)
}

/// Writes any message of the contract as packets do.
pub fn write_message(message: &impl prost::Name) -> Result<Json> {
    field::write_message(&dynamic(message)?)
}

/// The fields in which two messages differ.
pub fn changes<M: prost::Name>(before: &M, after: &M) -> Result<Vec<FieldChange>> {
    let before = write_message(before)?;
    let after = write_message(after)?;
    let fields = after.keys().chain(before.keys().filter(|field| after.get(field).is_none()));
    let change = |field: &str| {
        let [before_json, after_json] = [&before, &after]
            .map(|json| json.get(field).map(ToString::to_string).unwrap_or_default());
        FieldChange { field: field.to_owned(), before_json, after_json }
    };
    Ok(fields.map(change).filter(|change| change.before_json != change.after_json).collect())
}
