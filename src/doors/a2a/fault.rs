//! The one place where an error becomes one of A2A's.

use a2a::{A2AError, FieldViolation, PROTOCOL_DOMAIN, TypedDetail, error_code, error_reason};
use axum::http::StatusCode;
use axum::response::Response;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    contract::{error::Error, json::Json, proto::v1::ErrorReason, text::clip},
    doors::ingress::{grpc_errors::status, http_errors, json_views::reply},
};

pub type Answer<T> = Result<T, Fault>;

/// Fields of an envelope, as an A2A client gave them.
const NAMES: [(&str, &str); 2] = [
    ("envelope.task.goal", "message.parts"),
    ("envelope.metadata.conversation_id", "message.contextId"),
];

pub enum Fault {
    Protocol(A2AError),
    /// A2A leaves identity, rights and load to the transport.
    Transport(Error),
}

impl From<A2AError> for Fault {
    fn from(error: A2AError) -> Self {
        Self::Protocol(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        use ErrorReason::*;
        let code = match error.reason() {
            NotFound => error_code::TASK_NOT_FOUND,
            WrongState => error_code::UNSUPPORTED_OPERATION,
            InvalidRequest | UnknownField | UnsupportedVersion | InvalidSchema | InvalidPayload
            | LimitExceeded | AlreadyExists | IdempotencyKeyReused | HandoffStateConflict
            | NoCandidate | BudgetSpent | ResultDoesNotFit | MayHaveRun | NoFileStore
            | BadSignature => error_code::INVALID_PARAMS,
            Unauthenticated | PermissionDenied | AuthorityExceeded | LeaseLost | UnknownAgent
            | Unavailable | Overloaded | Internal | Unspecified => {
                return Self::Transport(error);
            }
        };
        let error = error.renaming_fields(|path| {
            NAMES.iter().find(|(own, _)| *own == path).map(|(_, theirs)| (*theirs).into())
        });
        let named = error
            .fields()
            .filter(|(field, _)| !field.is_empty() && code == error_code::INVALID_PARAMS);
        let fields: Vec<_> = named
            .map(|(field, cause)| FieldViolation { field: field.into(), description: cause.into() })
            .collect();
        let details = (!fields.is_empty()).then(|| vec![TypedDetail::bad_request(fields)]);
        Self::Protocol(A2AError { code, message: clip(&error.to_string(), 4000), details })
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        let error = match fault {
            Fault::Protocol(error) => error,
            Fault::Transport(error) => return status(error),
        };
        let code = match error.code {
            error_code::TASK_NOT_FOUND => Code::NotFound,
            error_code::INVALID_PARAMS | error_code::INVALID_REQUEST => Code::InvalidArgument,
            _ => Code::FailedPrecondition,
        };
        let mut details =
            ErrorDetails::with_error_info(error_reason(error.code), PROTOCOL_DOMAIN, []);
        let violations = error
            .details
            .iter()
            .flatten()
            .filter_map(|detail| detail.value.get("fieldViolations")?.as_array());
        // Details travel in a header, which clients keep small.
        for violation in violations.flatten().take(8) {
            let [field, cause] = ["field", "description"]
                .map(|key| clip(violation[key].as_str().unwrap_or_default(), 200));
            details.add_bad_request_violation(field, cause);
        }
        Status::with_error_details(code, clip(&error.message, 700), details)
    }
}

/// A refusal at the level of HTTP, in the shape of the HTTP+JSON binding.
pub fn response(error: Error) -> Response {
    let error = error.for_caller();
    let code = http_errors::status_of(&error);
    let name = match code.as_u16() {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        409 => "FAILED_PRECONDITION",
        429 => "RESOURCE_EXHAUSTED",
        500 => "INTERNAL",
        503 => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    };
    http_errors::with_advice(shaped(code, name, error.to_string()), &error)
}

pub fn no_method(code: StatusCode) -> Response {
    shaped(
        code,
        if code == StatusCode::NOT_FOUND { "NOT_FOUND" } else { "UNIMPLEMENTED" },
        "A2A has no such method".into(),
    )
}

fn shaped(code: StatusCode, name: &str, message: String) -> Response {
    let facts = [
        ("code", Json::number(code.as_u16())),
        ("status", name.into()),
        ("message", Json::String(message)),
    ];
    reply(code, &Json::object([("error", Json::object(facts))]))
}
