use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::*;
use crate::contract::{json::Parser, results::schema::as_on_server};

fn compile(schema: &Value) -> Schema {
    Schema::compile(&schema.to_string(), "", Direction::Output, &as_on_server, &Limits::default())
        .unwrap_or_else(|error| panic!("{schema}: {error}"))
}

fn diff(old: &Value, new: &Value, direction: Direction) -> Vec<String> {
    let found = breaks(&compile(old), &compile(new), direction, &Limits::default());
    found.into_iter().map(|it| format!("{}: {}", it.pointer, it.message)).collect()
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required })
}

fn closed(mut schema: Value) -> Value {
    schema["additionalProperties"] = false.into();
    schema
}

fn pets(lives: Value, with_dog: bool) -> Value {
    let pet = |kind: &str, more: Value| {
        object(json!({ "kind": { "const": kind }, "more": more }), &["kind"])
    };
    let names = ["cat", "fish"].into_iter().chain(with_dog.then_some("dog"));
    json!({
        "oneOf": names.map(|name| json!({ "$ref": format!("#/$defs/{name}") })).collect::<Vec<_>>(),
        "$defs": { "cat": pet("cat", lives), "dog": pet("dog", json!({})), "fish": pet("fish", json!({})) },
    })
}

fn tree(name: Value, at: &str) -> Value {
    let children = json!({ "type": "array", "items": { "$ref": format!("#/$defs/{at}") } });
    json!({ "$ref": format!("#/$defs/{at}"), "$defs": { at: object(json!({ "name": name, "children": children }), &["name"]) } })
}

/// Each is the wider schema, a narrower one, and where the step back from that breaks.
fn narrowings() -> Vec<(Value, Value, &'static str)> {
    let (text, int) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let when = |then: Value| json!({ "if": { "required": ["a"] }, "then": then });
    vec![
        (
            object(json!({ "a": int }), &[]),
            object(json!({ "a": int, "b": text }), &[]),
            "/b: the new schema allows any value",
        ),
        (
            object(json!({ "a": int }), &[]),
            object(json!({ "a": int }), &["a"]),
            "/a: the new schema allows leaving this out, and the old one does not",
        ),
        (
            object(json!({ "a": int }), &[]),
            closed(object(json!({ "a": int }), &[])),
            "/*: the new schema allows this to be present",
        ),
        (
            closed(object(json!({ "a": int, "b": int }), &[])),
            closed(object(json!({ "a": int }), &[])),
            "/b: ",
        ),
        (
            json!({ "enum": ["a", "b", 1] }),
            json!({ "enum": [1.0, "a"] }),
            ": the new schema allows \"b\"",
        ),
        (
            json!({ "type": "string", "pattern": "^a" }),
            json!({ "enum": ["ab", "ac"] }),
            ": the new schema allows a string that is not listed",
        ),
        (json!({ "type": "number" }), int.clone(), ": the new schema allows a fraction"),
        (
            json!({ "type": "number", "minimum": 0 }),
            json!({ "type": "number", "exclusiveMinimum": 0 }),
            ": the new schema allows numbers of at most 0",
        ),
        (
            json!({ "maximum": 9007199254740993_u64 }),
            json!({ "maximum": 9007199254740992_u64 }),
            ": the new schema allows numbers over",
        ),
        (
            json!({ "multipleOf": 0.01 }),
            json!({ "multipleOf": 0.05 }),
            ": the new schema allows numbers that are no multiple",
        ),
        (
            json!({ "maxLength": 9 }),
            json!({ "maxLength": 5, "minLength": 1 }),
            ": the new schema allows fewer than 1 characters or more than 5",
        ),
        (
            text.clone(),
            json!({ "type": "string", "format": "date" }),
            ": it cannot be proved that the new schema keeps to `format`",
        ),
        (
            json!({ "items": { "type": "number" } }),
            json!({ "items": int, "uniqueItems": true }),
            ": the new schema allows repeated items",
        ),
        (
            json!({ "items": int, "maxItems": 2 }),
            json!({ "prefixItems": [int, int], "items": false }),
            "",
        ),
        (
            json!({ "anyOf": [text, int, { "type": "null" }] }),
            json!({ "type": ["string", "null"] }),
            ": the new schema allows an integer",
        ),
        (
            json!({ "type": "string", "nullable": true }),
            text.clone(),
            ": the new schema allows null",
        ),
        (pets(int.clone(), true), pets(int.clone(), false), "/kind: the new schema allows \"dog\""),
        (
            pets(int.clone(), true),
            pets(json!({ "type": "integer", "maximum": 9 }), true),
            "/more: the new schema allows numbers over 9",
        ),
        (
            tree(text.clone(), "Tree"),
            tree(json!({ "type": "string", "minLength": 1 }), "Node"),
            "/name: ",
        ),
        (
            json!({ "additionalProperties": { "type": "number" } }),
            json!({ "additionalProperties": int }),
            "/*: ",
        ),
        (
            json!({ "not": { "const": 1 } }),
            json!({ "not": { "enum": [1, 2] } }),
            ": it cannot be proved",
        ),
        (
            when(json!({ "required": ["b"] })),
            when(json!({ "required": ["b", "c"] })),
            ": it cannot be proved",
        ),
        (
            object(json!({ "a": { "$ref": "a@1" } }), &[]),
            object(json!({ "a": { "$ref": "a@1" } }), &["a"]),
            "/a: ",
        ),
    ]
}

