//! A JSON form is a table that gives each key's field in the contract. Reading, writing and the
//! published schemas all follow from the table, so they cannot disagree.

use prost::{Message, Name};
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage};

use super::field;
use crate::contract::{
    error::{Error, Result},
    json::Json,
    proto::v1::ErrorReason,
    reflection::{descriptor, dynamic},
    text::{clip, nearest},
};

/// One key of a form. Both paths are dotted.
#[derive(Clone, Copy)]
pub struct Key {
    pub json: &'static str,
    pub field: &'static str,
    /// Another name for a key: read, and never written.
    pub is_alias: bool,
}

pub const fn key(json: &'static str, field: &'static str) -> Key {
    Key { json, field, is_alias: false }
}

pub const fn alias(json: &'static str, field: &'static str) -> Key {
    Key { json, field, is_alias: true }
}

/// A key that is known, and that its form deals with apart from the table.
pub const fn apart(json: &'static str) -> Key {
    alias(json, "")
}

pub fn read<M: Message + Name + Default>(keys: &[Key], value: &Json, path: &str) -> Result<M> {
    let mut message = DynamicMessage::new(descriptor::<M>()?);
    read_section(keys, "", value, path, &mut message)?;
    message.transcode_to().map_err(Error::internal)
}

/// Reads the object at `section` of the table, which is at `path` in the file.
fn read_section(
    keys: &[Key],
    section: &str,
    value: &Json,
    path: &str,
    message: &mut DynamicMessage,
) -> Result<()> {
    for (name, value) in members(value, path)? {
        if !names_in(keys, section).any(|known| known == name) {
            return Err(unknown_key(path, name, names_in(keys, section)));
        }
        let (inner, path) = (join(section, name), join(path, name));
        match keys.iter().find(|key| key.json == inner) {
            Some(key) if key.field.is_empty() => {}
            Some(key) => set(message, key.field, value, &path)?,
            None if *value == Json::Null => {}
            None => read_section(keys, &inner, value, &path, message)?,
        }
    }
    Ok(())
}

/// The keys directly inside a section, with repeats.
pub fn names_in<'a>(keys: &'a [Key], section: &'a str) -> impl Iterator<Item = &'static str> + 'a {
    keys.iter().filter_map(move |key| match section {
        "" => key.json.split('.').next(),
        _ => key.json.strip_prefix(section)?.strip_prefix('.')?.split('.').next(),
    })
}

fn set(message: &mut DynamicMessage, field_path: &str, value: &Json, path: &str) -> Result<()> {
    let Some((name, rest)) = field_path.split_once('.') else {
        return field::read(message, &field_of(&message.descriptor(), field_path)?, value, path);
    };
    let inner = message.get_field_by_name_mut(name).and_then(|inner| inner.as_message_mut());
    set(inner.ok_or_else(|| no_field(field_path))?, rest, value, path)
}

pub fn write<M: Message + Name>(keys: &[Key], message: &M, out: &mut Json) -> Result<()> {
    let dynamic = dynamic(message)?;
    for key in keys.iter().filter(|key| !key.is_alias) {
        if let Some(value) = get(&dynamic, key.field)? {
            *out.entry(key.json) = value;
        }
    }
    Ok(())
}

fn get(message: &DynamicMessage, field_path: &str) -> Result<Option<Json>> {
    let Some((name, rest)) = field_path.split_once('.') else {
        return field::write(message, &field_of(&message.descriptor(), field_path)?);
    };
    let inner = message.get_field_by_name(name).ok_or_else(|| no_field(field_path))?;
    get(inner.as_message().ok_or_else(|| no_field(field_path))?, rest)
}

/// The field at a dotted path.
pub fn field_of(message: &MessageDescriptor, field_path: &str) -> Result<FieldDescriptor> {
    let (name, rest) = field_path.split_once('.').unwrap_or((field_path, ""));
    let field = message.get_field_by_name(name).ok_or_else(|| no_field(field_path))?;
    match field.kind().as_message() {
        Some(inner) if !rest.is_empty() => field_of(inner, rest),
        _ => Ok(field),
    }
}

fn no_field(field_path: &str) -> Error {
    Error::internal(format!("the contract has no field {field_path}"))
}

pub fn members<'a>(
    value: &'a Json,
    path: &str,
) -> Result<impl Iterator<Item = (&'a str, &'a Json)>> {
    let members = value.members().ok_or_else(|| wrong_kind(path, "an object", value))?;
    Ok(members.iter().map(|(name, value)| (name.as_str(), value)))
}

pub fn join(path: &str, name: &str) -> String {
    if path.is_empty() { clip(name, 64) } else { format!("{path}.{}", clip(name, 64)) }
}

pub fn wrong_kind(path: &str, wanted: &str, found: &Json) -> Error {
    Error::invalid(path, format!("expected {wanted}, not {}", found.kind()))
}

pub fn unknown_key<'a>(path: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let cause =
        format!("unknown key; the nearest is `{}`", nearest(name, known).unwrap_or_default());
    Error::at(ErrorReason::UnknownField, &join(path, name), cause)
}
