//! Artifacts in packets. One with a single part is written flat, with the part's keys as its own.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    field::{embed, text},
    mapping::{join, members, unknown_key, wrong_kind},
};
use crate::contract::{
    error::{Error, Result},
    files,
    json::Json,
    proto::v1::{Artifact, Part, part::Content},
    text::is_uri,
};

const OWN_KEYS: [&str; 4] = ["id", "name", "type", "parts"];
const PART_KEYS: [&str; 7] = ["mime", "file_name", "content", "ref", "json", "base64", "file"];

pub fn read(json: &Json, path: &str) -> Result<Artifact> {
    let (mut artifact, mut flat) = (Artifact::default(), Part::default());
    for (name, value) in members(json, path)? {
        let inner = join(path, name);
        match (name, value) {
            ("id" | "name" | "type" | "parts", Json::Null) => {}
            ("id", _) => artifact.id = text(value, &inner)?,
            ("name", _) => artifact.name = text(value, &inner)?,
            ("type", _) => artifact.r#type = text(value, &inner)?,
            ("parts", Json::Array(parts)) => {
                let part = |(index, part)| read_part(part, &format!("{inner}[{index}]"));
                artifact.parts = parts.iter().enumerate().map(part).collect::<Result<_>>()?;
            }
            ("parts", _) => return Err(wrong_kind(&inner, "a list", value)),
            _ if PART_KEYS.contains(&name) => read_part_key(&mut flat, name, value, &inner)?,
            _ => return Err(unknown_key(path, name, OWN_KEYS.into_iter().chain(PART_KEYS))),
        }
    }
    if artifact.parts.is_empty() {
        artifact.parts.push(with_content(flat, path)?);
    } else if flat != Part::default() {
        return Err(Error::invalid(path, "has both `parts` and content of its own"));
    }
    Ok(artifact)
}

pub fn read_part(json: &Json, path: &str) -> Result<Part> {
    let mut part = Part::default();
    for (name, value) in members(json, path)? {
        if !PART_KEYS.contains(&name) {
            return Err(unknown_key(path, name, PART_KEYS));
        }
        read_part_key(&mut part, name, value, &join(path, name))?;
    }
    with_content(part, path)
}

fn with_content(part: Part, path: &str) -> Result<Part> {
    if part.content.is_none() {
        return Err(Error::invalid(path, "needs `content` or `ref`"));
    }
    Ok(part)
}

fn read_part_key(part: &mut Part, name: &str, value: &Json, path: &str) -> Result<()> {
    let content = match (name, value) {
        ("json", _) => Content::Json(value.to_string()),
        (_, Json::Null) => return Ok(()),
        ("mime", _) => return text(value, path).map(|mime| part.media_type = mime),
        ("file_name", _) => return text(value, path).map(|name| part.file_name = name),
        ("content", Json::String(text)) => Content::Text(text.clone()),
        ("content", _) => Content::Json(value.to_string()),
        ("file", _) => Content::File(files::read(value, path)?),
        ("base64", _) => match BASE64_STANDARD.decode(text(value, path)?) {
            Ok(bytes) => Content::Data(bytes),
            Err(_) => return Err(Error::invalid(path, "is not base64")),
        },
        _ => match text(value, path)? {
            uri if is_uri(&uri) => Content::Uri(uri),
            inline => Content::Text(inline),
        },
    };
    match part.content.replace(content) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(
            path,
            "only one of `content`, `ref`, `json`, `base64` and `file` may be given",
        )),
    }
}

pub fn write(artifact: &Artifact) -> Result<Json> {
    let mut members =
        texts([("id", &artifact.id), ("name", &artifact.name), ("type", &artifact.r#type)]);
    match artifact.parts.as_slice() {
        [part] => members.extend(part_members(part)?),
        parts => members
            .push(("parts", Json::Array(parts.iter().map(write_part).collect::<Result<_>>()?))),
    }
    Ok(Json::object(members))
}

pub fn write_part(part: &Part) -> Result<Json> {
    part_members(part).map(Json::object)
}

fn part_members(part: &Part) -> Result<Vec<(&'static str, Json)>> {
    let mut members = texts([("mime", &part.media_type), ("file_name", &part.file_name)]);
    members.push(match &part.content {
        None => return Ok(members),
        Some(Content::Text(text)) => ("content", text.as_str().into()),
        Some(Content::Uri(uri)) => ("ref", uri.as_str().into()),
        Some(Content::File(file)) => ("file", files::write(file)),
        Some(Content::Data(bytes)) => ("base64", Json::String(BASE64_STANDARD.encode(bytes))),
        Some(Content::Json(text)) => match embed(text)? {
            // Under `content`, these would read back as plain text and as nothing.
            value @ (Json::String(_) | Json::Null) => ("json", value),
            value => ("content", value),
        },
    });
    Ok(members)
}

fn texts<const N: usize>(fields: [(&'static str, &String); N]) -> Vec<(&'static str, Json)> {
    let given = fields.into_iter().filter(|(_, text)| !text.is_empty());
    given.map(|(name, text)| (name, text.as_str().into())).collect()
}
