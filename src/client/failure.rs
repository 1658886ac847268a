//! Reads an error back out of a gRPC status.

use std::error::Error as _;

use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::contract::{
    error::Error,
    proto::{ERROR_DOMAIN, v1::ErrorReason},
};

/// The error that Baton gave, unless the status came from the network or a proxy.
pub fn from_server(status: &Status) -> Option<Error> {
    let details = status.get_error_details();
    let info = details.error_info().filter(|info| info.domain == ERROR_DOMAIN)?;
    let reason =
        ErrorReason::from_str_name(&format!("ERROR_REASON_{}", info.reason)).unwrap_or_default();
    let mut error = info
        .metadata
        .iter()
        .fold(Error::new(reason, status.message()), |error, (key, value)| error.with(key, value));
    for violation in details.bad_request().into_iter().flat_map(|request| &request.field_violations)
    {
        error = error.with_field(&violation.field, &violation.description);
    }
    Some(match details.retry_info().and_then(|info| info.retry_delay) {
        Some(delay) => error.with_retry_after(delay),
        None => error,
    })
}

pub fn from_elsewhere(status: &Status, address: &str) -> Error {
    let cause =
        causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    let cause = match &cause {
        said if said.contains("InvalidContentType") => format!(
            "{said}, which means that it does not speak TLS: write http:// before the address"
        ),
        said if said.contains("invalid compression flag") => {
            format!("{said}. That may be the HTTP port: give the gRPC port")
        }
        _ => cause,
    };
    if never_connected(status) {
        return Error::unavailable(format!(
            "cannot reach {address}: {cause}; is `baton serve` running there?"
        ));
    }
    let is_lost = matches!(
        status.code(),
        Code::Unavailable
            | Code::Unknown
            | Code::Internal
            | Code::Cancelled
            | Code::DeadlineExceeded
    );
    if is_lost || status.source().is_some() {
        return Error::unavailable(format!("no Baton server answered at {address}: {cause}"));
    }
    Error::local(format!("{address} refused the call"), format!("{}. {cause}", status.code()))
}

pub fn never_connected(status: &Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(status.source(), |cause| (*cause).source())
}
