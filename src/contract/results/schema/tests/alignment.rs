use serde_json::{Value, json};

use super::compile;
use crate::contract::{
    limits::Limits,
    proto::{Word, v1::RecoveryStep},
    results::extract,
};

/// The value and what was done to it, or the name of the refusal.
fn aligned(schema: &Value, text: &str) -> String {
    let schema = compile(&schema.to_string()).unwrap();
    match extract(text, Some(&schema), true, &Limits::default()) {
        Ok(reading) => {
            let steps = reading.liberties.steps().into_iter();
            let words = steps.map(|step| RecoveryStep::try_from(step).unwrap().word());
            std::iter::once(reading.value.to_string()).chain(words).collect::<Vec<_>>().join(" ")
        }
        Err(refusal) => refusal.kind().word(),
    }
}

#[track_caller]
fn check(cases: &[(Value, &str, &str)]) {
    for (schema, text, expected) in cases {
        assert_eq!(aligned(schema, text), *expected, "{text} under {schema}");
    }
}

fn of(kind: &str) -> Value {
    json!({ "type": kind })
}

fn needing(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().unwrap().keys().cloned().collect();
    json!({ "type": "object", "properties": properties, "required": required })
}

#[test]
fn what_loses_nothing_is_changed_with_every_digit_kept() {
    check(&[
        (of("integer"), r#""9007199254740993""#, "9007199254740993 number_unquoted"),
        (of("number"), r#""-1.10e+2""#, "-1.10e+2 number_unquoted"),
        (of("string"), "1.50", r#""1.50" number_quoted"#),
        (of("boolean"), r#""false""#, "false boolean_unquoted"),
        (json!({ "enum": ["Öffnen", 2] }), r#""ÖFFNEN""#, r#""Öffnen" enum_aligned"#),
        (json!({ "const": 2 }), r#""2""#, "2 number_unquoted"),
        (
            needing(json!({ "order_id": {}, "a": {} })),
            r#"{"Order ID":1,"a":2}"#,
            r#"{"order_id":1,"a":2} key_aligned"#,
        ),
        (
            json!({ "properties": { "n": of("integer"), "note": {} } }),
            r#"{"n":"1","Note":2}"#,
            r#"{"n":1,"note":2} number_unquoted key_aligned"#,
        ),
        (
            json!({ "properties": { "n": of("integer") } }),
            r#"{"result":{"n":"1"}}"#,
            r#"{"n":1} unwrapped number_unquoted"#,
        ),
    ]);
}

#[test]
fn nothing_is_rounded_dropped_filled_in_or_interpreted() {
    for text in ["12.5", "012", "+1", " 1", "1,000", "0x10", "NaN", "", "true"] {
        check(&[(of("integer"), &json!(text).to_string(), "schema")]);
    }
    check(&[
        (of("boolean"), r#""yes""#, "schema"),
        (of("boolean"), "1", "schema"),
        (of("string"), "true", "schema"),
        (of("null"), r#""null""#, "schema"),
        (of("array"), "1", "schema"),
        (json!({ "enum": ["in_stock"] }), r#""in stock""#, "schema"),
        (json!({ "type": "integer", "maximum": 5 }), r#""6""#, "schema"),
        (needing(json!({ "n": { "default": 1 } })), "{}", "schema"),
        (needing(json!({ "line12": {} })), r#"{"line_1_2":1}"#, "schema"),
        (needing(json!({ "id": {} })), r#"{"_id":1}"#, "schema"),
        (
            json!({ "properties": { "n": {} }, "additionalProperties": false }),
            r#"{"n":1,"N":2}"#,
            "schema",
        ),
    ]);
}

#[test]
fn a_value_with_two_readings_is_refused() {
    let either = json!({ "anyOf": [needing(json!({ "a": of("integer"), "b": of("string") })), needing(json!({ "a": of("string"), "b": of("integer") }))] });
    check(&[
        (json!({ "enum": ["ok", "OK"] }), r#""Ok""#, "schema"),
        (json!({ "enum": [true, "True"] }), r#""true""#, "schema"),
        (
            json!({ "properties": { "a_b": {}, "aB": {} }, "additionalProperties": false }),
            r#"{"AB":1}"#,
            "schema",
        ),
        (either, r#"{"a":"1","b":"2"}"#, "schema"),
        (needing(json!({ "n": of("integer") })), r#"{"n":1} or {"n":"2"}"#, "ambiguous"),
    ]);
}

#[test]
fn what_fits_as_written_stays() {
    let loose = json!({ "type": ["string", "integer"] });
    check(&[
        (
            needing(json!({ "n": of("integer") })),
            r#"For {"N":"1"} it is {"n":2}"#,
            r#"{"n":2} from_prose"#,
        ),
        (json!({ "properties": { "note": {} } }), r#"{"Note":1}"#, r#"{"Note":1}"#),
        (
            json!({ "prefixItems": [loose, of("integer")] }),
            r#"["1","2"]"#,
            r#"["1",2] number_unquoted"#,
        ),
        (
            json!({ "properties": { "total": {} }, "additionalProperties": of("integer") }),
            r#"{"Total":"1"}"#,
            r#"{"Total":1} number_unquoted"#,
        ),
    ]);
}

#[test]
fn it_reaches_through_references_and_unions() {
    let pet = |kind: &str, age: Value| needing(json!({ "kind": { "const": kind }, "age": age }));
    let tree = json!({ "properties": { "n": { "$ref": "count@1" }, "kids": { "items": { "$ref": "#" } } } });
    check(&[
        (
            json!({ "oneOf": [pet("cat", of("integer")), pet("dog", of("string"))] }),
            r#"{"Kind":"DOG","age":3}"#,
            r#"{"kind":"dog","age":"3"} number_quoted enum_aligned key_aligned"#,
        ),
        (
            tree,
            r#"{"kids":[{"kids":[{"n":"4"}]}]}"#,
            r#"{"kids":[{"kids":[{"n":4}]}]} number_unquoted"#,
        ),
        (json!({ "$ref": "pair@1" }), r#"["1",2]"#, r#"[1,"2"] number_unquoted number_quoted"#),
        (
            json!({ "anyOf": [{ "type": "string", "format": "date" }, of("integer")] }),
            r#""12""#,
            "12 number_unquoted",
        ),
        (
            json!({ "patternProperties": { "^n": { "$ref": "#int" } }, "$defs": { "a b": { "$anchor": "int", "type": "integer" } } }),
            r#"{"n1":"1","s":"2"}"#,
            r#"{"n1":1,"s":"2"} number_unquoted"#,
        ),
    ]);
}

#[test]
fn a_deep_value_under_a_recursive_union_is_aligned_within_the_budget() {
    let branch = |tag: &str| needing(json!({ "inner": { "$ref": "#" }, "tag": { "const": tag } }));
    let schema = json!({ "anyOf": [branch("a"), branch("b"), of("integer")] });
    let nest = |inner: &str| {
        format!("{}{inner}{}", r#"{"inner":"#.repeat(12), r#","tag":"a"}"#.repeat(12))
    };
    assert_eq!(aligned(&schema, &nest(r#""1""#)), format!("{} number_unquoted", nest("1")));
}
