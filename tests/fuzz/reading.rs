//! A fuzz target for the parser, the one safe reading and alignment. `scripts/fuzz` runs it.

#![no_main]
#![allow(clippy::unwrap_used)]

use std::sync::LazyLock;

use baton::testing::Reader;
use serde_json::Value;

const SCHEMA: &str =
    r#"{"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}"#;
const NESTED: &str = r##"{"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "object", "properties": {
    "count": {"type": "integer"}, "bin": {"type": "string"}, "ok": {"type": "boolean"},
    "bin_state": {"enum": ["full", "empty", 1]}, "items": {"$ref": "#"}}}]}"##;
/// For each schema, a reader and one that aligns.
static PAIRS: LazyLock<[[Reader; 2]; 2]> = LazyLock::new(|| {
    [SCHEMA, NESTED]
        .map(|schema| [Reader::new(schema).unwrap(), Reader::new(schema).unwrap().aligning()])
});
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
    for [plain, aligning] in &*PAIRS {
        let Ok(aligned) = aligning.read(text).map(|value| value.to_string()) else { continue };
        // What is aligned fits as written, and needs no more alignment.
        assert!(plain.read(&aligned).is_ok());
        assert_eq!(aligning.read(&aligned).unwrap().to_string(), aligned);
        if let Ok(written) = any.read(text).map(|value| value.to_string()) {
            // Every digit is kept, but for those in a wrapping's keys and escapes.
            let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
            assert!(written.contains('\\') || digits(&written).ends_with(&digits(&aligned)));
        }
    }
    if let Ok(strict) = serde_json::from_str::<Value>(text) {
        match any.read(text) {
            Ok(value) => {
                assert_eq!(serde_json::from_str::<Value>(&value.to_string()).unwrap(), strict)
            }
            // serde_json takes repeated keys, and deeper nesting.
            Err(refusal) if refusal == "ambiguous" || refusal == "too_costly" => {}
            // A program's transcript is no answer.
            Err(refusal) => assert!(refusal == "schema" && text.contains('{'), "{refusal}"),
        }
    }
});
