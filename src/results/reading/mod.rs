//! The one safe reading of a text: the only value in it that can be the answer, or a refusal.

mod fit;
mod lookalikes;
mod reasoning;
mod scan;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::Range};

pub use self::fit::Reading;
use self::{
    fit::{Misfit, fit},
    scan::{Find, Findings, Obstacle, scan},
};
use super::{
    refusal::{for_syntax, with_violations},
    refuse,
    schema::{MAX_VIOLATIONS, Schema},
};
use crate::{
    json::{Fault, Json, Liberties, Parser},
    packet,
    proto::v1::{Refusal, RefusalKind},
};

/// Reads what a model wrote. Call this within a budget.
pub fn read(text: &str, schema: Option<&Schema>, max_depth: usize) -> Result<Reading, Refusal> {
    choose(text, scan(text, max_depth), schema, |reading| fit(reading, schema, max_depth))
}

/// Reads what claims to be plain JSON. Call this within a budget.
pub fn read_json(
    text: &str,
    schema: Option<&Schema>,
    max_depth: usize,
) -> Result<Reading, Refusal> {
    let value =
        Parser::strict(text, max_depth).whole().map_err(|error| for_syntax(&error, text))?;
    fit(Reading { value, liberties: Liberties::default() }, schema, max_depth)?
        .map_err(|misfit| misfit.refusal(schema))
}

/// Reads the result packet in a text, if there is one or the wreck of one. Call this within a budget.
pub fn read_packet(
    text: &str,
    schema: Option<&Schema>,
    max_depth: usize,
) -> Option<Result<Reading, Refusal>> {
    let names_form = |span: Range<usize>| {
        text[span.clone()].contains(packet::RESULT_FORMS) && text[span].contains("packet_schema")
    };
    if !names_form(0..text.len()) {
        return None;
    }
    let mut found = scan(text, max_depth);
    if found.finds.is_empty()
        && text.trim_start().starts_with('{')
        && let Err(error) = Parser::lenient(text, max_depth).whole()
    {
        return Some(Err(for_syntax(&error, text)));
    }
    found.finds.iter_mut().filter_map(|find| find.value.as_mut().ok()).for_each(fit::unwrap_packet);
    let is_packet = |find: &mut Find| {
        find.value.as_ref().map_or_else(|_| names_form(find.span.clone()), packet::is_result)
    };
    let packets = found.finds.extract_if(.., is_packet).collect();
    let others = std::mem::replace(&mut found.finds, packets);
    let is_cut =
        matches!(found.obstacle, Some(Obstacle::Value(start, _)) if names_form(start..text.len()));
    (is_cut || !found.finds.is_empty()).then(|| {
        let packet = choose(text, found, None, |reading| Ok(Ok(reading)))?;
        let first = packet
            .value
            .get("result")
            .and_then(|result| result.get("artifacts")?.children().next());
        let output = first
            .and_then(|artifact| artifact.get("content").or(artifact.get("json")))
            .map(Json::canonical);
        let is_rival = |value: &Json| {
            schema.is_some_and(|schema| schema.accepts(value)) && Some(value.canonical()) != output
        };
        match others.iter().filter_map(|find| find.value.as_ref().ok()).any(is_rival) {
            true => Err(refuse(
                RefusalKind::Ambiguous,
                "",
                "it holds a result packet, and another answer beside it",
            )),
            false => Ok(packet),
        }
    })
}

/// A find that is not the answer.
struct Other {
    span: Range<usize>,
    is_announced: bool,
    /// `None` if it is malformed.
    misfit: Option<Misfit>,
    is_doubtful: bool,
}

