//! Reads a tool's arguments as models write them.

use serde_json::{Map, Value};

use crate::contract::error::{Error, Result};

/// An error names its argument.
pub fn read<A: serde::de::DeserializeOwned + schemars::JsonSchema>(
    mut given: Map<String, Value>,
) -> Result<A> {
    let schema = schemars::schema_for!(A).to_value();
    let has = |list: &Value, word: &str| {
        list == word || list.as_array().is_some_and(|all| all.iter().any(|it| it == word))
    };
    given.retain(|name, value| !(value.is_null() || value == "") || has(&schema["required"], name));
    for (name, value) in &mut given {
        let wants = |kind| has(&schema["properties"][name]["type"], kind);
        let meant = match &*value {
            Value::String(text) if wants("integer") || wants("number") || wants("boolean") => {
                text.trim().to_lowercase().parse().ok()
            }
            Value::String(text)
                if has(&schema["properties"][name]["enum"], &text.to_lowercase()) =>
            {
                Some(text.to_lowercase().into())
            }
            Value::Number(number) if wants("integer") => {
                number.to_string().strip_suffix(".0").and_then(|whole| whole.parse().ok())
            }
            // A fraction has been through a double, and may no longer be as it was written.
            Value::Number(number) if wants("string") && !number.is_f64() => {
                Some(number.to_string().into())
            }
            Value::Bool(truth) if wants("string") => Some(truth.to_string().into()),
            _ => None,
        };
        meant.into_iter().for_each(|meant| *value = meant);
    }
    serde_path_to_error::deserialize(Value::Object(given)).map_err(|error| {
        Error::invalid(error.path().to_string().trim_start_matches('.'), error.inner())
    })
}
