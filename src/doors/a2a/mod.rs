//! The A2A door. Its three bindings lead to one set of methods, in `methods`.

mod card;
mod fault;
mod grpc;
mod methods;
mod v03;
mod version;
mod web;

use std::sync::Arc;

use axum::http::HeaderMap;

pub use self::{grpc::routes as grpc_routes, web::routes};
use crate::{domain::auth::Caller, doors::ingress::Door};

/// One call to one agent.
struct Call {
    door: Door,
    caller: Arc<Caller>,
    agent: String,
    /// Where the caller reaches the HTTP port.
    url: String,
    headers: HeaderMap,
    /// Its client speaks A2A 0.3.
    is_v03: bool,
    /// The version of A2A that it asks for, after any translation.
    version: String,
    /// As it was given. The library takes a size below 1 for none.
    page_size: Option<i32>,
    /// Set if its packet's signature went unchecked.
    warning: std::sync::OnceLock<String>,
}
