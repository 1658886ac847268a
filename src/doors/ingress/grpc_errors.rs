//! The one place where an error becomes a gRPC status.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::contract::{
    error::Error,
    proto::{ERROR_DOMAIN, v1::ErrorReason},
    text::clip,
};

// Details travel in a header, which clients cap at 8 KiB. With these bounds they stay under 4 KiB,
// and the header's own copy of the message fits beside them although it is percent-encoded.
const MAX_MESSAGE_BYTES: usize = 700;
const MAX_FIELDS_BYTES: usize = 2048;
const MAX_TEXT_BYTES: usize = 400;

pub fn status(error: Error) -> Status {
    use ErrorReason::*;
    let error = error.for_caller();
    let code = match error.reason() {
        InvalidRequest | UnknownField | UnsupportedVersion | InvalidSchema | InvalidPayload
        | LimitExceeded => Code::InvalidArgument,
        Unauthenticated => Code::Unauthenticated,
        PermissionDenied | AuthorityExceeded | BadSignature => Code::PermissionDenied,
        NotFound | UnknownAgent => Code::NotFound,
        AlreadyExists | IdempotencyKeyReused => Code::AlreadyExists,
        HandoffStateConflict => Code::Aborted,
        WrongState | LeaseLost | NoCandidate | BudgetSpent | ResultDoesNotFit | MayHaveRun
        | NoFileStore => Code::FailedPrecondition,
        Unavailable => Code::Unavailable,
        Overloaded => Code::ResourceExhausted,
        Internal | Unspecified => Code::Internal,
    };
    let metadata: HashMap<_, _> = error
        .metadata()
        .iter()
        .map(|(key, value)| (key.clone(), clip(value, MAX_TEXT_BYTES)))
        .collect();
    let reason = error.reason().as_str_name().trim_start_matches("ERROR_REASON_");
    let mut details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, metadata);
    let mut fields_bytes = 0;
    for (path, cause) in error.fields().filter(|(path, _)| !path.is_empty()) {
        let (path, cause) = (clip(path, MAX_TEXT_BYTES), clip(cause, MAX_TEXT_BYTES));
        fields_bytes += path.len() + cause.len() + 8;
        if fields_bytes <= MAX_FIELDS_BYTES {
            details.add_bad_request_violation(path, cause);
        }
    }
    if let Some(delay) = error.retry_after() {
        details.set_retry_info(Some(delay));
    }
    let mut status =
        Status::with_error_details(code, clip(&error.to_string(), MAX_MESSAGE_BYTES), details);
    // A client's own retry policy reads this, and not the details.
    if let Some(delay) = error.retry_after().filter(|_| code == Code::ResourceExhausted) {
        status.metadata_mut().insert("grpc-retry-pushback-ms", (delay.as_millis() as u64).into());
    }
    status
}
