//! Reads the parts of a reply that Baton's prompt asks for in words: a question, a declined task
//! and a confidence. It also knows the prompt when a model only says it back.

use super::{reading, refuse};
use crate::contract::{
    packet::prompt::wording::{
        CONFIDENCE_MARK, DATA, DECLINE_MARK, OWN_SENTENCES, QUESTION_MARK, TASK,
    },
    proto::v1::{Refusal, RefusalKind, ResultPacket, ResultStatus},
};

/// Models set a marker in bold, in code or as a heading.
const DECORATION: [char; 7] = ['*', '`', '#', '_', ' ', '\n', '\r'];

/// A shorter piece of the prompt's sentences may well be someone's own words.
const MIN_ECHO_BYTES: usize = 24;

/// The question or the failure, if the reply is one.
pub fn read(text: &str, goal: &str) -> Option<Result<ResultPacket, Refusal>> {
    let text = reading::without_codes(text);
    // Most replies are JSON, for which this spares a second scan.
    let has = |words: &&str| memchr::memmem::find(text.as_bytes(), words.as_bytes()).is_some();
    let telltales = [QUESTION_MARK, DECLINE_MARK, DATA, TASK];
    if text.trim_end().ends_with(['}', ']']) && !telltales.iter().chain(&OWN_SENTENCES).any(has) {
        return None;
    }
    let said = reading::after_any_reasoning(&text)?.trim();
    if said.strip_prefix(TASK).map(str::trim) == Some(goal.trim())
        || is_own_piece(said)
        || said.lines().any(is_own_line)
    {
        return Some(Err(echo()));
    }
    let (mark, words) = marked(said)?;
    // After a marker, a model that copies goes on with the next sentence, or writes a blank.
    let rest = words.trim_start_matches(['.', ' ']);
    let is_blank = ["<>", "{}", "[]"]
        .iter()
        .any(|pair| rest.starts_with(&pair[..1]) && rest.ends_with(&pair[1..]));
    Some(if rest.is_empty() || is_blank || is_own_line(rest) || is_own_piece(rest) {
        Err(echo())
    } else if mark == QUESTION_MARK {
        let status = ResultStatus::NeedsInput.into();
        Ok(ResultPacket { status, question: words.to_owned(), ..ResultPacket::default() })
    } else {
        Ok(ResultPacket::failed("declined", words, None))
    })
}

/// The first marker that begins a line outside a code fence, with all that follows it.
fn marked(text: &str) -> Option<(&'static str, &str)> {
    let (mut offset, mut is_fenced) = (0, false);
    for line in text.split_inclusive('\n') {
        is_fenced ^= line.trim_start().starts_with("```");
        let start = offset + line.len() - line.trim_start_matches(DECORATION).len();
        offset += line.len();
        let mut marks = [QUESTION_MARK, DECLINE_MARK].into_iter().filter(|_| !is_fenced);
        if let Some(found) = marks.find_map(|mark| Some((mark, after_mark(&text[start..], mark)?)))
        {
            return Some(found);
        }
    }
    None
}

fn is_own_line(line: &str) -> bool {
    let line = line.trim_start_matches(DECORATION);
    line.trim_end().strip_suffix(':').is_some_and(|label| label.ends_with(DATA))
        || OWN_SENTENCES.iter().any(|sentence| line.starts_with(sentence))
}

fn is_own_piece(text: &str) -> bool {
    text.len() >= MIN_ECHO_BYTES && OWN_SENTENCES.iter().any(|sentence| sentence.contains(text))
}

/// The answer and the confidence, if that stands on the last line.
pub fn split_confidence(text: &str) -> Option<(&str, f64)> {
    let (answer, last) = text.trim_end().rsplit_once('\n')?;
    let stated = after_mark(last.trim_start_matches(DECORATION), CONFIDENCE_MARK)?.parse().ok()?;
    (0.0..=1.0).contains(&stated).then_some((answer.trim_end(), stated))
}

fn after_mark<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    let rest = text.strip_prefix(mark)?.trim_start_matches(['*', '`']);
    rest.strip_prefix(':')
        .or(rest.is_empty().then_some(""))
        .map(|words| words.trim_matches(DECORATION))
}

fn echo() -> Refusal {
    refuse(RefusalKind::Schema, "", "it repeats the instructions, where only the answer is wanted")
}
