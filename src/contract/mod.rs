//! What clients and the server agree on: messages, errors, packets, and how results are read.

pub mod envelope;
pub mod error;
pub mod json;
pub mod limits;
pub mod packet;
pub mod period;
pub mod proto;
pub mod reflection;
pub mod results;
pub mod text;
