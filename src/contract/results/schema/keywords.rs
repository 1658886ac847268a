//! The keywords that Baton judges itself: those that compare numbers, which the validator would
//! round, and `pattern`, where it would take a match that it gave up on for a mismatch.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
};

use compact_str::CompactString;
use jsonschema::{
    Keyword, Retrieve, ValidationError, ValidationOptions, error::ValidationErrorKind,
};
use serde_json::Value;

use super::{
    budget::{give_up, look_at_clock},
    instance::{Exact, canonical, exact},
    pattern_options,
};
use crate::contract::{
    json::{Decimal, Json},
    text::clip,
};

/// Patterns that look around can take time that grows with the square of the text.
const MAX_LOOKAROUND_BYTES: usize = 16 * 1024;

/// Remembers how a schema wrote the numbers that the validator holds as doubles.
#[derive(Default, Clone)]
pub struct Numbers(Arc<Mutex<HashMap<u64, CompactString>>>);

impl Numbers {
    /// A schema in the validator's form.
    pub fn lower(&self, value: &Json) -> Result<Value, String> {
        Ok(match value {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::String(text) => Value::String(text.clone()),
            Json::Number(text) => Value::Number(self.lower_number(text)?),
            Json::Array(items) => {
                items.iter().map(|item| self.lower(item)).collect::<Result<_, _>>()?
            }
            Json::Object(members) => {
                let lower = |(key, value): &(CompactString, Json)| {
                    Ok((key.to_string(), self.lower(value)?))
                };
                Value::Object(members.iter().map(lower).collect::<Result<_, String>>()?)
            }
        })
    }

    fn lower_number(&self, text: &CompactString) -> Result<serde_json::Number, String> {
        let out_of_range = || format!("the number {} is out of range", clip(text, 40));
        let value = Decimal::parse(text).ok_or_else(out_of_range)?;
        let number: serde_json::Number = text.parse().map_err(|_| out_of_range())?;
        if let Some(double) = number.as_f64().filter(|_| number.is_f64()) {
            let mut written = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let first = written.entry(double.to_bits()).or_insert_with(|| text.clone());
            if Decimal::parse(first) != Some(value) {
                return Err(format!("the numbers {first} and {text} are too close to tell apart"));
            }
        }
        Ok(number)
    }

    /// Part of a schema as it was written.
    pub fn raise(&self, value: &Value) -> Json {
        match value {
            Value::Null => Json::Null,
            Value::Bool(value) => Json::Bool(*value),
            Value::String(text) => Json::String(text.clone()),
            Value::Number(number) => {
                let written = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                let double = number.as_f64().filter(|_| number.is_f64());
                let text = double.and_then(|double| written.get(&double.to_bits()));
                text.map_or_else(|| Json::number(number), |text| Json::Number(text.clone()))
            }
            Value::Array(items) => Json::Array(items.iter().map(|item| self.raise(item)).collect()),
            Value::Object(members) => {
                Json::object(members.iter().map(|(key, value)| (key.as_str(), self.raise(value))))
            }
        }
    }
}

struct Rule {
    holds: Box<dyn Fn(&Json) -> bool + Send + Sync>,
    message: String,
}

impl Rule {
    fn new(message: String, holds: impl Fn(&Json) -> bool + Send + Sync + 'static) -> Self {
        Self { holds: Box::new(holds), message: clip(&message, 300) }
    }
}

