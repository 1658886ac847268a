//! Finds where a schema would check less than it seems to.

use compact_str::CompactString;

use super::dialects::TYPES;
use super::vocabulary::{Holds, constraining, constrains, for_each_schema, holds, is_annotation};
use crate::contract::{json::Json, text::clip};

/// `root` is the pointer to the schema in its file.
pub fn objection(schema: &mut Json, root: &str) -> Option<String> {
    let mut misspelling = None;
    for_each_schema(schema, &mut |schema, place| {
        let mut members = schema.members().unwrap_or_default().iter();
        if misspelling.is_none()
            && let Some((key, keyword)) =
                members.find_map(|(key, operand)| Some((key, meant_keyword(key, operand)?)))
        {
            let place = clip(&format!("{root}{place}/{key}"), 200);
            misspelling = Some(format!(
                "at {place}: {key:?} is no keyword, and would check nothing: did you mean {keyword:?}? If it is a note, put \"x-\" before it"
            ));
        }
    });
    misspelling.or_else(|| {
        let is_field = |(key, operand): &&(CompactString, Json)| {
            !is_annotation(key) || operand.as_str().is_some_and(|name| TYPES.contains(&name))
        };
        let unknown = clip(&schema.members()?.iter().find(is_field)?.0, 64);
        (!schema.keys().any(constrains)).then(|| {
            format!(
                "at {root}/{unknown}: {unknown:?} is no keyword, and the schema has none that \
                 constrains, so anything would fit. An object's fields go under \"properties\", as in \
                 {{\"properties\": {{{unknown:?}: {{\"type\": \"string\"}}}}}}"
            )
        })
    })
}

fn meant_keyword(key: &str, operand: &Json) -> Option<&'static str> {
    if constrains(key) || is_annotation(key) || key.len() > 32 {
        return None;
    }
    let key = key.to_lowercase();
    let edits = |keyword: &&str| strsim::osa_distance(&key, &keyword.to_lowercase());
    let is_near = |keyword: &&str| keyword.len().abs_diff(key.len()) <= 4 && edits(keyword) <= 1;
    // Words such as `note` and `in` are an edit away from `not` and `if`, which take a schema.
    let is_plain_word = |keyword: &&str| {
        keyword.len() <= 4 && holds(keyword) == Holds::Schemas && operand.members().is_none()
    };
    constraining().filter(is_near).filter(|keyword| !is_plain_word(keyword)).min_by_key(edits)
}
