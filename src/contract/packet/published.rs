//! Derives the JSON Schemas in `schemas/` from the forms' tables and the contract's comments.
//! To rewrite them, run `BATON_UPDATE_SCHEMAS=1 cargo test published`.

use prost::Name;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::{
    field, handoff,
    mapping::{Key, field_of},
    result,
};
use crate::contract::{proto::v1::*, reflection::descriptor};

pub fn handoff_schema() -> Value {
    let mut schema = form::<SendHandoffRequest>(handoff::FORM, handoff::KEYS);
    let attempt = &mut schema["properties"]["attempt"];
    *attempt = section::<Delivery>(handoff::ATTEMPT_KEYS);
    attempt["description"] = "What Baton adds for a receiver. A sender leaves it out.".into();
    attempt["properties"]["repair"] = closed(json!({
        "text": { "type": "string", "description": "What was wrong with the last output." },
        "output": { "type": "string", "description": "That output." },
    }));
    schema
}

pub fn result_schema() -> Value {
    let mut schema = form::<ResultPacket>(result::FORM, result::KEYS);
    schema["description"] =
        "The output is the content of the first artifact, or else the summary.".into();
    schema["properties"][result::NO_OUTPUT] = json!({ "type": "boolean", "description": "Neither an artifact nor the summary is the output." });
    schema
}

fn form<M: Name>(name: &str, keys: &[Key]) -> Value {
    let mut schema = section::<M>(keys);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = name.into();
    schema["required"] = json!(["packet_schema"]);
    schema["properties"]["packet_schema"] = json!({ "const": name });
    schema["properties"]["$schema"] = json!({ "type": "string" });
    let text = json!({ "type": "string" });
    let part = json!({
        "mime": text, "file_name": text, "base64": text,
        "content": { "description": "Text, or any other JSON value." },
        "json": { "description": "Any JSON value, a string too." },
        "ref": { "type": "string", "description": "A URI. Anything else is inline text." },
    });
    let mut artifact = json!({ "id": text, "name": text, "type": text, "parts": { "type": "array", "items": { "$ref": "#/$defs/Part" } } });
    artifact.as_object_mut().unwrap().extend(part.as_object().unwrap().clone());
    schema["$defs"] = json!({ "Part": closed(part), "Artifact": closed(artifact) });
    schema
}

fn section<M: Name>(keys: &[Key]) -> Value {
    let mut schema = closed(json!({}));
    for key in keys {
        let place = key.json.split('.').fold(&mut schema, |parent, name| {
            let properties = parent["properties"].as_object_mut().unwrap();
            properties.entry(name).or_insert_with(|| closed(json!({})))
        });
        *place = of_field(&field_of(&descriptor::<M>().unwrap(), key.field).unwrap());
    }
    schema
}

fn closed(properties: Value) -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn texts() -> Value {
    json!({ "type": ["array", "string"], "items": { "type": "string" } })
}

fn of_field(field: &FieldDescriptor) -> Value {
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
    let places = &file.file_descriptor_proto().source_code_info.as_ref().unwrap().location;
    let comment =
        places.iter().find(|place| place.path == field.path()).unwrap().leading_comments();
    schema["description"] =
        comment.split_whitespace().collect::<Vec<_>>().join(" ").replace(", as text", "").into();
    schema
}

fn of_kind(kind: &Kind) -> Value {
    match kind {
        Kind::String => json!({ "type": "string" }),
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Double => json!({ "type": "number" }),
        Kind::Uint32 | Kind::Uint64 => json!({ "type": "integer", "minimum": 0 }),
        Kind::Enum(values) => {
            json!({ "enum": field::words(values).into_iter().map(|(_, word)| word).collect::<Value>() })
        }
        Kind::Message(message) => of_message(message),
        _ => panic!("no JSON form for {kind:?}"),
    }
}

fn of_message(message: &MessageDescriptor) -> Value {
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

#[test]
fn the_published_schemas_are_current() {
    for (name, schema) in [("handoff-v1", handoff_schema()), ("handoff-result-v1", result_schema())]
    {
        let path = format!("{}/schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let text = format!("{schema:#}\n");
        if std::env::var_os("BATON_UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(&path).unwrap() == text, "{path} is out of date");
    }
}
