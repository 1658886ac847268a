//! One connection to PostgreSQL. Every statement has a deadline, and a connection that is left in
//! the middle of anything is closed, which also rolls its transaction back.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures_util::TryFutureExt;
use sqlx::{
    AssertSqlSafe, PgPool, Postgres, pool::PoolConnection, postgres::PgArguments, query::Query,
};

use super::{DEADLINE, Shared, inserts::Inserts};
use crate::{
    engine::{StorageError, StorageResult},
    storage::statement::{Param, Row, Table},
};

/// Rows are loaded after their locks are taken, which only this isolation level lets a statement
/// see. A replica that freezes must not keep its locks. Every statement here has an index to use,
/// which a plan that was made while a table was empty would pass by.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '3s';
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL statement_timeout = '5s';
    SET LOCAL tcp_user_timeout = '5s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL plan_cache_mode = force_generic_plan;
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') IN ('off', 'local')";

/// The shared lock keeps a migration out until this transaction has ended. The next statement
/// sees any migration that came before it.
const READ_FORMAT: &str = "SELECT pg_advisory_xact_lock_shared(hashtextextended('format', 0));
    SELECT oldest_reader FROM migrations ORDER BY version DESC LIMIT 1";

pub struct Link {
    /// Taken only when the link is dropped.
    connection: Option<PoolConnection<Postgres>>,
    shared: Arc<Shared>,
    is_in_transaction: bool,
    is_busy: bool,
    inserts: Inserts,
}

impl Drop for Link {
    fn drop(&mut self) {
        drop(
            self.connection
                .take()
                .filter(|_| self.is_busy || self.is_in_transaction)
                .map(PoolConnection::detach),
        );
    }
}

impl Link {
    pub(super) async fn new(pool: &PgPool, shared: &Arc<Shared>) -> StorageResult<Self> {
        let connection = pool.acquire().await.map_err(|error| fault(&error))?;
        Ok(Self {
            connection: Some(connection),
            shared: shared.clone(),
            is_in_transaction: false,
            is_busy: false,
            inserts: Inserts::default(),
        })
    }

    pub(super) async fn begin_unchecked(mut self) -> StorageResult<Self> {
        self.is_in_transaction = true;
        self.simple(BEGIN, DEADLINE).await.map(|()| self)
    }

    /// Also gives the oldest format whose binaries may write, in the same round trip.
    pub(super) async fn begin(mut self) -> StorageResult<(Self, i64)> {
        static SCRIPT: LazyLock<String> = LazyLock::new(|| format!("{BEGIN}; {READ_FORMAT}"));
        self.is_in_transaction = true;
        let connection = self.connection.as_mut().ok_or_else(no_connection)?;
        let running = sqlx::raw_sql(SCRIPT.as_str()).fetch_all(&mut **connection);
        let format = watched(running, DEADLINE, &mut self.is_busy, &self.shared).await?.pop();
        let format = format.ok_or_else(|| StorageError::rejected("no format"))?;
        Ok((self, Row::Postgres(format).get(0)?))
    }

    pub async fn commit(mut self) -> StorageResult<()> {
        self.flush().await?;
        if self.is_in_transaction {
            self.simple("COMMIT", DEADLINE).await?;
            self.is_in_transaction = false;
        }
        Ok(())
    }

    pub async fn script(&mut self, sql: &'static str) -> StorageResult<()> {
        self.flush().await?;
        self.simple(sql, Duration::MAX).await
    }

    async fn simple(&mut self, sql: &'static str, deadline: Duration) -> StorageResult<()> {
        let connection = self.connection.as_mut().ok_or_else(no_connection)?;
        let running = sqlx::raw_sql(sql).execute(&mut **connection).map_ok(drop);
        watched(running, deadline, &mut self.is_busy, &self.shared).await
    }

