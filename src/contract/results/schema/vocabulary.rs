//! JSON Schema's keywords: which of them constrain a value, and which hold further schemas.

use std::collections::BTreeSet;

use crate::contract::json::Json;

/// What stands after a keyword.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Value,
    /// One schema, or a list of them.
    Schemas,
    /// Schemas by name.
    SchemaMap,
}

/// Keywords that judge a value with no help from another schema.
pub const ASSERTIONS: [&str; 12] = [
    "type",
    "enum",
    "const",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "format",
];
pub const COUNTS: [&str; 6] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
const OTHER_VALUES: [&str; 12] = [
    "required",
    "dependentRequired",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
];
const APPLICATORS: [&str; 15] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
const MAP_APPLICATORS: [&str; 4] =
    ["properties", "patternProperties", "dependentSchemas", "dependencies"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
const ANNOTATIONS: [&str; 22] = [
    "$schema",
    "$id",
    "id",
    "$anchor",
    "$dynamicAnchor",
    "$recursiveAnchor",
    "$vocabulary",
    "$comment",
    "$defs",
    "definitions",
    "title",
    "description",
    "default",
    "example",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "nullable",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
];

pub fn constraining() -> impl Iterator<Item = &'static str> {
    ASSERTIONS.into_iter().chain(OTHER_VALUES).chain(APPLICATORS).chain(MAP_APPLICATORS)
}

pub fn constrains(key: &str) -> bool {
    constraining().any(|keyword| keyword == key)
}

/// Whether a key is known, or marked by its author, to say nothing about what fits.
pub fn is_annotation(key: &str) -> bool {
    key.starts_with('_')
        || key.starts_with("x-")
        || ANNOTATIONS.iter().any(|known| known.eq_ignore_ascii_case(key))
}

pub fn holds(keyword: &str) -> Holds {
    if APPLICATORS.contains(&keyword) {
        Holds::Schemas
    } else if MAP_APPLICATORS.contains(&keyword) || DEFINITIONS.contains(&keyword) {
        Holds::SchemaMap
    } else {
        Holds::Value
    }
}

/// The steps of a JSON pointer that is written as a URI's fragment.
pub fn pointer_steps(fragment: &str) -> Vec<String> {
    let pointer = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

pub fn pointer_step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

type Visitor<'a> = &'a mut dyn FnMut(&mut Json, &str);

/// Visits each schema object with its pointer, a parent before its children. References lead on to
/// schemas that stand under no keyword, such as OpenAPI's `components`.
pub fn for_each_schema(document: &mut Json, visit: Visitor<'_>) {
    let (mut targets, mut seen) = (vec![Vec::new()], BTreeSet::new());
    while let Some(steps) = targets.pop() {
        let mut place: String = steps.iter().map(|step: &String| pointer_step(step)).collect();
        let Some(target) = steps.iter().try_fold(&mut *document, |at, step| child(at, step)) else {
            continue;
        };
        walk(target, &mut place, &mut |schema, place| {
            visit(schema, place);
            let local =
                schema.get("$ref").and_then(Json::as_str).and_then(|to| to.strip_prefix('#'));
            let steps = local.map(pointer_steps).unwrap_or_default();
            if steps.first().is_some_and(|first| holds(first) == Holds::Value)
                && seen.insert(steps.clone())
            {
                targets.push(steps);
            }
        });
    }
}

fn child<'a>(parent: &'a mut Json, step: &str) -> Option<&'a mut Json> {
    match parent {
        Json::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        _ => parent.get_mut(step),
    }
}

fn walk(schema: &mut Json, place: &mut String, visit: Visitor<'_>) {
    if schema.members().is_some() {
        visit(schema, place);
    }
    let Json::Object(members) = schema else { return };
    let length = place.len();
    for (keyword, operand) in members {
        let mut descend = |step: &str, schema: &mut Json| {
            place.extend(["/", keyword, step]);
            walk(schema, place, visit);
            place.truncate(length);
        };
        match (holds(keyword), operand) {
            (Holds::Schemas, Json::Array(schemas)) => {
                for (index, schema) in schemas.iter_mut().enumerate() {
                    descend(&format!("/{index}"), schema);
                }
            }
            (Holds::Schemas, schema) => descend("", schema),
            (Holds::SchemaMap, Json::Object(schemas)) => {
                schemas.iter_mut().for_each(|(name, schema)| descend(&pointer_step(name), schema));
            }
            _ => {}
        }
    }
}
