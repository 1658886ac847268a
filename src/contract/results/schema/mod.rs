//! JSON Schemas: compiled offline, and applied to exact values within a budget of work.

mod align;
mod budget;
mod dialects;
mod diff;
mod explain;
mod instance;
mod keywords;
mod lint;
mod named;
mod outline;
mod patterns;
#[cfg(test)]
mod tests;
mod top;
mod vocabulary;
mod wrappers;

use std::{collections::HashSet, sync::OnceLock};

use compact_str::CompactString;
use jsonschema::{PatternOptions, Validator};

use budget::with_stack_for;
pub use budget::within_budget;
pub use diff::breaks;
use explain::{explain, why_invalid};
use instance::Exact;
pub use named::{Library, as_on_server, is_schema_name, label, version_before};
use outline::{Id, Outline};
use top::{Names, Top};

use crate::contract::{
    error::{Error, Result},
    json::{Json, Liberties, Parser},
    limits::Limits,
    proto::v1::{ErrorReason, Violation},
    text::clip,
};

pub const MAX_VIOLATIONS: usize = 20;

/// What a schema describes.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Output,
    Input,
}

pub struct Schema {
    validator: Validator<Exact>,
    is_light: bool,
    /// As standard JSON Schema, with the named schemas that it refers to.
    text: String,
    is_rewritten: bool,
    /// Why it would not be taken if it were new.
    objection: Option<String>,
    /// The keys that it describes at the top of a value.
    properties: HashSet<String>,
    /// Its own keys and canonical text, if it describes properties anywhere.
    own_text: Option<(HashSet<String>, String)>,
    /// With its root. Few checks need it.
    outline: OnceLock<(Outline, Id)>,
    names: OnceLock<Names>,
}

impl Schema {
    /// `path` names the field that `text` came from. Call [`Self::vet`] on a schema that is new.
    pub fn compile(
        text: &str,
        path: &str,
        direction: Direction,
        library: Library<'_>,
        limits: &Limits,
    ) -> Result<Self> {
        if text.len() > limits.max_schema_bytes {
            return Err(Error::limit(path, "max_schema_bytes", limits.max_schema_bytes));
        }
        let written = Parser::strict(text, limits.max_json_depth)
            .whole()
            .map_err(|error| invalid(path, &error.describe(text)))?;
        let mut document = written.clone();
        let place = wrappers::unwrap(&mut document, direction);
        let objection = lint::objection(&mut document, &place);
        let as_meant = |document: &mut Json| {
            wrappers::unwrap(document, direction);
            dialects::standardise(document);
        };
        dialects::standardise(&mut document);
        let build = |mut document: Json, prepare: &dyn Fn(&mut Json)| {
            named::bundle(&mut document, library, prepare, limits)
                .map_err(|cause| invalid(path, &cause))?;
            let is_rewritten = document != written;
            Ok(Self { is_rewritten, ..Self::build(document, path, limits)? })
        };
        match build(document, &as_meant) {
            Ok(schema) => Ok(Self { objection, ..schema }),
            // A stored schema may be valid only as it was written, and its work must still end.
            Err(error) => match build(written.clone(), &|_| {}) {
                Ok(schema) => {
                    let objection = Error::fields(&error).map(|(_, cause)| cause.to_owned()).next();
                    Ok(Self { objection, ..schema })
                }
                Err(_) => Err(error),
            },
        }
    }

    fn build(document: Json, path: &str, limits: &Limits) -> Result<Self> {
        let text = document.to_string();
        if text.len() > limits.max_schema_bytes {
            let too_large = Error::limit(path, "max_schema_bytes", limits.max_schema_bytes);
            return Err(too_large.within("with the named schemas that it refers to"));
        }
        let built = within_budget(*limits.max_check_time, || {
            with_stack_for(text.len(), || validator_for(&document))
        });
        let validator =
            built.map_err(|cause| cause.0).flatten().map_err(|cause| invalid(path, &cause))?;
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
        Ok(Self {
            validator,
            is_light,
            text,
            is_rewritten: false,
            objection: None,
            properties,
            own_text,
            outline: OnceLock::new(),
            names: OnceLock::new(),
        })
    }

    /// Refuses a schema that checks less than it seems to. Those that are stored are not asked.
    pub fn vet(&self, path: &str) -> Result<()> {
        self.objection.as_ref().map_or(Ok(()), |cause| Err(invalid(path, cause)))
    }

    /// The schema as it is applied, if that is not as it was written.
    pub fn rewritten(&self) -> Option<&str> {
        self.is_rewritten.then_some(&self.text)
    }

    fn document(&self) -> Json {
        // The depth was bounded when it was compiled.
        Parser::strict(&self.text, usize::MAX).whole().unwrap_or(Json::Bool(false))
    }

    fn outline(&self) -> (&Outline, Id) {
        let (outline, root) = self.outline.get_or_init(|| {
            let mut outline = Outline::default();
            let root = outline.add(&self.document());
            (outline, root)
        });
        (outline, *root)
    }

    pub fn has_property(&self, key: &str) -> bool {
        self.properties.contains(key)
    }

    /// Call the methods of what this gives within [`within_budget`].
    pub fn top(&self) -> Top<'_> {
        Top {
            outline: self.outline().0,
            names: self.names.get_or_init(|| Names::of(self.outline())),
        }
    }

    /// A value that does not fit, changed so that it does. Call this within [`within_budget`].
    pub fn align(&self, value: &Json) -> Option<(Json, Liberties)> {
        let (outline, root) = self.outline();
        with_stack_for(self.text.len(), || align::align(outline, root, value))
            .filter(|(aligned, _)| self.accepts(aligned))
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
        self.text.len()
    }

    /// Whether it is small, with no reference or pattern, so that a small value is checked at once.
    pub fn is_light(&self) -> bool {
        self.is_light
    }

    /// Call this within [`within_budget`].
    pub fn accepts(&self, value: &Json) -> bool {
        with_stack_for(self.text.len(), || self.validator.is_valid(value))
    }

    /// What is wrong with a value that is not accepted. Call this within [`within_budget`].
    pub fn violations(&self, value: &Json) -> Vec<Violation> {
        let mut violations = Vec::new();
        with_stack_for(self.text.len(), || {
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

fn invalid(path: &str, cause: &str) -> Error {
    Error::at(ErrorReason::InvalidSchema, path, clip(cause, 500))
}

fn validator_for(document: &Json) -> Result<Validator<Exact>, String> {
    let numbers = keywords::Numbers::default();
    let value = numbers.lower(document)?;
    let options = jsonschema::options_for::<Exact>()
        .offline()
        .should_validate_formats(true)
        .with_pattern_options(pattern_options());
    keywords::install(options, &numbers).build(&value).map_err(|error| why_invalid(&error))
}

fn pattern_options() -> PatternOptions<jsonschema::FancyRegex> {
    PatternOptions::fancy_regex().backtrack_limit(100_000).size_limit(1 << 20)
}
