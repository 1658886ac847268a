//! Turns values into JSON and back.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};

pub use super::file::Origin;
use super::{Fault, File};
use crate::contract::proto::v1::{Part, ResultPacket, part::Content, result_packet::Output};

/// Also gives the files in it, which have yet to be uploaded.
pub fn write(value: &impl Serialize) -> Result<(String, Vec<File>), Fault> {
    let mut text = Vec::new();
    let (written, files) = File::collecting(|| {
        serde_path_to_error::serialize(value, &mut serde_json::Serializer::new(&mut text))
    });
    written.map_err(|cause| Fault::Misfit(cause.to_string()))?;
    Ok((String::from_utf8_lossy(&text).into_owned(), files))
}

pub fn read<T: DeserializeOwned>(json: &str, origin: &Origin) -> Result<T, Fault> {
    let mut reader =
        serde_json::Deserializer::from_str(if json.is_empty() { "null" } else { json });
    File::receiving(origin, || serde_path_to_error::deserialize(&mut reader))
        .map_err(|cause| Fault::Misfit(cause.to_string()))
}

/// Empty for a type that takes any text, or any value.
pub fn schema_of<T: JsonSchema>() -> String {
    let mut schema = schemars::schema_for!(T);
    let whole = schema.as_value().to_string();
    for key in ["$schema", "title"] {
        schema.remove(key);
    }
    if [json!({}), json!({ "type": "string" })].contains(schema.as_value()) {
        String::new()
    } else {
        whole
    }
}

/// With its keys sorted, since a `HashMap` has another order in each process.
pub fn canonical(json: &str) -> String {
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        return members
            .iter()
            .map(|(key, value)| format!("{key:?}:{},", canonical(value.get())))
            .fold("{".to_owned(), |all, it| all + &it)
            + "}";
    }
    match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(|item| canonical(item.get()))).join(",")
        ),
        Err(_) => json.to_owned(),
    }
}

/// The files in some parts, each once.
pub fn files_in<'a>(parts: impl IntoIterator<Item = &'a Part>, origin: &Origin) -> Vec<File> {
    let mut files = Vec::new();
    for part in parts {
        match &part.content {
            Some(Content::File(file)) => files.push(File::received(file.clone(), origin)),
            Some(Content::Json(json)) => {
                search(&serde_json::from_str(json).unwrap_or_default(), origin, &mut files)
            }
            _ => {}
        }
    }
    let mut seen = BTreeSet::new();
    files.retain(|file| seen.insert((file.stored.sha256.clone(), file.stored.name.clone())));
    files
}

fn search(value: &serde_json::Value, origin: &Origin, files: &mut Vec<File>) {
    match value {
        serde_json::Value::Object(members) if members.contains_key("baton_file") => {
            files.extend(read(&value.to_string(), origin))
        }
        serde_json::Value::Object(members) => {
            members.values().for_each(|member| search(member, origin, files))
        }
        serde_json::Value::Array(items) => {
            items.iter().for_each(|item| search(item, origin, files))
        }
        _ => {}
    }
}

pub fn json_part(json: &str) -> Part {
    Part { content: Some(Content::Json(json.to_owned())), ..Part::default() }
}

/// Its artifacts' parts, and its output.
pub fn parts_of(result: &ResultPacket) -> Vec<Part> {
    let output = match &result.output {
        Some(Output::OutputJson(json)) => Some(json_part(json)),
        _ => None,
    };
    result.artifacts.iter().flat_map(|artifact| artifact.parts.clone()).chain(output).collect()
}
