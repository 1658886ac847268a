//! What every worker does, whatever does the work: it takes offers, keeps leases and lends slots.

mod intake;
mod lease;
mod secrets;

#[cfg(feature = "server")]
pub use self::lease::is_passing;
pub use self::{
    intake::{Handler, Intake},
    lease::Lease,
    secrets::Secrets,
};