#[test]
fn everyday_narrowings_are_proved_safe() {
    for (wide, narrow, _) in narrowings() {
        assert_eq!(diff(&wide, &narrow, Direction::Output), [""; 0], "{wide} to {narrow}");
        assert_eq!(diff(&narrow, &wide, Direction::Input), [""; 0], "{narrow} to {wide}");
    }
}

#[test]
fn a_widening_breaks_at_its_place() {
    for (wide, narrow, expected) in narrowings().into_iter().filter(|it| !it.2.is_empty()) {
        let found = diff(&narrow, &wide, Direction::Output);
        assert!(
            found.iter().any(|line| line.starts_with(expected)),
            "{narrow} to {wide}: {found:?}"
        );
    }
}

#[test]
fn schemas_that_mean_the_same_break_nothing() {
    let odd = |title: &str| json!({ "title": title, "oneOf": [{ "minLength": 1 }, { "pattern": "a" }], "allOf": [{ "properties": { "a": { "title": title } } }], "unevaluatedProperties": false });
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    for (a, b) in [
        (odd("Old"), odd("New")),
        (
            json!({ "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] }),
            json!({ "oneOf": [{ "required": ["b"] }, { "required": ["a"] }] }),
        ),
        (
            json!({ "type": "integer", "minimum": 1 }),
            json!({ "type": "integer", "exclusiveMinimum": 0 }),
        ),
        (json!({ "type": "boolean" }), json!({ "enum": [false, true] })),
        (
            json!({ "$schema": draft_7, "items": [{ "const": 1 }], "additionalItems": false }),
            json!({ "prefixItems": [{ "const": 1 }], "items": false }),
        ),
        (json!({ "name": "n", "schema": { "type": "INTEGER" } }), json!({ "type": "integer" })),
    ] {
        assert_eq!(
            [diff(&a, &b, Direction::Output), diff(&b, &a, Direction::Output)].concat(),
            [""; 0],
            "{a}"
        );
    }
}

#[test]
fn generated_schemas_survive_new_wording_and_a_new_field() {
    for line in include_str!("../../../../../tests/data/generated-schemas.jsonl").lines() {
        let old = serde_json::from_str::<Value>(line).unwrap()["schema"].take();
        let reworded =
            old.to_string().replace(r#""type":"string""#, r#""type":"string","description":"New""#);
        let new: Value =
            serde_json::from_str(&reworded.replace(r#""maximum":9"#, r#""maximum":7"#)).unwrap();
        assert_eq!(diff(&old, &new, Direction::Output), [""; 0], "{new}");
    }
}

#[test]
fn a_keyword_that_the_draft_passes_over_proves_nothing() {
    let ignored = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/any", "type": "string", "definitions": { "any": {} },
    });
    assert_ne!(diff(&json!({ "type": "string" }), &ignored, Direction::Output), [""; 0]);
}

#[test]
fn another_named_schema_is_not_taken_on_trust() {
    assert_ne!(
        diff(&json!({ "$ref": "a@1" }), &json!({ "$ref": "a@2" }), Direction::Output),
        [""; 0]
    );
}

/// Draws from so few names and numbers that schemas often overlap, and values often fit.
struct Dice(StdRng);

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn some<T>(&mut self, most: usize, mut draw: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(1..=most)).map(|_| draw(self)).collect()
    }

    fn key(&mut self) -> String {
        self.pick(&["a", "b", "ab"]).into()
    }

    fn value(&mut self, depth: usize) -> Value {
        match self.0.random_range(0..if depth == 0 { 1 } else { 4 }) {
            0 => self.pick(
                json!([null, true, false, -1, 0, 1, 2, 0.5, 1.5, "", "a", "b", "ab", [], {}])
                    .as_array()
                    .unwrap(),
            ),
            1 => self.some(3, |dice| dice.value(depth - 1)).into(),
            _ => self.some(3, |dice| (dice.key(), dice.value(depth - 1))).into_iter().collect(),
        }
    }

    /// A reference to the root stands only below a key or an index, where it cannot loop.
    fn schema(&mut self, depth: usize, is_below: bool) -> Value {
        match self.0.random_range(0..12) {
            0 => self.pick(&[true, false]).into(),
            1 if is_below => json!({ "$ref": "#" }),
            _ => self.some(3, |dice| dice.keyword(depth, is_below)).into_iter().collect(),
        }
    }

    fn keyword(&mut self, depth: usize, is_below: bool) -> (&'static str, Value) {
        let types = json!([
            "null",
            "boolean",
            "integer",
            "number",
            "string",
            "array",
            "object",
            "object",
            ["string", "null"]
        ]);
        match self.0.random_range(0..if depth == 0 { 8 } else { 16 }) {
            0 | 1 => ("type", self.pick(types.as_array().unwrap())),
            2 => ("enum", self.some(3, |dice| dice.value(0)).into()),
            3 => (
                self.pick(&["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
                self.pick(&[json!(0), json!(1), json!(0.5)]),
            ),
            4 => (self.pick(&super::super::vocabulary::COUNTS), self.pick(&[0, 1, 2]).into()),
            5 => ("required", json!([self.key()])),
            6 => ("const", self.value(1)),
            7 => self.pick(&[
                ("pattern", json!("^a")),
                ("uniqueItems", json!(true)),
                ("multipleOf", json!(2)),
                ("multipleOf", json!(0.5)),
                ("dependentRequired", json!({ "a": ["b"] })),
            ]),
            8..=10 => (
                self.pick(&["properties", "properties", "patternProperties"]),
                self.some(2, |dice| (dice.key(), dice.schema(depth - 1, true)))
                    .into_iter()
                    .collect(),
            ),
            11 | 12 => (
                self.pick(&[
                    "items",
                    "additionalProperties",
                    "additionalProperties",
                    "contains",
                    "propertyNames",
                    "unevaluatedProperties",
                ]),
                self.schema(depth - 1, true),
            ),
            13 => (self.pick(&["not", "if", "then", "else"]), self.schema(depth - 1, is_below)),
            _ => (
                self.pick(&["anyOf", "oneOf", "allOf", "prefixItems"]),
                self.some(3, |dice| dice.schema(depth - 1, is_below)).into(),
            ),
        }
    }

    /// Changes one keyword, at the top or further down.
    fn edit(&mut self, schema: &mut Value) {
        let Value::Object(keywords) = schema else { return *schema = self.schema(1, false) };
        let is_applicator = |keyword: &str| {
            super::super::vocabulary::holds(keyword) != super::super::vocabulary::Holds::Value
        };
        let inner = keywords.iter_mut().filter(|(keyword, _)| is_applicator(keyword)).flat_map(
            |(keyword, operand)| match operand {
                Value::Array(schemas) => schemas.iter_mut().collect(),
                Value::Object(_) if keyword.ends_with("roperties") && keyword.starts_with('p') => {
                    operand.as_object_mut().unwrap().values_mut().collect()
                }
                _ => vec![operand],
            },
        );
        let mut inner: Vec<_> = inner.collect();
        if !inner.is_empty() && self.0.random_bool(0.6) {
            let index = self.0.random_range(0..inner.len());
            return self.edit(inner.swap_remove(index));
        }
        let (keyword, operand) = self.keyword(1, false);
        keywords.insert(keyword.into(), operand);
    }
}

#[test]
fn no_value_refutes_a_change_that_was_proved_safe() {
    let mut dice = Dice(StdRng::seed_from_u64(12));
    let draw = |_| Parser::strict(&dice.value(2).to_string(), 9).whole().unwrap();
    let values: Vec<_> = (0..200).map(draw).collect();
    let (rounds, mut witnessed) = (1500, 0);
    for _ in 0..rounds {
        let first = dice.schema(2, false);
        let mut second = first.clone();
        (0..dice.0.random_range(1..3)).for_each(|_| dice.edit(&mut second));
        let pair = [compile(&first), compile(&second)];
        let fits = pair
            .each_ref()
            .map(|schema| values.iter().map(|it| schema.accepts(it)).collect::<Vec<_>>());
        for (old, new) in [(0, 1), (1, 0)] {
            if breaks(&pair[old], &pair[new], Direction::Output, &Limits::default()).is_empty() {
                let refuting = (0..values.len()).find(|at| fits[new][*at] && !fits[old][*at]);
                assert_eq!(
                    refuting.map(|at| values[at].to_string()),
                    None,
                    "{first} and {second}, from {old}"
                );
                witnessed += usize::from(fits[new].contains(&true));
            }
        }
    }
    assert!(witnessed > rounds / 2, "only {witnessed} proofs were put to the test");
}
