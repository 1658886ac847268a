//! AgentPub's two messages from a receiver: `handoff_acknowledgment` and `handoff_error`.

use super::{
    field,
    mapping::{self, Key, alias, apart, key},
};
use crate::contract::{
    error::{Error, Result},
    json::Json,
    proto::v1::{acknowledgment::Answer, submit_result_request::Submission, *},
};

const ACKNOWLEDGMENT: &[Key] = &[
    apart("type"),
    apart("handoff_id"),
    apart("status"),
    apart("receiver_agent_id"),
    apart("estimated_completion_time"),
    key("reason", "reason"),
    key("message", "message"),
];

const ERROR: &[Key] = &[
    apart("type"),
    alias("handoff_id", "in_reply_to"),
    key("error_code", "failure.code"),
    key("error_message", "failure.message"),
    apart("rollback_required"),
    apart("original_task_state"),
];

pub struct Acknowledged {
    pub answer: Answer,
    /// Whom and what it says that it is from and for, where it says so.
    pub receiver: Option<String>,
    pub handoff_id: Option<String>,
}

pub fn read_acknowledgment(value: &Json) -> Result<Acknowledged> {
    let mut rejection: Rejection = mapping::read(ACKNOWLEDGMENT, value, "")?;
    let text = |key| {
        value
            .get(key)
            .filter(|value| **value != Json::Null)
            .map(|value| field::text(value, key))
            .transpose()
    };
    if text("type")?.is_some_and(|kind| kind != "handoff_acknowledgment") {
        return Err(Error::invalid("type", "must be handoff_acknowledgment"));
    }
    let answer = match text("status")?.as_deref() {
        Some("accepted") => {
            let estimate = value
                .get("estimated_completion_time")
                .map(|time| ("estimated_completion_time", time.clone()));
            Answer::Accept(super::read_message(&Json::object(estimate), "")?)
        }
        Some("rejected") => {
            if rejection.reason() == RejectionReason::Unspecified {
                rejection.set_reason(RejectionReason::OutOfScope);
            }
            Answer::Reject(rejection)
        }
        _ => return Err(Error::invalid("status", "must be accepted or rejected")),
    };
    Ok(Acknowledged {
        answer,
        receiver: text("receiver_agent_id")?,
        handoff_id: text("handoff_id")?,
    })
}

/// The failure that a value reports, if it is a `handoff_error`.
pub fn read_error(value: &Json) -> Option<Result<SubmitResultRequest>> {
    let read = || {
        let mut result: ResultPacket = mapping::read(ERROR, value, "")?;
        result.set_status(ResultStatus::Failed);
        // A task that must go back to its sender is not to be tried again.
        result.failure.get_or_insert_default().retryable = match value.get("rollback_required") {
            None | Some(Json::Null | Json::Bool(false)) => None,
            Some(Json::Bool(true)) => Some(false),
            Some(other) => {
                return Err(mapping::wrong_kind("rollback_required", "true or false", other));
            }
        };
        let checkpoint_json = value
            .get("original_task_state")
            .filter(|state| **state != Json::Null)
            .map(Json::to_string)
            .unwrap_or_default();
        Ok(SubmitResultRequest {
            submission: Some(Submission::Result(result)),
            checkpoint_json,
            ..Default::default()
        })
    };
    (value.get("type")?.as_str()? == "handoff_error").then(read)
}
