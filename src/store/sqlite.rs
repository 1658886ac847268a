//! SQLite: one writer that syncs every commit, and readers apart from it.

use std::{path::Path, time::Duration};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Executor, SqliteConnection, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::session::{Link, Param, Row, Session, Table};
use crate::error::{Error, Result};

const READERS: u32 = 4;
/// Each number of rows is a prepared statement of its own, so their variety is bounded.
const ROWS_PER_INSERT: usize = 48;

pub struct Sqlite {
    writer: SqlitePool,
    readers: SqlitePool,
}

impl Sqlite {
    pub async fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // Plain fsync on macOS leaves the data in the drive's cache.
            .pragma("fullfsync", "ON")
            // What is erased must not linger in free pages.
            .pragma("secure_delete", "ON")
            .pragma("journal_size_limit", (64 << 20).to_string())
            .row_buffer_size(1024)
            .disable_statement_logging();
        let pool = |size| {
            SqlitePoolOptions::new()
                .max_connections(size)
                .test_before_acquire(false)
                .acquire_timeout(Duration::from_secs(10))
                .idle_timeout(None)
                .max_lifetime(None)
        };
        let writing = options.clone().statement_cache_capacity(400).pragma("cache_size", "-16384");
        let writer = pool(1).connect_with(writing).await;
        let writer = writer
            .map_err(|cause| Error::local(format!("cannot open {}", path.display()), cause))?;
        Ok(Self {
            writer,
            readers: pool(READERS).connect_lazy_with(options.pragma("query_only", "ON")),
        })
    }

    pub async fn begin(&self) -> Result<Session> {
        // A transaction that began as a read could get SQLITE_BUSY when it came to write.
        let transaction = self.writer.begin_with("BEGIN IMMEDIATE").await.map_err(fault)?;
        Ok(Session(Link::SqliteWriter(transaction)))
    }

    pub async fn reader(&self) -> Result<Session> {
        Ok(Session(Link::SqliteReader(self.readers.acquire().await.map_err(fault)?)))
    }

    /// Empties the write-ahead log, which holds earlier versions of pages.
    pub async fn scrub(&self) -> Result<()> {
        script(&mut *self.writer.acquire().await.map_err(fault)?, "PRAGMA wal_checkpoint(TRUNCATE)")
            .await
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

/// Copies a database, which may be in use, as it is at one moment.
pub async fn copy(from: &Path, to: &Path) -> Result<()> {
    let copying = async {
        let mut connection =
            SqliteConnectOptions::new().filename(from).read_only(true).connect().await?;
        sqlx::query("VACUUM INTO ?").bind(to.to_string_lossy()).execute(&mut connection).await
    };
    copying
        .await
        .map(drop)
        .map_err(|cause| Error::local(format!("cannot copy {}", from.display()), cause))
}

pub(super) async fn query(
    connection: &mut SqliteConnection,
    sql: &str,
    params: Vec<Param>,
) -> Result<Vec<Row>> {
    let sql = sql.replace("IN ?", "IN (SELECT value FROM json_each(?))");
    let query =
        params.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| match param {
            Param::Text(text) => query.bind(text),
            Param::Int(number) => query.bind(number),
            Param::Blob(bytes) => query.bind(bytes),
            Param::Texts(texts) => query.bind(serde_json::Value::from(texts).to_string()),
            Param::Ints(numbers) => query.bind(serde_json::Value::from(numbers).to_string()),
        });
    Ok(query.fetch_all(connection).await.map_err(fault)?.into_iter().map(Row::Sqlite).collect())
}

pub(super) async fn script(connection: &mut SqliteConnection, sql: &'static str) -> Result<()> {
    connection.execute(sqlx::raw_sql(sql)).await.map(drop).map_err(fault)
}

pub(super) async fn insert(
    connection: &mut SqliteConnection,
    table: &Table,
    mut rows: Vec<Vec<Param>>,
) -> Result<()> {
    while let Some(first) = rows.first() {
        let count = rows.len().min(ROWS_PER_INSERT);
        let tuple = format!("({})", vec!["?"; first.len()].join(","));
        let values = vec![tuple.as_str(); count].join(",");
        let sql = format!("INSERT INTO {} VALUES {values} {}", table.target, table.on_conflict);
        query(connection, &sql, rows.drain(..count).flatten().collect()).await?;
    }
    Ok(())
}

/// Tells a database that cannot work now from a statement that is at fault.
pub(super) fn fault(error: sqlx::Error) -> Error {
    const FULL: u32 = 13;
    const TOO_BIG: u32 = 18;
    const CONSTRAINT: u32 = 19;
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    match code.map(|extended| extended & 0xff) {
        Some(FULL) => Error::overloaded("the database's disk is full", Duration::from_secs(5)),
        Some(1 | TOO_BIG | CONSTRAINT) => Error::internal(error),
        _ => Error::unavailable(format!("the database cannot answer: {error}")),
    }
}
