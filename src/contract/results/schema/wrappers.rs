//! Takes a schema out of what model providers and MCP put around it.

use super::{Direction, vocabulary::constrains};
use crate::contract::json::Json;

/// Keys that only ever hold a schema.
const INPUTS: [&str; 3] = ["inputSchema", "input_schema", "parametersJsonSchema"];
const OUTPUTS: [&str; 4] =
    ["outputSchema", "output_schema", "responseSchema", "responseJsonSchema"];
/// Keys that hold a schema, if what stands beside them shows a wrapper.
const COMMON_WORDS: [&str; 3] = ["schema", "parameters", "json_schema"];
/// Keys that hold another wrapper.
const OUTER: [&str; 7] = [
    "response_format",
    "json_schema",
    "function",
    "text",
    "format",
    "output_format",
    "output_config",
];
const WRAPPER_TYPES: [&str; 4] = ["json_schema", "json_object", "function", "custom"];

/// Leaves the schema alone in the document, and gives the pointer to where it stood.
pub fn unwrap(document: &mut Json, direction: Direction) -> String {
    let mut place = String::new();
    for key in path_to_schema(document, direction).unwrap_or_default() {
        *document = document.remove(key).unwrap_or(Json::Null);
        place.extend(["/", key]);
    }
    place
}

fn path_to_schema(value: &Json, direction: Direction) -> Option<Vec<&'static str>> {
    let is_typed =
        value.get("type").and_then(Json::as_str).is_some_and(|kind| WRAPPER_TYPES.contains(&kind));
    let is_keyword = |(key, operand): &(_, Json)| match AsRef::<str>::as_ref(key) {
        "type" => !is_typed,
        "format" => operand.members().is_none(),
        key => constrains(key),
    };
    if value.members()?.iter().any(is_keyword) {
        return None;
    }
    let nested = OUTER
        .into_iter()
        .find_map(|key| Some([vec![key], path_to_schema(value.get(key)?, direction)?].concat()));
    let is_marked = is_typed
        || value.get("name").and_then(Json::as_str).is_some()
        || matches!(value.get("strict"), Some(Json::Bool(_)))
        || value.keys().eq(["schema"]);
    let common = COMMON_WORDS.into_iter().filter(|_| is_marked);
    // A tool may have a schema for each direction.
    let keys: Vec<_> = match direction {
        Direction::Output => OUTPUTS.into_iter().chain(INPUTS).chain(common).collect(),
        Direction::Input => INPUTS.into_iter().chain(common).chain(OUTPUTS).collect(),
    };
    let holds_schema = |key: &&str| matches!(value.get(key), Some(Json::Object(_) | Json::Bool(_)));
    nested.or_else(|| keys.into_iter().find(holds_schema).map(|key| vec![key]))
}
