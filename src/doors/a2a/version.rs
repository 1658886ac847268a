//! Which version of A2A a call asks for.

use a2a::A2AError;
use axum::http::HeaderMap;

use super::fault::Answer;

pub const HEADER: &str = "a2a-version";

/// It stands in a header, or else in the query. A call that names none is one of 0.3.
pub fn asked(headers: &HeaderMap, query: Option<&str>) -> String {
    let in_header = headers.get(HEADER).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let mut pairs = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    let in_query =
        || pairs.find(|(name, _)| name.eq_ignore_ascii_case(HEADER)).map(|(_, value)| value);
    in_header.or_else(in_query).filter(|named| !named.is_empty()).map_or("0.3".into(), Into::into)
}

/// A patch number changes nothing in the protocol.
pub fn is(version: &str, major_minor: &str) -> bool {
    version.strip_prefix(major_minor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub fn require_current(version: &str) -> Answer<()> {
    if is(version, a2a::VERSION) {
        Ok(())
    } else {
        Err(A2AError::version_not_supported(version).into())
    }
}
