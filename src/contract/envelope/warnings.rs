//! What an envelope may hold or lack, but had better not.

use crate::contract::{
    error::{Error, Result},
    proto::v1::{Envelope, SendWarning, part::Content},
};

const MAX_WARNINGS: usize = 20;
const MAX_SUMMARY_TOKENS: usize = 200;
const MAX_INLINE_BYTES: usize = 3000;
const LEFT_TO_JUDGMENT: [&str; 9] = [
    "your judgment",
    "best judgment",
    "own judgment",
    "see fit",
    "your discretion",
    "you think is best",
    "you think best",
    "up to you",
    "whatever you think",
];

/// Tokenizers differ. Most take about four ASCII characters at a time, and others one by one.
pub fn estimated_tokens(text: &str) -> usize {
    text.chars()
        .map(|c| {
            if c.is_ascii() {
                1
            } else if c.len_utf8() == 2 {
                2
            } else {
                4
            }
        })
        .sum::<usize>()
        .div_ceil(4)
}

pub fn warnings(envelope: &Envelope) -> Vec<SendWarning> {
    let (task, context, contract) =
        (envelope.task(), envelope.context(), envelope.return_contract());
    let goal = task.goal.to_lowercase().replace("judgement", "judgment");
    let rules = [
        (
            LEFT_TO_JUDGMENT.iter().any(|words| goal.contains(words)),
            "vague_goal",
            "task.goal",
            "leaves it to the receiver's judgment: say what is true once the task is done",
        ),
        (
            task.due.is_none(),
            "no_deadline",
            "task.deadline",
            "is not given, so the server's default holds",
        ),
        (
            task.in_scope.is_empty() && task.out_of_scope.is_empty(),
            "no_scope",
            "task.in_scope",
            "is not given: say what the receiver is to work on",
        ),
        (
            estimated_tokens(&context.summary) > MAX_SUMMARY_TOKENS,
            "long_summary",
            "context.summary",
            "is over about 200 tokens: move details to decisions, constraints or artifacts",
        ),
        (
            context.prior_failures.is_none(),
            "no_prior_failures",
            "context.prior_failures",
            "is not given: list what did not work, or give an empty list",
        ),
        (
            contract.output_schema_json.is_empty(),
            "no_output_schema",
            "return_contract.output_schema_json",
            "is not given, so the output's shape is not checked",
        ),
        (
            contract.acceptance_criteria.is_empty(),
            "no_acceptance_criteria",
            "return_contract.acceptance_criteria",
            "is not given: say what a good result is",
        ),
    ];
    let broken = rules
        .into_iter()
        .filter(|rule| rule.0)
        .map(|(_, code, field, message)| warning(code, field, message));
    let large = envelope.state().artifacts.iter().enumerate().filter(|(_, artifact)| {
        let contents = artifact.parts.iter().filter_map(|part| part.content.as_ref());
        contents
            .filter(|content| !matches!(content, Content::Uri(_) | Content::File(_)))
            .map(Content::encoded_len)
            .sum::<usize>()
            > MAX_INLINE_BYTES
    });
    let large = large.map(|(index, _)| {
        warning(
            "large_artifact",
            &format!("state.artifacts[{index}]"),
            "holds over 3 KB: upload it as a file, or give its URI",
        )
    });
    broken.chain(large).take(MAX_WARNINGS).collect()
}

fn warning(code: &str, field: &str, message: &str) -> SendWarning {
    SendWarning { code: code.into(), field: format!("envelope.{field}"), message: message.into() }
}

/// Fails, naming each field, if there is any warning.
pub fn as_errors(warnings: &[SendWarning]) -> Result<()> {
    let errors = warnings.iter().map(|warning| Error::invalid(&warning.field, &warning.message));
    errors.reduce(Error::and).map_or(Ok(()), |error| Err(error.within("warnings are errors here")))
}

const UNCHECKED: &str = "unchecked_signature";

pub fn unchecked_signature(agent: &str) -> SendWarning {
    let message =
        format!("the signature went unchecked, since {agent} has no public key registered");
    SendWarning { code: UNCHECKED.into(), field: String::new(), message }
}

impl SendWarning {
    pub(crate) fn is_about_signature(&self) -> bool {
        self.code == UNCHECKED
    }
}
