//! What the engine is given by the program that runs it.

use std::sync::Arc;

use super::{
    committed::Committed,
    storage::{StorageError, StorageResult},
};
use crate::{
    contract::{error::Error, limits::Limits},
    domain::{
        auth::Keyring,
        lifecycle::Sampler,
        registry::{Entry, Registry},
        routing::Outlooks,
    },
};

pub trait Host: Send + Sync {
    fn limits(&self) -> &Limits;

    fn keyring(&self) -> &Keyring;

    /// The time of a transaction, given the database's own if it has one.
    fn now_ms(&self, database_ms: Option<i64>) -> i64;

    /// When this server last came back from an outage, its start included.
    fn resumed_at_ms(&self) -> i64;

    /// All that is random in one transaction comes from this.
    fn seed(&self) -> [u8; 32];

    fn registry(&self) -> Arc<Registry>;
    fn outlooks(&self) -> Arc<Outlooks>;

    /// Takes in registry entries that another replica has stored.
    fn learn(&self, entries: Vec<(i64, Entry)>) -> StorageResult<Arc<Registry>>;

    /// Set if this server exports traces.
    fn sampler(&self) -> Option<&dyn Sampler>;

    /// What callers are told at once, while the database is known to be down.
    fn outage(&self) -> Option<Error>;

    /// Called before any caller has its reply.
    fn on_committed(&self, committed: &Committed);

    fn on_failed(&self, error: &StorageError, commands: usize);
}
