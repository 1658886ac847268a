use serde_json::{Value, json};

use super::{compile, verdict};
use crate::contract::{
    limits::Limits,
    results::schema::{Direction, Schema, as_on_server, version_before},
};

fn count() -> Value {
    json!({ "type": "object", "properties": { "n": { "type": "integer" } }, "required": ["n"] })
}

fn fits(schema: &Value, value: &Value) -> bool {
    let compiled = compile(&schema.to_string()).unwrap_or_else(|error| panic!("{schema}: {error}"));
    compiled.vet("").unwrap();
    verdict(&compiled, &value.to_string()) == "fits"
}

fn refusal(schema: &Value) -> String {
    let vetted = compile(&schema.to_string()).and_then(|schema| schema.vet(""));
    vetted.map_or_else(|error| error.to_string(), |()| "taken".into())
}

#[test]
fn a_providers_wrapper_is_taken_off() {
    let named = json!({ "name": "count", "strict": true, "schema": count() });
    let response_format = json!({ "type": "json_schema", "json_schema": named });
    for wrapped in [
        json!({ "response_format": response_format }),
        response_format,
        named,
        json!({ "text": { "format": { "type": "json_schema", "name": "count", "schema": count() } } }),
        json!({ "type": "function", "function": { "name": "count", "parameters": count() } }),
        json!({ "type": "function", "name": "count", "parameters": count() }),
        json!({ "name": "count", "description": "A count", "input_schema": count() }),
        json!({ "name": "count", "inputSchema": count(), "annotations": {} }),
        json!({ "name": "count", "inputSchema": {}, "outputSchema": count() }),
    ] {
        let schema = compile(&wrapped.to_string()).unwrap();
        assert_eq!(schema.rewritten(), Some(count().to_string().as_str()), "{wrapped}");
    }
}

#[test]
fn a_tools_input_schema_is_taken_for_an_input() {
    let tool = json!({ "name": "count", "inputSchema": count(), "outputSchema": {} }).to_string();
    let schema = Schema::compile(&tool, "", Direction::Input, &as_on_server, &Limits::default());
    assert_eq!(schema.unwrap().rewritten(), Some(count().to_string().as_str()));
}

#[test]
fn openapi_and_gemini_mean_what_their_authors_meant() {
    let component = json!({ "$ref": "#/components/schemas/N", "components": { "schemas": { "N": { "type": "integer", "nullable": true } } } });
    for (schema, good, bad) in [
        (json!({ "type": "string", "enum": ["a"], "nullable": true }), json!(null), json!("b")),
        (json!({ "allOf": [count()], "nullable": true }), json!(null), json!({})),
        (json!({ "$ref": "count@1", "nullable": true }), json!(null), json!("1")),
        (json!({ "type": "string", "nullable": false }), json!(""), json!(null)),
        (component, json!(null), json!("1")),
        (json!({ "minimum": 0, "exclusiveMinimum": true }), json!(0.5), json!(0)),
        (
            json!({ "type": "ARRAY", "minItems": "1", "items": { "type": "INTEGER", "format": "enum", "enum": ["7"] } }),
            json!([7]),
            json!([]),
        ),
        (
            json!({ "const": { "type": "STRING", "nullable": true } }),
            json!({ "type": "STRING", "nullable": true }),
            json!(null),
        ),
        (
            json!({ "patternProperties": { r"^[\w-.]\:$": false } }),
            json!({ "a": 1 }),
            json!({ "-:": 1 }),
        ),
    ] {
        assert_eq!((fits(&schema, &good), fits(&schema, &bad)), (true, false), "{schema}");
    }
}

