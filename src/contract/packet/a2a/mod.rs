//! A2A's messages and tasks, as they stand for envelopes and handoffs.

mod message;
mod task;
pub mod v03;

use ::a2a as wire;
use serde_json::Value;

pub use self::{
    message::{ATTACHMENTS, answer_in, message_id_in, message_key, send_in},
    task::{Snapshot, Updates, state_of},
};
use crate::contract::{
    error::{Error, Result},
    json::{Decimal, Json},
    proto::v1::{Artifact, Part, part::Content},
};

pub const EXTENSION: &str = "urn:baton:handoff:v1";
/// The artifact that holds a result's output.
pub const OUTPUT: &str = "output";
const JSON: &str = "application/json";
/// From here on, a double does not tell neighbouring whole numbers apart.
const FIRST_INEXACT: f64 = 9_007_199_254_740_992.0;
/// Protobuf libraries take 100 levels of messages, and each level of JSON is three.
const MAX_DATA_DEPTH: usize = 24;

/// A short value takes a dozen bytes or more in protobuf, and gRPC clients take 4 MiB by default.
const MAX_DATA_VALUES: usize = 20_000;

/// The text of a value that has been through doubles. A long id that may have been rounded is refused.
pub fn exact_text(value: &Value, path: &str) -> Result<String> {
    fn is_doubtful(value: &Value) -> bool {
        match value {
            Value::Number(number) => number.as_f64().map(f64::abs).is_some_and(|size| {
                size == FIRST_INEXACT || (number.is_f64() && (FIRST_INEXACT..1e21).contains(&size))
            }),
            Value::Array(items) => items.iter().any(is_doubtful),
            Value::Object(members) => members.values().any(is_doubtful),
            _ => false,
        }
    }
    if is_doubtful(value) {
        return Err(Error::invalid(
            path,
            "holds a whole number that a double may have rounded: give the JSON as text",
        ));
    }
    Ok(value.to_string())
}

fn survives_doubles(value: &Json, depth: usize) -> bool {
    match value {
        Json::Number(text) => text.parse::<f64>().is_ok_and(|number| {
            number.abs() < FIRST_INEXACT
                && Decimal::parse(text) == Decimal::parse(&format!("{number:e}"))
        }),
        _ => {
            depth <= MAX_DATA_DEPTH
                && value.children().all(|child| survives_doubles(child, depth + 1))
        }
    }
}

fn count_values(value: &Json) -> usize {
    1 + value.children().map(count_values).sum::<usize>()
}

pub fn part_in(part: &wire::Part, path: &str) -> Result<Part> {
    let media_type = part.media_type.clone().unwrap_or_default();
    let is_json =
        media_type.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(JSON));
    let content = match &part.content {
        wire::PartContent::Text(text) if is_json => Content::Json(
            super::parse(text).map_err(|error| Error::invalid(path, error))?.to_string(),
        ),
        wire::PartContent::Text(text) => Content::Text(text.clone()),
        wire::PartContent::Data(value) => Content::Json(exact_text(value, path)?),
        wire::PartContent::Raw(bytes) => Content::Data(bytes.clone()),
        wire::PartContent::Url(url) => Content::Uri(url.clone()),
    };
    Ok(Part {
        content: Some(content),
        media_type,
        file_name: part.filename.clone().unwrap_or_default(),
    })
}

/// Where A2A clients download a handoff's files, with their own credentials.
#[derive(Clone, Default)]
pub struct FileLinks {
    /// The URL of the HTTP port.
    pub site: String,
    pub handoff_id: String,
}

pub fn part_out(part: &Part, links: &FileLinks) -> wire::Part {
    let plain = match &part.content {
        Some(Content::Json(text)) => json_part(text),
        Some(Content::Text(text)) => wire::Part::text(text),
        Some(Content::Data(bytes)) => wire::Part::raw(bytes.clone()),
        Some(Content::Uri(uri)) => wire::Part::url(uri),
        Some(Content::File(file)) => {
            let url =
                format!("{}/v1/files/{}?handoff={}", links.site, file.sha256, links.handoff_id);
            return wire::Part {
                filename: given(&file.name),
                media_type: given(&file.media_type),
                ..wire::Part::url(url)
            };
        }
        None => wire::Part::text(""),
    };
    wire::Part {
        filename: given(&part.file_name),
        media_type: plain.media_type.clone().or(given(&part.media_type)),
        ..plain
    }
}

/// A data part, unless that would change the value or swell it.
pub fn json_part(text: &str) -> wire::Part {
    let data = super::parse(text).ok().filter(|value| {
        *value != Json::Null && survives_doubles(value, 0) && count_values(value) <= MAX_DATA_VALUES
    });
    let data = data.and_then(|_| serde_json::from_str(text).ok());
    data.map_or_else(|| wire::Part::text(text), wire::Part::data).with_media_type(JSON)
}

pub fn artifact_in(artifact: &wire::Artifact) -> Result<Artifact> {
    Ok(Artifact {
        id: artifact.artifact_id.clone(),
        name: artifact.name.clone().unwrap_or_default(),
        parts: artifact
            .parts
            .iter()
            .map(|part| part_in(part, "artifact"))
            .collect::<Result<_>>()?,
        r#type: String::new(),
    })
}

fn artifact_out(id: &str, name: &str, parts: Vec<wire::Part>) -> wire::Artifact {
    wire::Artifact {
        artifact_id: id.to_owned(),
        name: given(name),
        description: None,
        parts,
        metadata: None,
        extensions: None,
    }
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
#[test]
fn json_is_a_data_part_only_where_doubles_keep_it() {
    let is_data = |text| matches!(json_part(text).content, wire::PartContent::Data(_));
    for text in [r#"{"a":[1,0.1,-2.50,1e3,0],"b":"x"}"#, "9007199254740991"] {
        assert!(is_data(text), "{text}");
    }
    let deep = "[".repeat(40) + &"]".repeat(40);
    for text in ["[9007199254740993]", "0.12345678901234567890", "1e400", "1e-400", &deep] {
        assert!(!is_data(text), "{text}");
    }
}
