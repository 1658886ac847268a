//! Begins, loads, writes, commits and queries. It knows no rule of the lifecycle.

mod backup;
mod breakers;
mod events;
mod file_links;
mod file_store;
mod files;
mod fronts;
mod handoffs;
mod list;
mod locks;
mod migrate;
mod onces;
mod outbox;
mod piles;
mod postgres;
mod queue;
mod recovery;
mod registry;
mod reserve;
mod retention;
mod rollups;
mod search;
mod session;
mod sqlite;
mod statement;
mod throttles;
mod transaction;

use std::path::Path;

pub use self::{
    backup::{adopt_files, copy_sqlite},
    events::TreeEvent,
    file_store::{FileStore, SEGMENT_BYTES},
    files::Blob,
    list::{Filter, Tag},
    piles::Pile,
    postgres::{Postgres, PostgresOptions},
    rollups::{PERIODS, start_of},
    search::Indexed,
    session::Session,
};
use self::{session::Link, sqlite::Sqlite};
use crate::{
    contract::error::Result,
    engine::{StorageError, StorageResult},
};

pub enum Store {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

impl Store {
    /// Opens the database, making or migrating it where that is needed.
    pub async fn sqlite(path: &Path) -> Result<Self> {
        Self::Sqlite(Sqlite::open(path).await?).migrated().await
    }

    pub async fn postgres(options: &PostgresOptions) -> Result<Self> {
        Self::Postgres(Box::new(Postgres::open(options).await?)).migrated().await
    }

    #[cfg(feature = "testing")]
    pub async fn in_memory(is_shared: bool) -> Result<Self> {
        Self::Sqlite(Sqlite::in_memory(is_shared)?).migrated().await
    }

    /// Whether other replicas may be using it too.
    pub fn is_shared(&self) -> bool {
        match self {
            Self::Sqlite(sqlite) => sqlite.is_shared,
            Self::Postgres(_) => true,
        }
    }

    pub fn as_postgres(&self) -> Option<&Postgres> {
        if let Self::Postgres(postgres) = self { Some(postgres) } else { None }
    }

    /// A transaction. Dropping it rolls it back.
    pub async fn begin(&self) -> StorageResult<Session> {
        self.begin_with(false).await
    }

    /// The same for the engine, which has a thread to itself that statements may block.
    pub async fn begin_in_place(&self) -> StorageResult<Session> {
        self.begin_with(true).await
    }

    /// A later release may have migrated the database while this one runs.
    async fn begin_with(&self, is_engine: bool) -> StorageResult<Session> {
        let (session, oldest_reader) = match self {
            Self::Sqlite(sqlite) => {
                let mut session = Session(Link::Sqlite(sqlite.begin(is_engine).await?));
                let (_, oldest_reader) = session.format().await?;
                (session, oldest_reader)
            }
            Self::Postgres(postgres) => {
                let (link, oldest_reader) = Box::pin(postgres.begin(is_engine)).await?;
                (Session(Link::Postgres(link.into())), oldest_reader)
            }
        };
        match migrate::too_new(oldest_reader) {
            Some(cause) => {
                Err(StorageError::Unavailable(format!("the database is too new: {cause}")))
            }
            None => Ok(session),
        }
    }

    /// For a migration, which may find no format yet.
    async fn begin_unchecked(&self) -> StorageResult<Session> {
        Ok(Session(match self {
            Self::Sqlite(sqlite) => Link::Sqlite(sqlite.begin(false).await?),
            Self::Postgres(postgres) => {
                Link::Postgres(Box::pin(postgres.begin_unchecked()).await?.into())
            }
        }))
    }

    /// A connection for single statements. Each reads all its rows before it returns, so no slow
    /// client can pin a snapshot.
    pub async fn reader(&self) -> StorageResult<Session> {
        Ok(Session(match self {
            Self::Sqlite(sqlite) => Link::Sqlite(sqlite.reader().await?),
            Self::Postgres(postgres) => Link::Postgres(Box::pin(postgres.reader()).await?.into()),
        }))
    }

    /// Removes what erased content has left in the database's files. PostgreSQL's vacuum does its own.
    /// Gives false while a reader is in the way.
    pub async fn scrub(&self) -> StorageResult<bool> {
        if let Self::Sqlite(sqlite) = self { sqlite.scrub().await } else { Ok(true) }
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(sqlite) => sqlite.close().await,
            Self::Postgres(postgres) => postgres.close().await,
        }
    }
}
