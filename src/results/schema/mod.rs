//! JSON Schemas: compiled offline, and applied to exact values within a budget of work.

mod budget;
mod explain;
mod instance;
mod keywords;
mod named;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use compact_str::CompactString;
use jsonschema::{PatternOptions, Validator};

use budget::with_stack_for;
pub use budget::within_budget;
use explain::{explain, why_invalid};
use instance::Exact;
pub use named::{Library, is_schema_name, label};

use crate::{
    error::{Error, Result},
    json::{Json, Parser},
    limits::Limits,
    proto::v1::{ErrorReason, Violation},
    text::clip,
};

pub const MAX_VIOLATIONS: usize = 20;

pub struct Schema {
    validator: Validator<Exact>,
    is_light: bool,
    text_bytes: usize,
    /// The keys that it describes at the top of a value.
    properties: HashSet<String>,
    /// Its own keys and canonical text, if it describes properties anywhere.
    own_text: Option<(HashSet<String>, String)>,
    /// With the named schemas that it refers to, if there are any.
    bundled: Option<String>,
}

impl Schema {
    /// `path` names the field that `text` came from.
    pub fn compile(text: &str, path: &str, library: Library<'_>, limits: &Limits) -> Result<Self> {
        let too_large = || Error::limit(path, "max_schema_bytes", limits.max_schema_bytes);
        if text.len() > limits.max_schema_bytes {
            return Err(too_large());
        }
        let invalid =
            |cause: String| Error::at(ErrorReason::InvalidSchema, path, clip(&cause, 400));
        let mut document = Parser::strict(text, limits.max_json_depth)
            .whole()
            .map_err(|error| invalid(error.describe(text)))?;
        let bundled = named::bundle(&mut document, library, limits)
            .map_err(invalid)?
            .then(|| document.to_string());
        let text = bundled.as_deref().unwrap_or(text);
        if text.len() > limits.max_schema_bytes {
            return Err(too_large().within("with the named schemas that it refers to"));
        }
        let numbers = keywords::Numbers::default();
        let value = numbers.lower(&document).map_err(invalid)?;
        let options = jsonschema::options_for::<Exact>()
            .offline()
            .should_validate_formats(true)
            .with_pattern_options(pattern_options());
        let built = within_budget(*limits.max_check_time, || {
            with_stack_for(text.len(), || keywords::install(options, &numbers).build(&value))
        });
        let validator = built
            .map_err(|cause| invalid(cause.0))?
            .map_err(|error| invalid(why_invalid(&error)))?;
        let is_light = text.len() <= 2048 && !text.contains("pattern") && !text.contains("ef\"");
        let properties: HashSet<_> = described(&document)
            .get("properties")
            .into_iter()
            .flat_map(Json::keys)
            .map(str::to_owned)
            .collect();
        let own_text = text
            .contains("\"properties\"")
            .then(|| (document.keys().map(str::to_owned).collect(), document.canonical()));
        Ok(Self { validator, is_light, text_bytes: text.len(), properties, own_text, bundled })
    }

    pub fn bundled(&self) -> Option<&str> {
        self.bundled.as_deref()
    }

    pub fn has_property(&self, key: &str) -> bool {
        self.properties.contains(key)
    }

    /// Whether a value is this schema said back, perhaps with small changes.
    pub fn is_echoed_by(&self, value: &Json) -> bool {
        let Some((own_keys, own_text)) = &self.own_text else { return false };
        let describes = |(key, value): &(CompactString, Json)| {
            self.has_property(key) && matches!(value, Json::Object(_) | Json::Bool(_))
        };
        let echoed = described(value).get("properties").and_then(Json::members).unwrap_or_default();
        let is_near = !echoed.is_empty()
            && echoed.len() == self.properties.len()
            && !self.has_property("properties")
            && echoed.iter().all(describes);
        is_near
            || (value.keys().count() == own_keys.len()
                && value.keys().all(|key| own_keys.contains(key))
                && instance::canonical(value) == *own_text)
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    /// Whether it is small, with no reference or pattern, so that a small value is checked at once.
    pub fn is_light(&self) -> bool {
        self.is_light
    }

    /// Call this within [`within_budget`].
    pub fn accepts(&self, value: &Json) -> bool {
        with_stack_for(self.text_bytes, || self.validator.is_valid(value))
    }

    /// What is wrong with a value that is not accepted. Call this within [`within_budget`].
    pub fn violations(&self, value: &Json) -> Vec<Violation> {
        let mut violations = Vec::new();
        with_stack_for(self.text_bytes, || {
            self.validator
                .iter_errors(value)
                .take(MAX_VIOLATIONS)
                .for_each(|error| explain(&error, &mut violations));
        });
        violations.truncate(MAX_VIOLATIONS);
        violations
    }
}

/// The part of a schema that describes the whole value. Pydantic puts a recursive model in `$defs`.
fn described(schema: &Json) -> &Json {
    let pointer =
        schema.get("$ref").and_then(Json::as_str).and_then(|target| target.strip_prefix("#/"));
    pointer.and_then(|pointer| pointer.split('/').try_fold(schema, Json::get)).unwrap_or(schema)
}

fn pattern_options() -> PatternOptions<jsonschema::FancyRegex> {
    PatternOptions::fancy_regex().backtrack_limit(100_000).size_limit(1 << 20)
}
