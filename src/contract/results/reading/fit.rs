//! Whether one value is the answer, as it stands or once its wrapping is off.

use compact_str::CompactString;

use super::Target;
use crate::contract::{
    json::{Fault, Json, Liberties, Parser},
    packet,
    proto::v1::{RecoveryStep, Refusal, RefusalKind},
    results::{refusal, schema::Schema},
};

const WRAPPERS: [&str; 3] = ["output", "result", "response"];

/// How the keys start under which a model puts what is not its answer.
const NO_ANSWERS: [&str; 9] =
    ["error", "fail", "exception", "think", "thought", "reasoning", "draft", "example", "input"];

/// A value, and what it took to get it.
pub struct Reading {
    pub value: Json,
    pub liberties: Liberties,
}

/// A value that does not fit.
pub struct Misfit {
    /// What is to be explained: the innermost value, or one whose lone key the schema asks for.
    pub value: Json,
    pub is_echo: bool,
}

pub fn fit(mut reading: Reading, target: Target<'_>) -> Result<Result<Reading, Misfit>, Refusal> {
    let Some(schema) = target.schema else { return Ok(Ok(reading)) };
    loop {
        let Reading { mut value, liberties } = reading;
        let is_echo = schema.is_echoed_by(&value);
        let fitting = match is_echo {
            true => None,
            false if schema.accepts(&value) => Some(None),
            false => target.aligns.then(|| schema.align(&value)).flatten().map(Some),
        };
        let wrapper = match fitting {
            None => wrapper_of(&value, schema).map(CompactString::from),
            Some(aligned) => {
                match hiding_key(aligned.as_ref().map_or(&value, |it| &it.0), schema, target) {
                    Some(key)
                        if NO_ANSWERS.iter().any(|word| key.to_lowercase().starts_with(word)) =>
                    {
                        let cause = format!("it holds nothing but {key:?}, which is no answer");
                        return Err(refusal::refuse(RefusalKind::Schema, "", cause));
                    }
                    Some(key) => Some(key.into()),
                    None => {
                        let (value, changes) = aligned.unwrap_or((value, Liberties::default()));
                        return Ok(Ok(Reading { value, liberties: liberties.and(changes) }));
                    }
                }
            }
        };
        let inner = match wrapper {
            Some(key) => value
                .remove(&key)
                .map(|value| Reading { value, liberties: liberties.with(RecoveryStep::Unwrapped) }),
            None => decoded(&value, liberties, target.max_depth)?,
        };
        match inner {
            Some(inner) => reading = inner,
            None => return Ok(Err(Misfit { value, is_echo })),
        }
    }
}

/// The lone key of a value that fits only because the schema passes over that key, while the answer
/// stands under it.
fn hiding_key<'a>(value: &'a Json, schema: &Schema, target: Target<'_>) -> Option<&'a str> {
    let [(key, inner)] = value.members()? else { return None };
    if schema.has_property(key) {
        return None;
    }
    let text = inner.as_str().filter(|text| text.trim_start().starts_with('{'));
    let decoded = text.and_then(|text| Parser::lenient(text, target.max_depth).whole().ok());
    let inner = decoded.as_ref().unwrap_or(inner);
    let is_named =
        |key| if target.aligns { schema.top().names_loosely(key) } else { schema.top().names(key) };
    let hides = inner.members().is_some()
        && !schema.top().describes(key)
        && (inner.keys().any(is_named) || hiding_key(inner, schema, target).is_some());
    hides.then_some(key)
}

/// Takes a result packet out from under a lone key.
pub fn unwrap_packet(value: &mut Json) {
    if let Json::Object(members) = value
        && let [(key, inner)] = &mut members[..]
        && WRAPPERS.contains(&key.as_str())
        && packet::is_result(inner)
    {
        *value = std::mem::replace(inner, Json::Null);
    }
}

fn wrapper_of(value: &Json, schema: &Schema) -> Option<&'static str> {
    let [(key, inner)] = value.members()? else { return None };
    // Where the schema asks for that key, what is under it may be a wrong answer, which would then
    // fit only by having nothing that the schema speaks of.
    let is_wrapping = !schema.has_property(key)
        || inner.keys().any(|key| schema.has_property(key))
        || inner.as_str().is_some_and(|text| text.trim_start().starts_with('{'));
    WRAPPERS.into_iter().find(|wrapper| key == wrapper && is_wrapping)
}

fn decoded(
    value: &Json,
    liberties: Liberties,
    max_depth: usize,
) -> Result<Option<Reading>, Refusal> {
    let Some(text) = value.as_str().filter(|text| text.trim_start().starts_with(['{', '['])) else {
        return Ok(None);
    };
    let mut parser = Parser::lenient(text, max_depth);
    match parser.whole() {
        Ok(value) => Ok(Some(Reading {
            value,
            liberties: liberties.and(parser.liberties).with(RecoveryStep::Decoded),
        })),
        Err(error) if matches!(error.fault, Fault::Expected(_)) => Ok(None),
        Err(error) => Err(refusal::for_syntax(&error, text)),
    }
}

impl Misfit {
    pub fn refusal(&self, schema: Option<&Schema>) -> Refusal {
        match schema.filter(|_| !self.is_echo) {
            Some(schema) => {
                refusal::with_violations(RefusalKind::Schema, schema.violations(&self.value))
            }
            None => refusal::refuse(
                RefusalKind::Schema,
                "",
                "this is the schema itself, not a value that fits it",
            ),
        }
    }
}
