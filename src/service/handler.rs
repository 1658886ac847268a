//! Leads each RPC's request to the service that answers it.

use std::sync::Arc;

use super::Services;
use crate::{contract::error::Result, domain::auth::Caller};

/// The request of an RPC.
pub trait Request {
    /// A message, or a stream of them.
    type Response;

    /// Has the right service answer it.
    fn handle(
        self,
        services: &Services,
        caller: &Arc<Caller>,
    ) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// `serves!(field: method, ...)` says that these RPCs are methods of that field of [`Services`].
macro_rules! serves {
    ($service:ident: $($method:ident),*) => {$(
        impl $crate::service::handler::Request for $crate::contract::proto::rpcs::$method::Request {
            type Response = $crate::contract::proto::rpcs::$method::Response;

            fn handle(
                self,
                services: &$crate::service::Services,
                caller: &std::sync::Arc<$crate::domain::auth::Caller>,
            ) -> impl Future<Output = $crate::contract::error::Result<Self::Response>> + Send {
                services.$service.$method(caller, self)
            }
        }
    )*};
}
pub(super) use serves;
