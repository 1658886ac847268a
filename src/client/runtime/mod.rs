//! What every worker does, whatever does the work: it takes offers, keeps leases and lends slots.

mod intake;
mod lease;
mod secrets;

pub use self::{
    intake::{Handler, Intake},
    lease::{Lease, is_passing},
    secrets::Secrets,
};