#[test]
fn a_pattern_means_what_it_does_in_javascript_without_the_u_flag() {
    for (pattern, good, bad) in [
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[+-\d]$", "-", ","),
        (r"^\<b\>\_\-\ \é$", "<b>_- é", "b"),
        (r"^{\w+}]a{2}$", "{x}]aa", "{x}]a{2}"),
        (r"^a{,2}$", "a{,2}", "aa"),
        (r"^[^]$", "\n", ""),
        (r"^a[]?$", "a", "a]"),
        (r"^(a)\1\101\8$", "aaA8", "aa"),
        (r"^\e\xZ\u1\k$", "exZu1k", ""),
        (r"^\ud83d\ude00[\uD800-\uDBFF][\uDC00-\uDFFF]$", "😀📦", "😀a"),
        (r"^[^\ud800-\udfff]+$", "é", "📦"),
        // These are of other dialects, where nobody means the letters.
        (r"\A\p{Lu}\u{e9}\Z", "Éé", "Ap{Lu}"),
        (r"^\pL[[:alpha:]_]+$", "éa_", "pL:]"),
    ] {
        let schema = json!({ "pattern": pattern });
        assert_eq!(
            (fits(&schema, &good.into()), fits(&schema, &bad.into())),
            (true, false),
            "{pattern}"
        );
    }
}

#[test]
fn a_schema_that_checks_less_than_it_seems_to_is_refused() {
    for (schema, expected) in [
        (
            json!({ "type": "object", "requierd": ["n"] }),
            r#"at /requierd: "requierd" is no keyword, and would check nothing: did you mean "required"?"#,
        ),
        (
            json!({ "items": { "oneof": [] } }),
            r#"at /items/oneof: "oneof" is no keyword, and would check nothing: did you mean "oneOf"?"#,
        ),
        (
            json!({ "name": "a", "schema": { "$defs": { "a": { "min_length": 1 } } } }),
            r#"at /schema/$defs/a/min_length: "#,
        ),
        (json!({ "type": "array", "item": {} }), r#"did you mean "items"?"#),
        (
            json!({ "n": "integer" }),
            r#"at /n: "n" is no keyword, and the schema has none that constrains"#,
        ),
        (json!({ "id": "integer", "title": "string" }), "at /id: "),
        (json!({ "title": "Doc", "text": { "type": "string" } }), "at /text: "),
    ] {
        assert!(refusal(&schema).contains(expected), "{}", refusal(&schema));
    }
}

#[test]
fn other_unknown_keywords_are_annotations() {
    for schema in [
        json!({ "type": "string", "readonly": true, "example": { "tpye": 1 }, "_type": 1, "x-enum": [], "unit": "kg" }),
        json!({ "type": "string", "id": "a", "note": "Short", "in": "query", "when": "later" }),
        json!({ "properties": { "requierd": {}, "Type": {} }, "default": { "oneof": 1 } }),
        json!({ "title": "Anything", "x-owner": "billing" }),
    ] {
        assert_eq!(refusal(&schema), "taken");
    }
}

#[test]
fn an_invalid_schema_is_told_what_is_wrong() {
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    for (schema, expected) in [
        (
            json!({ "type": "strng" }),
            r#"at /type: "strng" is no type. The types are object, array, string, number, integer, boolean, null. Did you mean "string"?"#,
        ),
        (json!({ "items": { "type": ["null", "int"] } }), r#"at /items/type: "int" is no type"#),
        (
            json!({ "$schema": draft_7, "items": { "type": "text" } }),
            r#"at /items/type: "text" is no type"#,
        ),
        (json!({ "$schema": draft_7, "items": 5 }), "at /items: 5 is not of type"),
        (
            json!({ "dependencies": { "a": [1] } }),
            r#"at /dependencies/a/0: 1 is not of type "string""#,
        ),
        (
            json!({ "properties": { "n": "integer" } }),
            r#"at /properties/n: "integer" is no schema"#,
        ),
        (
            json!({ "properties": { "n": { "required": true } } }),
            r#"at /properties/n/required: "required" is a list of names"#,
        ),
        (json!({ "items": [{}] }), r#"goes under "prefixItems""#),
        (json!({ "name": "a", "schema": { "type": "strng" } }), r#""strng" is no type"#),
    ] {
        assert!(refusal(&schema).contains(expected), "{}", refusal(&schema));
    }
}

#[test]
fn versions_are_ordered_by_the_value_of_their_numbers() {
    let known = ["a@1", "a@2", "a@10", "a@1.9", "ab@9"];
    for (name, expected) in
        [("a@11", Some("a@10")), ("a@9", Some("a@2")), ("a@1.10", Some("a@1.9")), ("a@0", None)]
    {
        assert_eq!(version_before(name, known.into_iter()), expected, "{name}");
    }
}
