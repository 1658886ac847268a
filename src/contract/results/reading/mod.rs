//! The one safe reading of a text: the only value in it that can be the answer, or a refusal.

mod channels;
mod fit;
mod lookalikes;
mod packets;
mod reasoning;
mod scan;
mod terminal;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::Range};

pub use self::{
    fit::Reading,
    reasoning::{after_any_reasoning, after_reasoning},
    terminal::without_codes,
};
use self::{
    fit::{Misfit, fit},
    scan::{Find, Findings, Obstacle, scan},
};
use super::{
    refusal::{for_syntax, with_violations},
    refuse,
    schema::{MAX_VIOLATIONS, Schema},
    transcript::Source,
};
use crate::contract::{
    json::{Fault, Json, Liberties, Parser},
    proto::v1::{RecoveryStep, Refusal, RefusalKind},
};

/// What is looked for.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Without one, any value fits.
    pub schema: Option<&'a Schema>,
    pub aligns: bool,
    pub max_depth: usize,
}

/// Reads what a model wrote. Call this within a budget.
pub fn read(text: &str, target: Target<'_>) -> Result<Reading, Refusal> {
    // Alignment must not make a rival of what stands beside an answer that fits as written.
    match read_once(text, Target { aligns: false, ..target }) {
        Err(refusal)
            if target.aligns
                && matches!(refusal.kind(), RefusalKind::Schema | RefusalKind::Ambiguous) =>
        {
            read_once(text, target)
        }
        as_written => as_written,
    }
}

fn read_once(text: &str, target: Target<'_>) -> Result<Reading, Refusal> {
    let (text, liberties) = (without_codes(text), liberties_with(text));
    let text = channels::without_end_token(&text);
    let found = scan(text, target.max_depth);
    for value in found.finds.iter().filter_map(|find| find.value.as_ref().ok()) {
        refuse_transcript(value, target.schema)?;
    }
    let reading = choose(text, found, target.schema, |reading| fit(reading, target))?;
    Ok(Reading { liberties: reading.liberties.and(liberties), ..reading })
}

/// Reads what claims to be plain JSON. Call this within a budget.
pub fn read_json(text: &str, target: Target<'_>) -> Result<Reading, Refusal> {
    let value =
        Parser::strict(text, target.max_depth).whole().map_err(|error| for_syntax(&error, text))?;
    fit(Reading { value, liberties: Liberties::default() }, target)?
        .map_err(|misfit| misfit.refusal(target.schema))
}

/// Reads the result packet in a text, if there is one or the wreck of one. Call this within a budget.
pub fn read_packet(
    text: &str,
    target: Target<'_>,
    may_be_quoted: bool,
) -> Option<Result<Reading, Refusal>> {
    let (text, liberties) = (without_codes(text), liberties_with(text));
    let packet = packets::read(channels::without_end_token(&text), target, may_be_quoted)?;
    Some(packet.map(|packet| Reading { liberties: packet.liberties.and(liberties), ..packet }))
}

/// Text is taken as it stands, unless it is a program's transcript.
pub fn check_text(text: &str, max_depth: usize) -> Result<(), Refusal> {
    let text = without_codes(text);
    if !text.starts_with(['{', '[']) && !text.trim_end().ends_with(['}', ']']) {
        return Ok(());
    }
    let finds = scan(&text, max_depth).finds;
    let is_bare = |find: &&Find| {
        !find.liberties.has(RecoveryStep::FromFence)
            && (find.span.start == 0 || text[..find.span.start].ends_with('\n'))
    };
    let mut values = finds.iter().filter(is_bare).filter_map(|find| find.value.as_ref().ok());
    values.try_for_each(|value| refuse_transcript(value, None))
}

fn liberties_with(text: &str) -> Liberties {
    let none = Liberties::default();
    if text.contains('\x1b') { none.with(RecoveryStep::TerminalCodes) } else { none }
}

fn refuse_transcript(value: &Json, schema: Option<&Schema>) -> Result<(), Refusal> {
    let Some(name) = Source::of(value, schema).map(Source::name) else { return Ok(()) };
    let cause = format!(
        "this is the JSON output of {name}, not the answer in it: `--from {name}` reads that"
    );
    Err(refuse(RefusalKind::Schema, "", cause))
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
