//! What clients and the server agree on: messages, errors, packets, and how results are read.

#[cfg(feature = "server")]
pub mod arguments;
#[cfg(feature = "server")]
pub mod envelope;
pub mod error;
#[cfg(feature = "server")]
pub mod files;
#[cfg(feature = "server")]
pub mod json;
#[cfg(feature = "server")]
pub mod limits;
#[cfg(feature = "server")]
pub mod packet;
#[cfg(feature = "server")]
pub mod period;
pub mod proto;
#[cfg(feature = "server")]
pub mod reflection;
#[cfg(feature = "server")]
pub mod results;
pub mod text;
