//! Words a refusal so that a model can act on it.

use crate::contract::{
    json::{Fault, SyntaxError},
    packet::prompt::wording,
    proto::v1::{Refusal, RefusalKind, Violation},
    text::clip,
};

pub fn refuse(kind: RefusalKind, pointer: &str, message: impl AsRef<str>) -> Refusal {
    let message = clip(message.as_ref(), 600);
    with_violations(kind, vec![Violation { pointer: pointer.to_owned(), message }])
}

pub fn for_syntax(error: &SyntaxError, text: &str) -> Refusal {
    let kind = match error.fault {
        Fault::CutOff if !text.trim().is_empty() => RefusalKind::Truncated,
        Fault::CutOff | Fault::Expected(_) => RefusalKind::NoJson,
        Fault::TooDeep(_) => RefusalKind::TooCostly,
        Fault::DuplicateKey(_) => RefusalKind::Ambiguous,
    };
    refuse(kind, "", error.describe(text))
}

pub fn with_violations(kind: RefusalKind, violations: Vec<Violation>) -> Refusal {
    let (fault, remedy) = match kind {
        RefusalKind::Truncated => ("was cut off", "Send the whole answer, shorter if need be."),
        RefusalKind::Ambiguous => {
            ("can be read in more than one way", "Send exactly one JSON value, with each key once.")
        }
        RefusalKind::NoJson => ("holds no valid JSON", "Send one JSON value, and nothing else."),
        RefusalKind::TooCostly => ("could not be checked", "Send a smaller or simpler answer."),
        RefusalKind::Schema | RefusalKind::Unspecified => {
            ("does not fit the return contract", wording::REPAIR)
        }
    };
    let mut repair_text = format!("Your answer {fault}:\n");
    for Violation { pointer, message } in &violations {
        let place = if pointer.is_empty() { String::new() } else { format!("at {pointer}: ") };
        // Keys come from the answer, and must not start lines of their own.
        repair_text += &format!("- {place}{message}").replace(char::is_control, " ");
        repair_text.push('\n');
    }
    repair_text += remedy;
    Refusal { kind: kind.into(), violations, repair_text }
}
