//! Sends whose payloads and results are Rust types.

mod decimal;
mod fault;
mod file;
mod handoff;
pub(super) mod keys;
mod outgoing;
pub(super) mod sender;
pub(super) mod values;

pub use self::{decimal::Decimal, fault::Fault, file::File, handoff::Handoff, outgoing::Outgoing};
