//! Brings a database to this release's format.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{
    Filter, Postgres, PostgresOptions, Session, Store, Tag, piles::Place, statement::params,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::HandoffState,
    },
    engine::StorageResult,
};

struct Migration {
    /// What it does, for whoever is about to run it.
    summary: &'static str,
    sqlite: &'static str,
    postgres: &'static str,
    /// The oldest format whose binaries can still run on the result. While this stays put, a
    /// rolling upgrade and its rollback both work.
    oldest_reader: i64,
}

/// A migration's version is its place in this list, from 1.
const MIGRATIONS: &[Migration] = &[
    Migration {
        summary: "makes the tables",
        sqlite: include_str!("../../migrations/sqlite/0001_initial.sql"),
        postgres: include_str!("../../migrations/postgres/0001_initial.sql"),
        oldest_reader: 1,
    },
    Migration {
        summary: "adds saved results, files, breakers and search, and rebuilds the queue; 0.1.0 can then no longer run on it",
        sqlite: include_str!("../../migrations/sqlite/0002_resuming.sql"),
        postgres: include_str!("../../migrations/postgres/0002_resuming.sql"),
        oldest_reader: 2,
    },
];

const FORMAT: &str = "SELECT version, oldest_reader FROM migrations ORDER BY version DESC LIMIT 1";

impl Store {
    /// The format that this release writes.
    pub(crate) const FORMAT: usize = MIGRATIONS.len();

    /// What a migration would do to a database of this format, a line for each step.
    pub fn pending_migrations((version, oldest_reader): (usize, i64)) -> Result<Vec<String>> {
        if let Some(cause) = too_new(oldest_reader) {
            return Err(Error::local("the database is too new", cause));
        }
        let pending = MIGRATIONS.iter().zip(1..).skip(version);
        Ok(pending
            .map(|(migration, format)| format!("format {format}: {}", migration.summary))
            .collect())
    }

    /// The format of a PostgreSQL database, which is left as it is.
    pub async fn postgres_format(options: &PostgresOptions) -> Result<(usize, i64)> {
        let store = Self::Postgres(Box::new(Postgres::open(options).await?));
        let mut reader = store.reader().await?;
        let tables =
            reader.query("SELECT 1 WHERE to_regclass('migrations') IS NOT NULL", params![]).await?;
        Ok(if tables.is_empty() { (0, 0) } else { reader.format().await? })
    }

    /// The same of SQLite's file, on which a server may be running.
    pub fn sqlite_format(path: &Path) -> Result<(usize, i64)> {
        let read = || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            connection
                .query_row(FORMAT, [], |row| Ok((row.get::<_, u32>(0)? as usize, row.get(1)?)))
        };
        read().map_err(|cause| Error::local(format!("cannot read {}", path.display()), cause))
    }

    pub(super) async fn migrated(self) -> Result<Self> {
        const VERSIONS: &str = "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, oldest_reader BIGINT NOT NULL)";
        // The lock below stops every replica's writes, so it is taken only if there is work to do.
        let stored = self.reader().await?.format().await;
        if stored
            .is_ok_and(|(version, oldest)| version >= Self::FORMAT && too_new(oldest).is_none())
        {
            return Ok(self);
        }
        let mut session = self.begin_unchecked().await?;
        session.lock_format().await?;
        // Where the table is there, this needs no right to create one, and says nothing.
        let if_missing = "DO $$ BEGIN IF to_regclass('migrations') IS NULL THEN
            CREATE TABLE migrations (version BIGINT PRIMARY KEY, oldest_reader BIGINT NOT NULL); END IF; END $$";
        session.script(VERSIONS, if_missing).await?;
        let (version, oldest_reader) = session.format().await?;
        if let Some(cause) = too_new(oldest_reader) {
            return Err(Error::local("the database is too new", cause));
        }
        for (index, migration) in MIGRATIONS.iter().enumerate().skip(version) {
            session.script(migration.sqlite, migration.postgres).await?;
            let record = "INSERT INTO migrations (version, oldest_reader) VALUES (?, ?)";
            session.execute(record, params![index + 1, migration.oldest_reader]).await?;
        }
        if version == 1 {
            session.fill_piles().await?;
        }
        session.commit().await?;
        Ok(self)
    }
}

impl Session {
    /// Format 1 had no piles. Their order is in the records, where SQL cannot read it.
    async fn fill_piles(&mut self) -> StorageResult<()> {
        for namespace in self.ids("SELECT DISTINCT namespace FROM handoffs", params![]).await? {
            let asking = [HandoffState::NeedsInput.into()].into();
            for mut filter in [
                Filter::tagged(&namespace, [Tag::PendingApproval]),
                Filter::tagged(&namespace, [Tag::DeadLetter]),
                Filter { namespace: &namespace, states: asking, ..Filter::default() },
            ] {
                while let records = self.list(&filter, 128).await?
                    && let Some(last) = records.last()
                {
                    filter.before = Some(last.id().to_owned());
                    let places = records.iter().flat_map(|record| {
                        let row = |place: Place<'_>| params![place.text(&namespace), record.id()];
                        Place::all_of(record).into_iter().map(row).collect::<Vec<_>>()
                    });
                    self.add_tags(places.collect()).await?;
                }
            }
        }
        Ok(())
    }

    /// The stored version, and the oldest one whose binaries can run on it.
    pub(super) async fn format(&mut self) -> StorageResult<(usize, i64)> {
        let latest = self.query(FORMAT, params![]).await?.pop();
        latest.map_or(Ok((0, 0)), |row| Ok((row.count(0)? as usize, row.get(1)?)))
    }
}

/// Why this release cannot use a database, if it cannot.
pub(super) fn too_new(oldest_reader: i64) -> Option<String> {
    let known = Store::FORMAT;
    (oldest_reader > known as i64).then(|| {
        format!("it needs a Baton that knows format {oldest_reader}, and this one knows {known}")
    })
}
