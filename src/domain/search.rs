//! The terms by which a handoff is found: its words, and facets such as its sender.
//!
//! A term is a digest, so both databases index the same short tokens, no text reaches a query's
//! syntax, and no namespace shares a term with another.

use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

use crate::{
    contract::proto::{Word, v1::*},
    domain::{audit, stored::Record},
};

/// Of a goal with more different words, the later ones are not found.
const MAX_TERMS: usize = 10_000;

pub type Terms = BTreeSet<String>;

/// The sender, task id, task type, failure code and build, in this order. Any may be empty.
type Facets<'a> = [&'a str; 5];

/// What a list asks for.
pub fn wanted_by(namespace: &str, request: &ListHandoffsRequest) -> Terms {
    let ListHandoffsRequest { search, sender, task_id, task_type, failure_code, build, .. } =
        request;
    terms(namespace, [sender, task_id, task_type, failure_code, build], [search.as_str()])
}

/// `goal` and `failure_code` are given apart, since a record may not have all of them.
pub fn terms_of(record: &Record, goal: &str, failure_code: &str) -> Terms {
    let Handoff {
        sender, task_id, task_type, build, idempotency_key, conversation_id, labels, ..
    } = record.handoff();
    let short = [task_id, idempotency_key, conversation_id].into_iter().chain(labels.values());
    terms(
        &record.namespace,
        [sender, task_id, task_type, failure_code, build],
        short.map(String::as_str).chain([goal]),
    )
}

/// Whether a change may have given a handoff other terms.
pub fn has_new_terms(before: Option<&Record>, record: &Record) -> bool {
    let changing = |record: &Record| {
        let Handoff { failure_code, build, is_erased, .. } = record.handoff();
        (failure_code.clone(), build.clone(), *is_erased)
    };
    before.is_none_or(|before| changing(before) != changing(record))
}

pub fn has_words(text: &str) -> bool {
    !terms("", Facets::default(), [text]).is_empty()
}

fn terms<'a>(
    namespace: &str,
    facets: Facets<'_>,
    texts: impl IntoIterator<Item = &'a str>,
) -> Terms {
    let term = |kind: usize, text: &str| {
        let digest = audit::hash(format!("{namespace}/{kind}/{text}").as_bytes());
        hex::encode(digest.get(..8).unwrap_or_default())
    };
    let facets = facets.into_iter().zip(1..).filter(|(value, _)| !value.is_empty());
    let mut terms: Terms = facets.map(|(value, kind)| term(kind, value)).collect();
    for text in texts {
        // By way of capitals, `ß` and `ss` become the same.
        let text = text.nfkc().collect::<String>().to_uppercase().to_lowercase();
        for word in text.split_whitespace().flat_map(words) {
            if terms.len() == MAX_TERMS {
                return terms;
            }
            terms.insert(term(0, &word));
        }
    }
    terms
}

/// The words in a stretch without spaces, so that `ORD_4711` has the number in it. Neighbours whose
/// order matters also come as a pair: the parts of `12.50`, and letters of a script without spaces.
fn words(stretch: &str) -> impl Iterator<Item = String> {
    let is_ordered = |word: &str| {
        word.chars().all(char::is_numeric) || (!word.is_ascii() && word.chars().count() == 1)
    };
    let mut last = "";
    let words = stretch.split(|c: char| !c.is_alphanumeric()).flat_map(str::unicode_words);
    words.flat_map(move |word| {
        let before = std::mem::replace(&mut last, word);
        let pair = (!before.is_empty() && is_ordered(before) && is_ordered(word))
            .then(|| format!("{before} {word}"));
        pair.into_iter().chain([word.to_owned()])
    })
}

impl AttemptFailure {
    pub(crate) fn code_or_reason(&self) -> String {
        if self.code.is_empty() { self.reason().word() } else { self.code.clone() }
    }
}
