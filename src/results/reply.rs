//! Reads the parts of a reply that Baton's prompt asks for in words: a question, a declined task
//! and a confidence. It also knows the prompt when a model only says it back.

use super::{reading, refuse};
use crate::{
    packet::prompt::wording::{CONFIDENCE_MARK, DATA, DECLINE_MARK, OWN_SENTENCES, QUESTION_MARK},
    proto::v1::{Refusal, RefusalKind, ResultPacket, ResultStatus},
};

/// Models set a marker in bold, in code or as a heading.
const DECORATION: [char; 7] = ['*', '`', '#', '_', ' ', '\n', '\r'];

/// The question or the failure, if the reply is one.
pub fn read(text: &str) -> Option<Result<ResultPacket, Refusal>> {
    let text = reading::without_codes(text);
    let said = reading::after_reasoning(&text)?;
    let is_own_line = |line: &str| {
        let line = line.trim_start_matches(DECORATION);
        line.trim_end().strip_suffix(':').is_some_and(|label| label.ends_with(DATA))
            || OWN_SENTENCES.iter().any(|sentence| line.starts_with(sentence))
    };
    if said.lines().any(is_own_line) {
        return Some(Err(echo()));
    }
    let said = said.trim_start_matches(DECORATION);
    let (mark, words) = [QUESTION_MARK, DECLINE_MARK]
        .into_iter()
        .find_map(|mark| Some((mark, after_mark(said, mark)?)))?;
    // After a marker, a model that copies goes on with the next sentence, or writes a blank.
    let rest = words.trim_start_matches(['.', ' ']);
    Some(if rest.is_empty() || is_own_line(rest) || rest.starts_with(['<', '{', '[']) {
        Err(echo())
    } else if mark == QUESTION_MARK {
        let status = ResultStatus::NeedsInput.into();
        Ok(ResultPacket { status, question: words.to_owned(), ..ResultPacket::default() })
    } else {
        Ok(ResultPacket::failed("declined", words, None))
    })
}

/// The answer and the confidence, if that stands on the last line.
pub fn split_confidence(text: &str) -> Option<(&str, f64)> {
    let (answer, last) = text.trim_end().rsplit_once('\n')?;
    let stated = after_mark(last.trim_start_matches(DECORATION), CONFIDENCE_MARK)?.parse().ok()?;
    (0.0..=1.0).contains(&stated).then_some((answer.trim_end(), stated))
}

fn after_mark<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    let rest = text.strip_prefix(mark)?;
    let words = rest.trim_start_matches(DECORATION).trim_start_matches(':');
    (!rest.starts_with(char::is_alphanumeric)).then(|| words.trim_matches(DECORATION))
}

fn echo() -> Refusal {
    refuse(RefusalKind::Schema, "", "it repeats the instructions, where only the answer is wanted")
}
