//! Finds the result packet in a text, and tells it from one that is only quoted.

use std::ops::Range;

use super::{
    Reading, Target, choose, fit, reasoning,
    scan::{Find, Obstacle, scan},
};
use crate::contract::{
    json::{Json, Parser},
    packet,
    proto::v1::{Refusal, RefusalKind},
    results::{refusal::for_syntax, refuse},
};

/// With any other word before it, a packet is part of a text.
const LEAD_WORDS: [&str; 14] = [
    "", "json", "sorry", "ok", "here", "heres", "it", "is", "the", "my", "final", "answer",
    "result", "packet",
];

/// Reads the packet, if there is one or the wreck of one. `may_be_quoted` says that the text around
/// it could be the answer. Call this within a budget.
pub fn read(
    text: &str,
    target: Target<'_>,
    may_be_quoted: bool,
) -> Option<Result<Reading, Refusal>> {
    let names_form = |span: Range<usize>| {
        text[span.clone()].contains(packet::RESULT_FORMS) && text[span].contains("packet_schema")
    };
    if !names_form(0..text.len()) {
        return None;
    }
    let mut found = scan(text, target.max_depth);
    if found.finds.is_empty()
        && text.trim_start().starts_with('{')
        && let Err(error) = Parser::lenient(text, target.max_depth).whole()
    {
        return Some(Err(for_syntax(&error, text)));
    }
    found.finds.iter_mut().filter_map(|find| find.value.as_mut().ok()).for_each(fit::unwrap_packet);
    let is_packet = |find: &mut Find| {
        find.value.as_ref().map_or_else(|_| names_form(find.span.clone()), packet::is_result)
    };
    let packets = found.finds.extract_if(.., is_packet).collect();
    let others = std::mem::replace(&mut found.finds, packets);
    let cut = match found.obstacle {
        Some(Obstacle::Value(start, _)) => {
            Some(start..text.len()).filter(|it| names_form(it.clone()))
        }
        _ => None,
    };
    let first = found.finds.first().map(|find| find.span.clone()).or(cut)?;
    if may_be_quoted && is_quoted(text, first) {
        return None;
    }
    Some(choose(text, found, None, |reading| Ok(Ok(reading))).and_then(|packet| {
        let first = packet.value.at("result.artifacts").and_then(|all| all.children().next());
        let output = first
            .and_then(|artifact| artifact.get("content").or(artifact.get("json")))
            .map(Json::canonical);
        let is_rival = |value: &Json| {
            target.schema.is_some_and(|schema| schema.accepts(value))
                && Some(value.canonical()) != output
        };
        match others.iter().filter_map(|find| find.value.as_ref().ok()).any(is_rival) {
            true => Err(refuse(
                RefusalKind::Ambiguous,
                "",
                "it holds a result packet, and another answer beside it",
            )),
            false => Ok(packet),
        }
    }))
}

/// A packet that is meant ends the text, and has no more before it than "Sorry:" or "Here is the result:".
fn is_quoted(text: &str, span: Range<usize>) -> bool {
    let before = reasoning::after_any_reasoning(&text[..span.start]).unwrap_or_default();
    let word = |word: &str| word.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    !before.split_whitespace().all(|written| LEAD_WORDS.contains(&word(written).as_str()))
        || text[span.end..].contains(char::is_alphanumeric)
}
