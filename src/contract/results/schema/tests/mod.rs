mod alignment;
mod dialects;

use super::*;
use crate::contract::results::extract;

const NAMED: [(&str, &str); 4] = [
    ("count@1", r##"{"$ref": "#/$defs/n", "$defs": {"n": {"type": "integer"}}}"##),
    (
        "pair@1",
        r##"{"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/p",
        "definitions": {"p": {"type": "array", "items": [{"$ref": "count@1"}, {"type": "string"}]}}}"##,
    ),
    ("alias@1", r#""count@1""#),
    ("never@1", "false"),
];

fn compile(schema: &str) -> Result<Schema> {
    let library = |name: &str| {
        let named = NAMED.iter().find(|(known, _)| *known == name);
        named.map(|(_, text)| (*text).to_owned()).ok_or(format!("no {name}"))
    };
    Schema::compile(schema, "schema", Direction::Output, &library, &Limits::default())
}

/// Where the first fault is, or "fits".
fn verdict(schema: &Schema, value: &str) -> String {
    match extract(value, Some(schema), false, &Limits::default()) {
        Ok(_) => "fits".into(),
        Err(refusal) if refusal.kind() == crate::v1::RefusalKind::TooCostly => "too costly".into(),
        Err(refusal) => refusal.violations[0].pointer.clone(),
    }
}

#[test]
fn schemas_work_as_pydantic_and_zod_write_them() {
    let fields = [
        ("id", r#""019b5a3e-7c10-7d42-9a61-3f0c5e8b2d17""#, r#""019b""#),
        ("mail", r#""ann@example.com""#, r#""ann""#),
        ("born", r#""2024-02-29""#, r#""2023-02-29""#),
        ("seen", r#""2026-01-01T10:00:00Z""#, r#""yesterday""#),
        ("wait", r#""PT5M""#, r#""5m""#),
        ("site", r#""https://example.com/a""#, r#""not a url""#),
        ("at", "[1.5, 2]", "[1.5]"),
        ("color", r#""red""#, r#""green""#),
        ("scores", r#"{"a": 1}"#, "[]"),
        ("password", r#""abc123""#, r#""abcdef""#),
        ("price", "19.99", "true"),
    ];
    for line in include_str!("../../../../../tests/data/generated-schemas.jsonl").lines() {
        let entry = Parser::strict(line, 100).whole().unwrap();
        let (by, text) = (entry.get("by").unwrap(), entry.get("schema").unwrap().to_string());
        let schema = compile(&text).unwrap_or_else(|error| panic!("{by}: {error}"));
        let check = |value: &str, expected: &str| {
            assert_eq!(verdict(&schema, value), expected, "{by}: {value}")
        };
        check(&text, "");
        if entry.get("model").and_then(Json::as_str) == Some("tree") {
            check(
                r#"{"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}"#,
                "fits",
            );
            check(
                r#"{"name": "a", "children": [{"name": "b", "children": [{"name": 3}]}]}"#,
                "/children/0/children/0/name",
            );
            continue;
        }
        check(r#"{"pet": {"kind": "cat", "lives": 10}}"#, "/pet/lives");
        if by.as_str() == Some("pydantic") {
            check(r#"{"pet": {"kind": "cat", "lives": 1}, "wait": "PT1H0.5S"}"#, "fits");
        }
        check(r#"{"pet": {"kind": "fish"}}"#, "/pet/kind");
        for (key, good, bad) in fields {
            let with =
                |value| format!(r#"{{"pet": {{"kind": "dog", "tricks": []}}, "{key}": {value}}}"#);
            check(&with(good), "fits");
            check(&with(bad), &format!("/{key}"));
        }
    }
}

#[test]
fn named_schemas_keep_their_own_drafts_and_references() {
    for root in [
        r#"{"properties": {"p": {"$ref": "pair@1"}, "a": {"$ref": "alias@1"}, "x": {"$ref": "never@1"}}}"#,
        r#"{"$schema": "http://json-schema.org/draft-07/schema#", "$id": "https://example.com/root.json",
            "properties": {"p": {"$ref": "pair@1"}, "a": {"$ref": "count@1#/$defs/n"}, "x": false}}"#,
    ] {
        let schema = compile(root).unwrap();
        let alone = Schema::compile(
            schema.rewritten().unwrap(),
            "",
            Direction::Output,
            &|_| Err("none".into()),
            &Limits::default(),
        );
        for schema in [&schema, &alone.unwrap()] {
            for (value, expected) in [
                (r#"{"p": [1, "a"], "a": 2}"#, "fits"),
                (r#"{"p": ["a"]}"#, "/p/0"),
                (r#"{"a": 2.5}"#, "/a"),
                (r#"{"x": 1}"#, "/x"),
            ] {
                assert_eq!(verdict(schema, value), expected, "{value}");
            }
        }
    }
    assert_eq!(verdict(&compile(r#""alias@1""#).unwrap(), "1.5"), "");
}

#[test]
fn no_reference_is_fetched() {
    let own_file = format!("file://{}/schemas/handoff-v1.json", env!("CARGO_MANIFEST_DIR"));
    for target in ["http://127.0.0.1:1/a.json", &own_file, "other.json"] {
        let error = compile(&format!(r#"{{"$ref": "{target}"}}"#)).err().unwrap();
        assert!(error.to_string().contains("never fetched"), "{error}");
    }
}

#[test]
fn numbers_are_judged_by_their_exact_value() {
    for (schema, value, expected) in [
        (r#"{"maximum": 9007199254740992}"#, "9007199254740993", ""),
        (r#"{"minimum": 0.7}"#, "0.69999999999999999999", ""),
        (r#"{"type": "integer"}"#, "1.0000000000000000000001", ""),
        (r#"{"type": "integer"}"#, "1e400", "fits"),
        (r#"{"multipleOf": 0.01}"#, "0.07", "fits"),
        (r#"{"uniqueItems": true}"#, "[9007199254740992, 9007199254740993]", "fits"),
        (r#"{"minimum": 0}"#, "1e9999999999999999999", "too costly"),
    ] {
        assert_eq!(verdict(&compile(schema).unwrap(), value), expected, "{schema} {value}");
    }
}

#[test]
fn costly_schemas_are_refused_and_never_crash() {
    let definitions = |count: usize, body: &dyn Fn(usize) -> String| {
        let all: Vec<_> =
            (0..count).map(|index| format!(r#""{index}": {}"#, body(index + 1))).collect();
        format!(
            r##"{{"$ref": "#/$defs/0", "$defs": {{{}, "{count}": {{"type": "string"}}}}}}"##,
            all.join(",")
        )
    };
    let to = |index: usize| format!(r##"{{"$ref":"#/$defs/{index}"}}"##);
    let nested = format!("{}{}", "[".repeat(99), "]".repeat(99));
    let ring = |next: usize| {
        if next == 60 {
            format!(r#"{{"items":{},"minItems":1}}"#, to(0))
        } else {
            format!(r#"{{"allOf":[{}]}}"#, to(next))
        }
    };
    let cases = [
        (definitions(50, &|next| format!(r#"{{"anyOf": [{0}, {0}]}}"#, to(next))), "1".to_owned()),
        (definitions(50, &|next| format!(r#"{{"allOf": [{0}, {0}]}}"#, to(next))), "1".to_owned()),
        (
            definitions(50, &|next| format!(r#"{{"allOf": [{0}, {0}]}}"#, to(next)))
                .replace(r#"{"type": "string"}"#, "false"),
            "1".to_owned(),
        ),
        (
            definitions(50, &|next| format!(r#"{{"allOf": [{0}, {0}]}}"#, to(next)))
                .replace(r#"{"type": "string"}"#, "{}")
                .replacen("{", r#"{"not": {"$ref": "\u0023/$defs/0"},"#, 1),
            "1".to_owned(),
        ),
        (
            definitions(50, &|next| {
                format!(r#"{{"anyOf": [{0}, {0}], "unevaluatedProperties": false}}"#, to(next))
            }),
            "{}".to_owned(),
        ),
        (definitions(4000, &|next| format!(r#"{{"allOf":[{}]}}"#, to(next))), "1".to_owned()),
        (definitions(6000, &to), "1".to_owned()),
        (definitions(60, &ring), nested),
        (r##"{"not": {"$ref": "#"}, "type": "string"}"##.to_owned(), "1".to_owned()),
        (r#"{"pattern": "^(?=(a+)+$)"}"#.to_owned(), format!("\"{}b\"", "a".repeat(20_000))),
        (r#"{"pattern": "^(a*)*\\1b$"}"#.to_owned(), format!("\"{}\"", "a".repeat(60))),
    ];
    for (schema, value) in cases {
        match compile(&schema) {
            Ok(compiled) => {
                assert_ne!(verdict(&compiled, &value), "fits", "{}", clip(&schema, 100))
            }
            Err(error) => assert_eq!(error.reason(), ErrorReason::InvalidSchema),
        }
    }
}
