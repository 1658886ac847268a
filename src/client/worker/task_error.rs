//! How a handler ends without a result.

use std::{fmt, time::Duration};

use crate::{
    client::typed::Fault,
    contract::proto::v1::{DenialReason, ErrorReason},
};

/// How a handler ends without a result. `?` makes one of any error, and the attempt then fails.
#[derive(Debug, Default)]
pub struct TaskError {
    pub(super) code: String,
    pub(super) message: String,
    pub(super) retryable: Option<bool>,
    pub(super) retry_after: Option<Duration>,
    fault: Option<Fault>,
    /// It was made of another error, which a stop of the worker may well have caused.
    pub(super) is_converted: bool,
    /// It has come out of a `once`, so it says nothing of what the code around that did.
    pub(super) is_from_once: bool,
}

impl TaskError {
    /// A failure with a short code for programs, and a message for people and the next attempt.
    pub fn new(code: &str, message: impl fmt::Display) -> Self {
        Self { code: code.into(), message: message.to_string(), ..Self::default() }
    }

    /// Says whether another attempt could help. `true` also says that nothing was done.
    pub fn retryable(self, retryable: bool) -> Self {
        Self { retryable: Some(retryable), ..self }
    }

    /// For a provider's limit. Nothing fails: the work is given back, and the agent gets none for that long.
    pub fn retry_after(pause: Duration, message: impl fmt::Display) -> Self {
        Self { retry_after: Some(pause), ..Self::new("", message) }
    }

    pub(super) fn leaving_once(self) -> Self {
        Self { is_from_once: true, ..self }
    }

    /// What it was made of, if that came from Baton.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// Whether a side effect that is at most once began in an earlier run, and saved no result.
    pub fn may_have_run(&self) -> bool {
        matches!(self.fault(), Some(Fault::Call(error)) if error.reason() == ErrorReason::MayHaveRun)
    }
}

impl<E: std::error::Error + Send + 'static> From<E> for TaskError {
    fn from(error: E) -> Self {
        let causes = || {
            std::iter::successors(Some(&error as &(dyn std::error::Error + 'static)), |cause| {
                cause.source()
            })
        };
        let fault = causes().find_map(|cause| {
            cause
                .downcast_ref::<Fault>()
                .cloned()
                .or_else(|| cause.downcast_ref().cloned().map(Fault::Call))
        });
        let is_lasting = match &fault {
            Some(Fault::Call(error)) => matches!(
                error.reason(),
                ErrorReason::IdempotencyKeyReused
                    | ErrorReason::ResultDoesNotFit
                    | ErrorReason::MayHaveRun
            ),
            Some(Fault::Denied(reason, _)) => *reason == DenialReason::ApprovalUsed,
            _ => false,
        };
        let message = Vec::from_iter(causes().map(ToString::to_string)).join(": ");
        Self {
            retryable: is_lasting.then_some(false),
            fault,
            is_converted: true,
            ..Self::new("error", message)
        }
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
