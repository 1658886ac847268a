//! The JSON Schema of a message as packets write it, with the contract's comments as descriptions.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::field;

/// What the other schemas refer to as `#/$defs/Part` and `#/$defs/Artifact`.
pub fn definitions() -> Value {
    let text = json!({ "type": "string" });
    let file = json!({ "baton_file": { "type": "string", "description": "Its SHA-256." }, "size": { "type": "integer" }, "name": text, "media_type": text });
    let part = json!({
        "file": closed(file),
        "mime": text, "file_name": text, "base64": text,
        "content": { "description": "Text, or any other JSON value." },
        "json": { "description": "Any JSON value, a string too." },
        "ref": { "type": "string", "description": "A URI. Anything else is inline text." },
    });
    let mut artifact = json!({ "id": text, "name": text, "type": text, "parts": { "type": "array", "items": { "$ref": "#/$defs/Part" } } });
    for (key, schema) in part.as_object().into_iter().flatten() {
        artifact[key] = schema.clone();
    }
    json!({ "Part": closed(part), "Artifact": closed(artifact) })
}

pub fn closed(properties: Value) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn texts() -> Value {
    json!({ "type": ["array", "string"], "items": { "type": "string" } })
}

pub fn of_field(field: &FieldDescriptor) -> Value {
    let mut schema = match field.kind() {
        _ if field::holds_json(field) => json!({}),
        _ if field.is_map() => {
            json!({ "type": "object", "additionalProperties": { "type": "string" } })
        }
        Kind::String if field.is_list() => texts(),
        kind if field.is_list() => json!({ "type": "array", "items": of_kind(&kind) }),
        kind => of_kind(&kind),
    };
    let file = field.parent_file();
    let places =
        file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let comment: String = places
        .filter(|place| place.path == field.path())
        .map(|place| place.leading_comments())
        .collect();
    schema["description"] =
        comment.split_whitespace().collect::<Vec<_>>().join(" ").replace(", as text", "").into();
    schema
}

pub fn of_kind(kind: &Kind) -> Value {
    match kind {
        Kind::String => json!({ "type": "string" }),
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Double => json!({ "type": "number" }),
        Kind::Uint32 | Kind::Uint64 => json!({ "type": "integer", "minimum": 0 }),
        Kind::Enum(values) => {
            json!({ "enum": field::words(values).into_iter().map(|(_, word)| word).collect::<Value>() })
        }
        Kind::Message(message) => of_message(message),
        _ => json!({}),
    }
}

pub fn of_message(message: &MessageDescriptor) -> Value {
    match message.name() {
        "Timestamp" => json!({ "type": "string", "format": "date-time" }),
        "Duration" => json!({ "type": "string", "examples": ["90s", "2h 30m"] }),
        "StringList" => texts(),
        name @ ("Artifact" | "Part") => json!({ "$ref": format!("#/$defs/{name}") }),
        name => {
            let mut schema = closed(
                message
                    .fields()
                    .map(|field| (field::key_of(&field).to_owned(), of_field(&field)))
                    .collect(),
            );
            if matches!(name, "Decision" | "Route") {
                schema["type"] = json!(["object", "string"]);
            }
            schema
        }
    }
}
