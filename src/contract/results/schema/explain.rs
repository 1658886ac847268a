//! Puts the validator's errors into words that a model or a person can act on.

use jsonschema::{ValidationError, error::ValidationErrorKind};
use serde_json::Value;

use super::{MAX_VIOLATIONS, dialects::TYPES};
use crate::contract::{
    proto::v1::Violation,
    text::{clip, near_matches},
};

pub fn why_invalid(error: &ValidationError<'_>) -> String {
    let (place, value) = (error.instance_path().as_str(), error.instance());
    let mut steps = place.rsplit('/');
    let last = steps.find(|step| step.parse::<usize>().is_err()).unwrap_or_default();
    let is_type = last == "type" && !place.ends_with("/properties/type");
    let cause = match error.kind() {
        ValidationErrorKind::Referencing(_) => {
            return format!(
                "a reference may reach only this document and named schemas, and is never fetched: {error}"
            );
        }
        _ if is_type => no_type(value),
        _ if last == "items" && value.is_array() && place.ends_with(last) => {
            "a list of schemas, one for each position, goes under \"prefixItems\"".to_owned()
        }
        _ if last == "required" && value.is_boolean() => {
            "\"required\" is a list of names, and stands beside \"properties\"".to_owned()
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let faults = context.iter().filter_map(|branch| branch.first());
            let deepest = faults.clone().max_by_key(|fault| fault.instance_path().as_str().len());
            match deepest.filter(|fault| fault.instance_path() != error.instance_path()) {
                Some(fault) => return why_invalid(fault),
                None => faults.map(ToString::to_string).collect::<Vec<_>>().join(", and "),
            }
        }
        _ if error.to_string().ends_with(r#"is not of types "boolean", "object""#) => {
            let value = clip(&value.to_string(), 60);
            format!("{value} is no schema. A schema is an object, such as {{\"type\": \"string\"}}")
        }
        _ => error.to_string(),
    };
    if place.is_empty() { cause } else { format!("at {place}: {cause}") }
}

fn no_type(written: &Value) -> String {
    let names = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
    let is_known = |name: &&Value| name.as_str().is_some_and(|name| TYPES.contains(&name));
    let Some(wrong) = names.iter().find(|name| !is_known(name)) else {
        return "a list of types must have at least one, and none twice".to_owned();
    };
    let near = wrong.as_str().and_then(|name| near_matches(name, TYPES).into_iter().next());
    let hint = near.map(|name| format!(" Did you mean {name:?}?")).unwrap_or_default();
    format!(
        "{} is no type. The types are {}.{hint}",
        clip(&wrong.to_string(), 60),
        TYPES.join(", ")
    )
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
