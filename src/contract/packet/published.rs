//! Derives the JSON Schemas in `schemas/` from the forms' tables and the contract's comments.
//! To rewrite them, run `BATON_UPDATE_SCHEMAS=1 cargo test published`.

use prost::Name;

use serde_json::{Value, json};

use super::{
    handoff,
    json_schema::{closed, definitions, of_field},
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
    schema["properties"][super::signed::SIGNATURE] =
        json!({ "type": "string", "description": "A detached JWS over the rest of the packet." });
    schema["$defs"] = definitions();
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
