//! Rewrites what OpenAPI, Gemini and JavaScript mean into standard JSON Schema.

use super::{
    patterns,
    vocabulary::{COUNTS, for_each_schema},
};
use crate::contract::json::{Json, Parser};

pub const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
/// Keywords that apply other schemas to the same value, any of which may refuse a null.
const IN_PLACE: [&str; 8] = ["$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"];

pub fn standardise(document: &mut Json) {
    for_each_schema(document, &mut |schema, _| {
        lower_types(schema);
        unquote_numbers(schema);
        join_exclusive_bounds(schema);
        admit_null(schema);
        rewrite_patterns(schema);
    });
}

fn lower_types(schema: &mut Json) {
    let names = match schema.get_mut("type") {
        Some(Json::Array(names)) => names.as_mut_slice(),
        Some(name) => std::slice::from_mut(name),
        None => return,
    };
    for name in names {
        let is_meant = |known: &&str| name.as_str().is_some_and(|n| n.eq_ignore_ascii_case(known));
        if let Some(known) = TYPES.into_iter().find(is_meant) {
            *name = known.into();
        }
    }
}

/// Gemini writes counts as strings, and also the members of an enum of numbers.
fn unquote_numbers(schema: &mut Json) {
    let unquote = |value: &mut Json| {
        if let Some(Ok(number @ Json::Number(_))) =
            value.as_str().map(|text| Parser::strict(text, 0).whole())
        {
            *value = number;
        }
    };
    for keyword in COUNTS {
        schema.get_mut(keyword).into_iter().for_each(unquote);
    }
    if matches!(schema.get("type").and_then(Json::as_str), Some("integer" | "number"))
        && let Some(Json::Array(members)) = schema.get_mut("enum")
    {
        members.iter_mut().for_each(unquote);
    }
}

/// In OpenAPI 3.0, `exclusiveMinimum` is a flag on `minimum`.
fn join_exclusive_bounds(schema: &mut Json) {
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        match schema.get(flag).cloned() {
            Some(Json::Bool(false)) => _ = schema.remove(flag),
            Some(Json::Bool(true)) if let Some(limit) = schema.remove(bound) => {
                *schema.entry(flag) = limit
            }
            _ => {}
        }
    }
}

/// OpenAPI's `nullable`.
fn admit_null(schema: &mut Json) {
    if schema.get("nullable") != Some(&Json::Bool(true)) {
        return;
    }
    schema.remove("nullable");
    if let Some(name @ Json::String(_)) = schema.get_mut("type") {
        *name = Json::Array(vec![name.clone()]);
    }
    if let Some(only) = schema.remove("const") {
        *schema.entry("enum") = Json::Array(vec![only]);
    }
    for (keyword, null) in [("type", "null".into()), ("enum", Json::Null)] {
        if let Some(Json::Array(members)) = schema.get_mut(keyword)
            && !members.contains(&null)
        {
            members.push(null);
        }
    }
    let applied: Vec<_> = IN_PLACE
        .into_iter()
        .filter_map(|keyword| Some((keyword, schema.remove(keyword)?)))
        .collect();
    let mut branches = match &applied[..] {
        [] => return,
        [("anyOf", Json::Array(branches))] => branches.clone(),
        _ => vec![Json::object(applied)],
    };
    branches.push(Json::object([("type", "null".into())]));
    *schema.entry("anyOf") = Json::Array(branches);
}

fn rewrite_patterns(schema: &mut Json) {
    if let Some(Json::String(pattern)) = schema.get_mut("pattern") {
        *pattern = patterns::standardise(pattern);
    }
    if let Some(Json::Object(members)) = schema.get_mut("patternProperties") {
        members
            .iter_mut()
            .for_each(|(pattern, _)| *pattern = patterns::standardise(pattern).into());
    }
}
