//! The services behind every door. Each holds only what it uses, and each RPC is a method of one
//! of them, with the RPC's name. They check a request, and give the engine its command.

mod administration;
mod admission;
mod approvals;
mod auditing;
mod checker;
mod clock;
mod engine;
mod engine_loop;
mod entropy;
mod files;
mod handler;
mod health;
mod hints;
mod holding;
mod identity;
mod indexer;
mod log;
mod logins;
mod lookout;
mod monitoring;
mod observer;
pub mod outbound;
mod outbox;
mod paging;
mod peers;
mod pool;
mod presence;
mod queries;
mod receiving;
mod records;
mod registry;
mod requests;
mod rerouting;
mod sending;
mod signatures;
mod sweeper;
pub mod telemetry;
mod views;
mod waits;
mod watchers;
mod wiring;

use std::sync::Arc;

pub use self::{
    admission::{Intake, SMALL_BYTES, noting_effect},
    clock::Clock,
    entropy::{Entropy, SystemEntropy},
    files::{Download, MAX_PIECE_BYTES},
    handler::Request,
    holding::check_acknowledgment,
    pool::{Owner, Permit},
    queries::{Highlights, Inspection, Matters, Members, Powers, Relatives},
    wiring::{Background, Settings, assemble},
};
use crate::contract::limits::Limits;
pub use crate::storage::Pile;

/// What the doors call.
pub struct Services {
    pub limits: Arc<Limits>,
    pub clock: Clock,
    pub metrics: Arc<telemetry::Metrics>,
    pub health: Arc<health::Health>,
    pub admission: Arc<admission::Admission>,
    pub identity: Arc<identity::Identity>,
    pub logins: Arc<logins::Logins>,
    pub sending: Arc<sending::Sending>,
    pub receiving: Arc<receiving::Receiving>,
    pub files: Arc<files::Files>,
    pub holding: Arc<holding::Holding>,
    pub queries: Arc<queries::Queries>,
    pub approvals: Arc<approvals::Approvals>,
    pub administration: Arc<administration::Administration>,
    pub auditing: Arc<auditing::Auditing>,
    pub monitoring: Arc<monitoring::Monitoring>,
    pub outbox: Arc<outbox::Outbox>,
}