impl<'i> Keyword<'i, Exact> for Rule {
    fn validate(&self, instance: &'i Json) -> Result<(), ValidationError<'i>> {
        if (self.holds)(instance) { Ok(()) } else { Err(ValidationError::custom(&self.message)) }
    }

    fn is_valid(&self, instance: &'i Json) -> bool {
        (self.holds)(instance)
    }
}

type Options<'i> = ValidationOptions<'i, Arc<dyn Retrieve>, Exact>;
type MakeRule = fn(Json) -> Result<Rule, String>;

pub fn install<'i>(options: Options<'i>, numbers: &Numbers) -> Options<'i> {
    let rules: [(&str, MakeRule); 8] = [
        ("minimum", |limit| bound(&limit, "at least", Ordering::is_ge)),
        ("maximum", |limit| bound(&limit, "at most", Ordering::is_le)),
        ("exclusiveMinimum", |limit| bound(&limit, "more than", Ordering::is_gt)),
        ("exclusiveMaximum", |limit| bound(&limit, "less than", Ordering::is_lt)),
        ("multipleOf", |divisor| multiple_of(&divisor)),
        ("const", |value| Ok(one_of(format!("must be {value}"), &[value]))),
        ("enum", |values| match &values {
            Json::Array(items) => Ok(one_of(format!("must be one of {values}"), items)),
            _ => Err("`enum` must be a list".into()),
        }),
        ("pattern", |text| pattern(text.as_str().unwrap_or_default())),
    ];
    // zod writes these in draft 7, which came before them. Pydantic's durations are ISO 8601's, of
    // which the standard's own grammar leaves out such common ones as `PT1.5S`.
    let options = options
        .with_format("uuid", |text| text.len() == 36 && uuid::Uuid::try_parse(text).is_ok())
        .with_format("duration", |text| {
            jiff::fmt::temporal::SpanParser::new().parse_span(text).is_ok()
        });
    rules.into_iter().fold(options, |options, (name, make)| {
        let numbers = numbers.clone();
        options.with_keyword(name, move |_, value, _| match make(numbers.raise(value)) {
            Ok(rule) => Ok(Box::new(rule)),
            Err(cause) => Err(ValidationError::schema(cause)),
        })
    })
}

fn operand(value: &Json) -> Result<Decimal, String> {
    let number = if let Json::Number(text) = value { Decimal::parse(text) } else { None };
    number.ok_or_else(|| format!("expected a number, not {}", value.kind()))
}

fn for_numbers(message: String, holds: impl Fn(Decimal) -> bool + Send + Sync + 'static) -> Rule {
    Rule::new(message, move |value| match value {
        Json::Number(text) => holds(exact(text)),
        _ => true,
    })
}

fn bound(limit: &Json, words: &str, holds: fn(Ordering) -> bool) -> Result<Rule, String> {
    let exact_limit = operand(limit)?;
    Ok(for_numbers(format!("must be {words} {limit}"), move |value| holds(value.cmp(&exact_limit))))
}

fn multiple_of(divisor: &Json) -> Result<Rule, String> {
    let exact_divisor = operand(divisor)?;
    if exact_divisor.is_multiple_of(&exact_divisor).is_none() {
        return Err(
            "`multipleOf` must be above zero, and have at most 19 significant digits".into()
        );
    }
    Ok(for_numbers(format!("must be a multiple of {divisor}"), move |value| {
        value.is_multiple_of(&exact_divisor) == Some(true)
    }))
}

fn one_of(message: String, allowed: &[Json]) -> Rule {
    let allowed: HashSet<_> = allowed.iter().map(Json::canonical).collect();
    Rule::new(message, move |value| allowed.contains(&canonical(value)))
}

fn pattern(pattern: &str) -> Result<Rule, String> {
    look_at_clock();
    let matcher = jsonschema::options_for::<Exact>()
        .with_pattern_options(pattern_options())
        .build(&serde_json::json!({ "pattern": pattern }))
        .map_err(|_| format!("the pattern {:?} is invalid or too large", clip(pattern, 100)))?;
    let looks_around = ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|mark| pattern.contains(mark));
    Ok(Rule::new(format!("must match the pattern {pattern}"), move |value| {
        let Json::String(text) = value else { return true };
        if looks_around && text.len() > MAX_LOOKAROUND_BYTES {
            give_up(format!(
                "a pattern that looks around takes {MAX_LOOKAROUND_BYTES} bytes at most"
            ));
        }
        look_at_clock();
        match matcher.validate(value) {
            Ok(()) => true,
            Err(error) if matches!(error.kind(), ValidationErrorKind::Pattern { .. }) => false,
            Err(_) => give_up("matching a pattern against it takes too many steps"),
        }
    }))
}