    /// The time, and the registry's revision.
    pub async fn moment(&mut self) -> StorageResult<(i64, i64)> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint,
            (SELECT COALESCE(MAX(revision), 0) FROM registry), current_setting('transaction_read_only')::bool";
        let row = self
            .query(sql, Vec::new())
            .await?
            .pop()
            .ok_or_else(|| StorageError::rejected("no time"))?;
        if row.get(2)? {
            *self.shared.distrusted_at() = Some(Instant::now());
            return Err(StorageError::Unavailable("the database is read-only".into()));
        }
        Ok((row.get(0)?, row.get(1)?))
    }

    pub(in crate::storage) async fn query(
        &mut self,
        sql: &str,
        params: Vec<Param>,
    ) -> StorageResult<Vec<Row>> {
        self.flush().await?;
        let mut numbered = String::new();
        let sql = sql.replace("IN ?", "= ANY(?)").replace("EACH ?", "unnest(?) AS each (value)");
        for (index, piece) in sql.split('?').enumerate() {
            numbered += &if index == 0 { piece.to_owned() } else { format!("${index}{piece}") };
        }
        let query = params.into_iter().fold(
            sqlx::query(AssertSqlSafe(numbered)),
            |query, param| match param {
                Param::Text(text) => query.bind(text),
                Param::Int(number) => query.bind(number),
                Param::Blob(bytes) => query.bind(bytes),
                Param::Texts(texts) => query.bind(texts),
                Param::Ints(numbers) => query.bind(numbers),
            },
        );
        self.run(query).await
    }

    /// In a transaction it waits for the next statement, and goes in one round trip with its neighbours.
    pub(in crate::storage) async fn insert(
        &mut self,
        table: &Table,
        rows: Vec<Vec<Param>>,
    ) -> StorageResult<()> {
        if rows.is_empty() {
            return Ok(());
        }
        // One statement cannot see its own rows, nor change one twice.
        if self.inserts.has(table) {
            self.flush().await?;
        }
        self.inserts.add(table, rows)?;
        if self.is_in_transaction { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> StorageResult<()> {
        match std::mem::take(&mut self.inserts).into_query() {
            Some(query) => self.run(query).await.map(drop),
            None => Ok(()),
        }
    }

    async fn run(&mut self, query: Query<'_, Postgres, PgArguments>) -> StorageResult<Vec<Row>> {
        // A pooler may change the server's connection between a statement's parsing and its run,
        // unless a transaction holds it.
        let needs_pin = self.shared.is_pooled && !self.is_in_transaction;
        if needs_pin {
            self.is_in_transaction = true;
            self.simple("BEGIN; SET LOCAL statement_timeout = '4s'", DEADLINE).await?;
        }
        let connection = self.connection.as_mut().ok_or_else(no_connection)?;
        let running = query.persistent(!self.shared.is_pooled).fetch_all(&mut **connection);
        let rows = watched(running, DEADLINE, &mut self.is_busy, &self.shared).await?;
        if needs_pin {
            self.simple("COMMIT", DEADLINE).await?;
            self.is_in_transaction = false;
        }
        Ok(rows.into_iter().map(Row::Postgres).collect())
    }
}

fn no_connection() -> StorageError {
    StorageError::rejected("no connection")
}

async fn watched<T>(
    running: impl Future<Output = sqlx::Result<T>>,
    deadline: Duration,
    is_busy: &mut bool,
    shared: &Shared,
) -> StorageResult<T> {
    *is_busy = true;
    let timed_out = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
    let outcome = tokio::time::timeout(deadline, running).await.unwrap_or_else(timed_out);
    *is_busy = outcome.is_err();
    outcome.map_err(|error| {
        // After a restart or a failover, the other connections lead to the same dead end.
        if code(&error)
            .is_none_or(|code| ["08", "57P", "25006"].iter().any(|class| code.starts_with(class)))
        {
            *shared.distrusted_at() = Some(Instant::now());
        }
        fault(&error)
    })
}

fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

pub(super) fn cause(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::PoolTimedOut => "no connection could be had".to_owned(),
        _ => error.to_string(),
    }
}

/// Tells a database that cannot work now from a statement that is at fault.
pub(super) fn fault(error: &sqlx::Error) -> StorageError {
    const STATEMENT_FAULTS: [&str; 5] = ["22", "23", "42", "54", "P0"];
    match code(error) {
        Some(code) if code == "53100" => StorageError::DiskFull,
        Some(code) if STATEMENT_FAULTS.iter().any(|class| code.starts_with(class)) => {
            StorageError::rejected(cause(error))
        }
        _ => StorageError::no_answer(cause(error)),
    }
}