fn choose(
    text: &str,
    found: Findings,
    schema: Option<&Schema>,
    fit: impl Fn(Reading) -> Result<Result<Reading, Misfit>, Refusal>,
) -> Result<Reading, Refusal> {
    match found.obstacle {
        Some(Obstacle::Value(_, error)) => return Err(for_syntax(&error, text)),
        Some(Obstacle::OpenReasoning) => {
            return Err(refuse(RefusalKind::Truncated, "", "the text ends inside its reasoning"));
        }
        None => {}
    }
    let (mut fits, mut others, mut first_fault) = (Vec::new(), Vec::new(), None);
    for Find { span, value, liberties, is_doubtful, is_announced } in found.finds {
        match value {
            Err(error) if matches!(error.fault, Fault::DuplicateKey(_)) => {
                return Err(for_syntax(&error, text));
            }
            Err(error) => {
                first_fault.get_or_insert(error);
                others.push(Other { span, is_announced, misfit: None, is_doubtful });
            }
            Ok(value) => match fit(Reading { value, liberties })? {
                Ok(reading) => fits.push((reading, span.end, is_doubtful)),
                Err(misfit) => {
                    others.push(Other { span, is_announced, misfit: Some(misfit), is_doubtful })
                }
            },
        }
    }
    let Some(index) = fits.iter().position(|(_, _, is_doubtful)| !is_doubtful) else {
        let no_json = |cause| refuse(RefusalKind::NoJson, "", cause);
        return Err(match (likeliest(&others, schema), first_fault) {
            (Some(misfit), fault) => {
                // The value that does not fit may be an aside, and the malformed one the answer.
                let Refusal { mut violations, .. } = misfit.refusal(schema);
                violations.truncate(MAX_VIOLATIONS - usize::from(fault.is_some()));
                violations.extend(
                    fault.into_iter().flat_map(|error| for_syntax(&error, text).violations),
                );
                with_violations(RefusalKind::Schema, violations)
            }
            (None, Some(error)) => for_syntax(&error, text),
            (None, None) if fits.is_empty() => no_json("no JSON value stands in the text"),
            (None, None) => no_json("the only JSON in the text is a piece of something malformed"),
        });
    };
    let (answer, answer_end, _) = fits.swap_remove(index);
    let ambiguous = |cause| Err(refuse(RefusalKind::Ambiguous, "", cause));
    let canonical = std::cell::LazyCell::new(|| answer.value.canonical());
    if fits
        .iter()
        .any(|(rival, ..)| rival.value != answer.value && rival.value.canonical() != *canonical)
    {
        return ambiguous("it holds values that each fit, and that differ");
    }
    others.retain(|other| other.span.start >= answer_end);
    let keys = if others.is_empty() {
        HashSet::new()
    } else {
        outer_keys(&answer.value).map(str::to_lowercase).collect()
    };
    if others.iter().any(|later| may_correct(text, later, &answer.value, &keys)) {
        return ambiguous(
            "a value that fits is followed by what looks like a correction, which does not",
        );
    }
    Ok(answer)
}

/// The misfit that was most likely meant as the answer.
fn likeliest<'a>(others: &'a [Other], schema: Option<&Schema>) -> Option<&'a Misfit> {
    let misfits =
        others.iter().filter(|other| !other.is_doubtful).filter_map(|other| other.misfit.as_ref());
    let is_known = |key| schema.is_some_and(|schema| schema.has_property(key));
    misfits.max_by_key(|misfit| (!misfit.is_echo, misfit.value.keys().any(is_known)))
}

/// An object's keys, or those of the objects in a list.
fn outer_keys(value: &Json) -> impl Iterator<Item = &str> {
    let items = value.children().filter(|_| matches!(value, Json::Array(_)));
    value.keys().chain(items.flat_map(Json::keys))
}

/// Whether an object with all these keys is anywhere inside a value.
fn holds_all(value: &Json, keys: &HashSet<String>) -> bool {
    let shared = value.keys().filter(|key| keys.contains(&key.to_lowercase())).count();
    (shared > 0 && shared >= keys.len()) || value.children().any(|child| holds_all(child, keys))
}

/// Whether something after the answer is of its kind, or is announced as a second thought.
/// `keys` are the answer's, in lower case.
fn may_correct(text: &str, later: &Other, answer: &Json, keys: &HashSet<String>) -> bool {
    let (written, is_known) =
        (&text[later.span.clone()], |key: &str| keys.contains(&key.trim().to_lowercase()));
    match (&later.misfit, answer) {
        (Some(Misfit { is_echo: true, .. }), _) => false,
        (Some(Misfit { value, .. }), _) => {
            let is_alike = match (answer, value) {
                (Json::Object(_), Json::Object(_)) => keys.is_empty(),
                (Json::Array(_), Json::Array(_)) => true,
                _ => !answer.is_container() && !value.is_container(),
            };
            is_alike
                || (later.is_announced && !later.is_doubtful)
                || outer_keys(value).any(is_known)
                || holds_all(value, keys)
        }
        (None, Json::Object(_)) => {
            (written.contains('{') && (later.is_announced || keys.is_empty()))
                || written.split(['"', '\'', '“', '”', '\\', '{', ',', ':']).any(is_known)
        }
        (None, Json::Array(_)) => written.contains('['),
        (None, _) => later.is_announced,
    }
}
