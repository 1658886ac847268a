//! Why a send, or one of a job's calls, gives no value.

use std::fmt;

use crate::contract::{error::Error, proto::v1};

/// Why a send, or one of a job's calls, gives no value. A handoff in it is as it now stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Fault {
    /// A call failed.
    Call(Error),
    /// The receiver has a question, or a draft that it is unsure of.
    NeedsInput(Box<v1::Handoff>),
    /// Baton gave up.
    Failed(Box<v1::Handoff>),
    /// It was called off.
    Canceled(Box<v1::Handoff>),
    /// Only part of the work was done.
    Partial(Box<v1::Handoff>),
    /// A value does not fit its type. The text names the field.
    Misfit(String),
    /// The tool may not be called. The text has any approver's note, for a model to read.
    Denied(v1::DenialReason, String),
    /// This run of the handler is to end: the work was canceled, the worker is stopping, or it has
    /// to wait. Pass it on with `?`.
    Stopped,
}

impl Fault {
    /// What the receiver asks, if it does.
    pub fn question(&self) -> Option<String> {
        match self {
            Self::NeedsInput(handoff) => {
                Some(handoff.dialogue.last().map(|turn| turn.text()).unwrap_or_default())
            }
            _ => None,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::NeedsInput(it) => {
                write!(f, "handoff {} asks: {}", it.id, self.question().unwrap_or_default())
            }
            Self::Failed(it) => {
                write!(
                    f,
                    "handoff {} failed: {}",
                    it.id,
                    it.failures.last().map_or(&it.failure_code, |last| &last.message)
                )
            }
            Self::Canceled(it) => write!(f, "handoff {} was canceled", it.id),
            Self::Partial(it) => write!(f, "handoff {} was done only in part", it.id),
            Self::Misfit(message) | Self::Denied(_, message) => f.write_str(message),
            Self::Stopped => f.write_str("the work is to stop"),
        }
    }
}

impl std::error::Error for Fault {}
