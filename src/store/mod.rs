//! Begins, loads, writes, commits and queries. It knows no rule of the lifecycle.

mod events;
mod handoffs;
mod list;
mod migrate;
mod queue;
mod registry;
mod session;
mod sqlite;

use std::path::Path;

use self::sqlite::Sqlite;
pub use self::{
    events::EventRow,
    list::{Filter, Tag},
    session::Session,
};
use crate::error::Result;

pub struct Store {
    database: Sqlite,
}

impl Store {
    /// Opens the database, making or migrating it where that is needed.
    pub async fn open(path: &Path) -> Result<Self> {
        let store = Self { database: Sqlite::open(path).await? };
        store.migrate().await?;
        Ok(store)
    }

    /// A transaction. Dropping it rolls it back.
    pub async fn begin(&self) -> Result<Session> {
        self.database.begin().await
    }

    /// A connection for single statements. Each reads all its rows before it returns, so no slow
    /// client can pin a snapshot.
    pub async fn reader(&self) -> Result<Session> {
        self.database.reader().await
    }

    /// Removes what erased content has left in the database's files, as far as that can be done.
    pub async fn scrub(&self) -> Result<()> {
        self.database.scrub().await
    }

    pub async fn close(&self) {
        self.database.close().await;
    }
}
