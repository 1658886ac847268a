//! Puts the validator's errors into words that a model or a person can act on.

use jsonschema::{ValidationError, error::ValidationErrorKind};

use super::MAX_VIOLATIONS;
use crate::{proto::v1::Violation, text::clip};

pub fn why_invalid(error: &ValidationError<'_>) -> String {
    let place = error.instance_path().as_str();
    match error.kind() {
        ValidationErrorKind::Referencing(_) => {
            format!(
                "a reference may reach only this document and named schemas, and is never fetched: {error}"
            )
        }
        _ if place.is_empty() => error.to_string(),
        _ => format!("at {place}: {error}"),
    }
}

pub fn explain(error: &ValidationError<'_>, out: &mut Vec<Violation>) {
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
