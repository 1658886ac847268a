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
use super::{refusal::for_syntax, refuse, schema::Schema};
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

/// Reads the result packet in a text, if there is one or the wreck of one.
pub fn read_packet(text: &str, max_depth: usize) -> Option<Result<Reading, Refusal>> {
    let names_form = |span: Range<usize>| {
        text[span.clone()].contains(packet::RESULT_FORM) && text[span].contains("packet_schema")
    };
    if !names_form(0..text.len()) {
        return None;
    }
    let mut found = scan(text, max_depth);
    found.finds.retain(|find| {
        find.value.as_ref().map_or_else(|_| names_form(find.span.clone()), packet::is_result)
    });
    let is_cut =
        matches!(found.obstacle, Some(Obstacle::Value(start, _)) if names_form(start..text.len()));
    (is_cut || !found.finds.is_empty())
        .then(|| choose(text, found, None, |reading| Ok(Ok(reading))))
}

/// A find that is not the answer.
struct Other {
    span: Range<usize>,
    /// Where the find before it ended.
    gap_start: usize,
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
    let (mut fits, mut others, mut first_fault, mut gap_start) = (Vec::new(), Vec::new(), None, 0);
    for Find { span, value, liberties, is_doubtful } in found.finds {
        let gap_start = std::mem::replace(&mut gap_start, span.end);
        match value {
            Err(error) if matches!(error.fault, Fault::DuplicateKey(_)) => {
                return Err(for_syntax(&error, text));
            }
            Err(error) => {
                first_fault.get_or_insert(error);
                others.push(Other { span, gap_start, misfit: None, is_doubtful });
            }
            Ok(value) => match fit(Reading { value, liberties })? {
                Ok(reading) => fits.push((reading, span.end, is_doubtful)),
                Err(misfit) => {
                    others.push(Other { span, gap_start, misfit: Some(misfit), is_doubtful })
                }
            },
        }
    }
    let Some(index) = fits.iter().position(|(_, _, is_doubtful)| !is_doubtful) else {
        let no_json = |cause| refuse(RefusalKind::NoJson, "", cause);
        return Err(match (likeliest(&others, schema), first_fault) {
            (Some(misfit), _) => misfit.refusal(schema),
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
    let keys = if others.is_empty() { HashSet::new() } else { outer_keys(&answer.value).collect() };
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

/// Whether something after the answer is of its kind, or is announced as a second thought.
fn may_correct(text: &str, later: &Other, answer: &Json, keys: &HashSet<&str>) -> bool {
    let is_announced = || lookalikes::has_second_thoughts(&text[later.gap_start..later.span.start]);
    let written = &text[later.span.clone()];
    let is_alike = match (&later.misfit, answer) {
        (Some(Misfit { is_echo: true, .. }), _) => return false,
        (Some(Misfit { value, .. }), _) => {
            outer_keys(value).any(|key| keys.contains(key))
                || match (answer, value) {
                    (Json::Object(_), Json::Object(_)) => keys.is_empty(),
                    (Json::Array(_), Json::Array(_)) => true,
                    _ => !answer.is_container() && !value.is_container(),
                }
        }
        (None, Json::Object(_)) if !keys.is_empty() => {
            written.split(['"', '\'', '{', ',', ':']).any(|word| keys.contains(word.trim()))
        }
        (None, Json::Object(_)) => written.contains('{'),
        (None, _) => written.contains('['),
    };
    is_alike || is_announced()
}
