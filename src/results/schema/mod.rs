//! JSON Schemas: compiled offline, and applied to exact values within a budget of work.

mod budget;
mod instance;
mod keywords;

use jsonschema::{PatternOptions, ValidationError, Validator, error::ValidationErrorKind};

pub use budget::within_budget;
use instance::Exact;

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
}

impl Schema {
    /// `path` names the field that `text` came from.
    pub fn compile(text: &str, path: &str, limits: &Limits) -> Result<Self> {
        if text.len() > limits.max_schema_bytes {
            return Err(Error::limit(path, "max_schema_bytes", limits.max_schema_bytes));
        }
        let invalid =
            |cause: String| Error::at(ErrorReason::InvalidSchema, path, clip(&cause, 400));
        let document = Parser::strict(text, limits.max_json_depth)
            .whole()
            .map_err(|error| invalid(error.describe(text)))?;
        let numbers = keywords::Numbers::default();
        let value = numbers.lower(&document).map_err(invalid)?;
        let options = jsonschema::options_for::<Exact>()
            .offline()
            .should_validate_formats(true)
            .with_pattern_options(pattern_options());
        let built = within_budget(*limits.max_check_time, || {
            keywords::install(options, &numbers).build(&value)
        });
        let validator = built.map_err(|cause| invalid(cause.0))?.map_err(|error| {
            let place = error.instance_path().to_string();
            invalid(if place.is_empty() {
                error.to_string()
            } else {
                format!("at {place}: {error}")
            })
        })?;
        let is_light = text.len() <= 2048 && !text.contains("pattern") && !text.contains("ef\"");
        Ok(Self { validator, is_light, text_bytes: text.len() })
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
        self.validator.is_valid(value)
    }

    /// What is wrong with a value that is not accepted. Call this within [`within_budget`].
    pub fn violations(&self, value: &Json) -> Vec<Violation> {
        let mut violations = Vec::new();
        for error in self.validator.iter_errors(value).take(MAX_VIOLATIONS) {
            explain(&error, &mut violations);
        }
        violations.truncate(MAX_VIOLATIONS);
        violations
    }
}

fn pattern_options() -> PatternOptions<jsonschema::FancyRegex> {
    PatternOptions::fancy_regex().backtrack_limit(100_000).size_limit(1 << 20)
}

fn explain(error: &ValidationError<'_>, out: &mut Vec<Violation>) {
    // "Fits no branch" is no help to a model, so a union is explained by its nearest branch: the
    // one whose tag matched, that got deepest, and that has the fewest faults.
    if let ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } =
        error.kind()
    {
        let depth =
            |error: &ValidationError<'_>| error.instance_path().as_str().matches('/').count();
        let is_mismatch = |fault: &ValidationError<'_>| match fault.kind().keyword() {
            "const" => depth(fault) == depth(error) + 1,
            "type" => depth(fault) == depth(error),
            _ => false,
        };
        let plausible = context.iter().filter(|branch| !branch.iter().any(is_mismatch));
        if let Some(branch) = plausible.min_by_key(|branch| branch.len()) {
            return branch.iter().take(MAX_VIOLATIONS).for_each(|fault| explain(fault, out));
        }
        let mismatches: Vec<_> =
            context.iter().filter_map(|branch| branch.iter().find(|e| is_mismatch(e))).collect();
        if let Some(first) = mismatches.first() {
            let same_place =
                mismatches.iter().filter(|e| e.instance_path() == first.instance_path());
            let causes: Vec<_> = same_place.map(|fault| cause(fault)).collect();
            return out.push(violation(first, &causes.join(", or ")));
        }
    }
    out.push(violation(error, &cause(error)));
}

fn cause(error: &ValidationError<'_>) -> String {
    error.masked_with("the value").to_string()
}

fn violation(error: &ValidationError<'_>, message: &str) -> Violation {
    Violation { pointer: clip(error.instance_path().as_str(), 256), message: clip(message, 300) }
}
