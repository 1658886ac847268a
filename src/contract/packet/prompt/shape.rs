//! Says in words what a schema asks for. Small models copy a schema that they are shown, and follow
//! a sentence.

use crate::contract::json::Json;

/// Past these, the schema itself is easier to read.
const MAX_BYTES: usize = 1500;
const MAX_DEPTH: usize = 8;

const UNSAID: [&str; 6] = ["$schema", "$id", "$comment", "$defs", "definitions", "title"];
const DETAILS: [(&str, &str); 9] = [
    ("minimum", "at least "),
    ("maximum", "at most "),
    ("exclusiveMinimum", "over "),
    ("exclusiveMaximum", "under "),
    ("minItems", "fewest items "),
    ("maxItems", "most items "),
    ("format", "in the format "),
    ("default", "by default "),
    ("description", ""),
];

/// Such as `object with the keys "n" (integer)`. `None` if words would leave something out.
pub fn in_words(schema: &Json) -> Option<String> {
    describe(schema, schema, MAX_DEPTH)
}

/// The keys at the top of an object, for a schema that must be shown.
pub fn keys_in_words(schema: &Json) -> Option<String> {
    let keys = schema.get("properties").filter(|_| schema.get("type") == Some(&"object".into()))?;
    let keys: Vec<_> = keys.keys().map(|key| one_line(&key.into())).collect();
    Some(with_keys(&keys)).filter(|words| !keys.is_empty() && words.len() <= MAX_BYTES)
}

fn describe(schema: &Json, root: &Json, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1)?;
    let inner = |schema| describe(schema, root, depth);
    let (mut words, said): (_, &[&str]) = if let Some(target) = schema.get("$ref") {
        let mut steps = target.as_str()?.strip_prefix("#/")?.split('/');
        (inner(steps.try_fold(root, Json::get)?)?, &["$ref"])
    } else if let Some(branches) = schema.get("anyOf") {
        (gather(branches.children().map(inner))?.join(" or "), &["anyOf"])
    } else if let Some(only) = schema.get("const") {
        (scalar(only)?, &["const", "type"])
    } else if let Some(values) = schema.get("enum") {
        let values = gather(values.children().map(scalar))?;
        (format!("one of {}", joined(&values, "or")), &["enum", "type"])
    } else {
        let types = schema.get("type")?;
        let names = types.children().chain([types]).filter_map(Json::as_str);
        let kinds = names.map(|name| match (name, schema.get("items")) {
            ("object", _) => object(schema, inner),
            ("array", Some(item)) => Some(format!("list, each {}", inner(item)?)),
            ("array", None) => Some("list".into()),
            _ => Some(name.into()),
        });
        (
            gather(kinds)?.join(" or "),
            &["type", "items", "properties", "required", "additionalProperties"],
        )
    };
    for (keyword, operand) in schema.members()? {
        match DETAILS.iter().find(|(name, _)| name == keyword) {
            Some((_, lead)) => words += &format!(", {lead}{}", scalar(operand)?),
            None if said.iter().chain(&UNSAID).any(|name| name == keyword) => {}
            None => return None,
        }
    }
    Some(words).filter(|words| words.len() <= MAX_BYTES)
}

fn object<'a>(schema: &'a Json, inner: impl Fn(&'a Json) -> Option<String>) -> Option<String> {
    let properties = schema.get("properties").unwrap_or(&Json::Null);
    let required =
        || schema.get("required").into_iter().flat_map(Json::children).filter_map(Json::as_str);
    let members = properties.members().unwrap_or_default().iter().map(|(key, member)| {
        let optional = if required().any(|name| name == key) { "" } else { ", optional" };
        Some(format!("{} ({}{optional})", one_line(&key.as_str().into()), inner(member)?))
    });
    let members = gather(members)?;
    let says_all = required().all(|name| properties.get(name).is_some())
        && matches!(schema.get("additionalProperties"), None | Some(Json::Bool(_)));
    says_all.then(|| if members.is_empty() { "object".into() } else { with_keys(&members) })
}

/// Stops at the first piece that takes the whole past the limit, so references cannot multiply the work.
fn gather(pieces: impl Iterator<Item = Option<String>>) -> Option<Vec<String>> {
    let mut bytes = 0;
    pieces
        .map(|piece| {
            bytes += piece.as_ref()?.len();
            piece.filter(|_| bytes <= MAX_BYTES)
        })
        .collect()
}

fn with_keys(keys: &[String]) -> String {
    format!("object with the key{} {}", if keys.len() == 1 { "" } else { "s" }, joined(keys, "and"))
}

fn joined(pieces: &[String], conjunction: &str) -> String {
    match pieces {
        [first @ .., last] if !first.is_empty() => {
            format!("{} {conjunction} {last}", first.join(", "))
        }
        _ => pieces.concat(),
    }
}

fn scalar(value: &Json) -> Option<String> {
    (!value.is_container()).then(|| one_line(value))
}

/// JSON leaves some line breaks unescaped.
fn one_line(value: &Json) -> String {
    value.to_string().replace(['\u{85}', '\u{2028}', '\u{2029}'], " ")
}

#[cfg(test)]
#[test]
fn a_schema_is_put_in_words_only_if_they_say_all_of_it() {
    let words = |text| in_words(&crate::contract::json::Parser::lenient(text, 9).whole().unwrap());
    for (schema, expected) in [
        (
            "{type: 'object', properties: {a: {type: ['string', 'null']}, b: {$ref: '#/$defs/b'}}, required: ['a'],
                $defs: {b: {title: 'B', enum: ['x', 1]}}}",
            Some(r#"object with the keys "a" (string or null) and "b" (one of "x" or 1, optional)"#),
        ),
        (
            r"{type: 'array', items: {type: 'integer', minimum: 0, description: 'In\ncents'}}",
            Some(r#"list, each integer, at least 0, "In\ncents""#),
        ),
        ("{type: 'string', pattern: '^a'}", None),
        ("{type: 'object', required: ['a']}", None),
        ("{type: 'object', additionalProperties: {type: 'string'}}", None),
        ("{$ref: '#/$defs/a', $defs: {a: {type: 'array', items: {$ref: '#/$defs/a'}}}}", None),
    ] {
        assert_eq!(words(schema).as_deref(), expected, "{schema}");
    }
}
