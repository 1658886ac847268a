//! The one error type. Each door maps it to its own protocol in one place.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::contract::{proto::v1::ErrorReason, text::clip};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed.
#[derive(Debug, Clone, PartialEq)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, PartialEq, Default)]
struct Details {
    reason: ErrorReason,
    message: String,
    fields: Vec<(String, String)>,
    metadata: BTreeMap<String, String>,
    retry_after: Option<Duration>,
}

impl Error {
    /// The kind of failure, for programs.
    pub fn reason(&self) -> ErrorReason {
        self.0.reason
    }

    /// The fields at fault: each one's path, and what is wrong with it.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.fields.iter().map(|(path, cause)| (path.as_str(), cause.as_str()))
    }

    /// Facts that help to recover. The contract's `ErrorReason` lists the keys.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.metadata
    }

    /// Set if the same call may succeed after this long.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub(crate) fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self(Box::new(Details { reason, message: message.into(), ..Details::default() }))
    }

    /// A fault in one field.
    pub(crate) fn at(reason: ErrorReason, path: &str, cause: impl fmt::Display) -> Self {
        let message = if path.is_empty() { cause.to_string() } else { format!("{path}: {cause}") };
        Self::new(reason, message).with_field(path, cause)
    }

    pub(crate) fn invalid(path: &str, cause: impl fmt::Display) -> Self {
        Self::at(ErrorReason::InvalidRequest, path, cause)
    }

    /// `limit` is the name of the setting.
    pub(crate) fn limit(path: &str, limit: &str, maximum: impl fmt::Display) -> Self {
        Self::at(ErrorReason::LimitExceeded, path, format!("past the limit {limit} of {maximum}"))
            .with("limit", limit)
            .with("maximum", maximum)
    }

    pub(crate) fn no_handoff(id: &str) -> Self {
        Self::new(ErrorReason::NotFound, format!("there is no handoff {:?}", clip(id, 64)))
    }

    pub(crate) fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::PermissionDenied, message)
    }

    pub(crate) fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::Unauthenticated, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorReason::Unavailable, message).with_retry_after(Duration::from_millis(100))
    }

    pub(crate) fn overloaded(message: impl Into<String>, retry_after: Duration) -> Self {
        Self::new(ErrorReason::Overloaded, message).with_retry_after(retry_after)
    }

    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorReason::Internal, cause.to_string())
    }

    /// A failure of this machine's files, sockets or programs. `doing` reads "cannot open x".
    pub(crate) fn local(doing: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(ErrorReason::Unspecified, format!("{doing}: {cause}"))
    }

    /// The cause of a fault in the server goes to its log, and not to the caller.
    pub(crate) fn for_caller(self) -> Self {
        if !matches!(self.reason(), ErrorReason::Internal | ErrorReason::Unspecified) {
            return self;
        }
        tracing::error!(error = %self, "a call failed");
        Self::internal("a fault in the server; its log has the cause")
    }

    pub(crate) fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.0.metadata.insert(key.to_owned(), value.to_string());
        self
    }

    pub(crate) fn with_field(mut self, path: &str, cause: impl fmt::Display) -> Self {
        self.0.fields.push((path.to_owned(), cause.to_string()));
        self
    }

    pub(crate) fn with_retry_after(mut self, delay: Duration) -> Self {
        self.0.retry_after = Some(delay);
        self
    }

    /// Adds another error's fields and message, so that one reply names every fault.
    pub(crate) fn and(mut self, other: Self) -> Self {
        self.0.message = format!("{}; {other}", self.0.message);
        self.0.fields.extend(other.0.fields);
        self
    }

    pub(crate) fn renaming_fields(mut self, rename: impl Fn(&str) -> Option<String>) -> Self {
        let Details { message, fields, .. } = &mut *self.0;
        for (path, _) in fields {
            if let Some(renamed) = rename(path) {
                *message = message.replacen(&format!("{path}: "), &format!("{renamed}: "), 1);
                *path = renamed;
            }
        }
        self
    }

    /// Says where the error was found, such as in which file.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
