//! A fuzz target for the parser and the one safe reading. `scripts/fuzz` runs it.

#![no_main]
#![allow(clippy::unwrap_used)]

use std::sync::LazyLock;

use baton::testing::Reader;
use serde_json::Value;

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}"#;
static READERS: LazyLock<[Reader; 2]> =
    LazyLock::new(|| ["", SCHEMA].map(|schema| Reader::new(schema).unwrap()));

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [any, _] = &*READERS;
    for reader in &*READERS {
        let Ok(value) = reader.read(text).map(|value| value.to_string()) else { continue };
        // What comes out is plain JSON, which reads as itself, and of which no half is a value.
        serde_json::from_str::<serde::de::IgnoredAny>(&value).unwrap();
        assert_eq!(reader.read(&value).unwrap().to_string(), value);
        if value.starts_with(['{', '[']) {
            assert!(any.read(&value[..value.floor_char_boundary(value.len() / 2)]).is_err());
        }
    }
    if let Ok(strict) = serde_json::from_str::<Value>(text) {
        match any.read(text) {
            Ok(value) => {
                assert_eq!(serde_json::from_str::<Value>(&value.to_string()).unwrap(), strict)
            }
            // serde_json takes repeated keys, and deeper nesting.
            Err(refusal) => assert!(refusal == "ambiguous" || refusal == "too_costly", "{refusal}"),
        }
    }
});
