//! SQLite: one writer that syncs every commit, and readers apart from it.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, ToSql, config::DbConfig, params_from_iter, types::Assign,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};

use super::{
    reserve::Reserve,
    statement::{Param, Row, Table},
};
use crate::{
    contract::error::{Error, Result},
    engine::{StorageError, StorageResult},
};

const READERS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(10);

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const SCRUB_PATIENCE: Duration = Duration::from_millis(10);

pub const EMPTY_LOG: &str = "PRAGMA wal_checkpoint(TRUNCATE)";
const READING: &str = "PRAGMA query_only = ON";
const WRITING: &str = "PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    -- Plain fsync on macOS leaves the data in the drive's cache.
    PRAGMA fullfsync = ON;
    -- What is erased must not linger in free pages.
    PRAGMA secure_delete = ON;
    -- Each commit rewrites the same few pages, which a checkpoint copies only once.
    PRAGMA wal_autocheckpoint = 4096;
    PRAGMA journal_size_limit = 67108864;
    -- A commit that splits a page walks the whole cache, and only the newest pages are hot.
    PRAGMA cache_size = -4096;
    PRAGMA temp_store = MEMORY";

pub struct Sqlite {
    writer: Arc<Pool>,
    readers: Arc<Pool>,
    /// Several simulated replicas use it.
    pub is_shared: bool,
    reserve: Option<Arc<Reserve>>,
}

struct Pool {
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
    size: u32,
    /// Its statements wait for no disk, so they need no thread of their own.
    is_in_memory: bool,
}

/// A connection that goes back to its pool, and rolls back, when this is dropped.
struct Loan {
    connection: Option<Connection>,
    pool: Arc<Pool>,
    _turn: OwnedSemaphorePermit,
}

pub struct Link {
    /// Away while a statement runs on another thread.
    loan: Option<Box<Loan>>,
    /// Statements run on the caller's thread, which saves two wake-ups for each.
    may_block: bool,
}

impl Sqlite {
    pub async fn open(path: &Path) -> Result<Self> {
        let file = path.to_owned();
        let opening = spawn_blocking(move || {
            // A start on a full disk needs room too. The first sweep takes it back.
            let reserve = Reserve::beside(&file);
            reserve.release();
            Ok(Self {
                writer: Pool::open(&file, 1, WRITING, false)?,
                readers: Pool::open(&file, READERS, READING, false)?,
                is_shared: false,
                reserve: Some(Arc::new(reserve)),
            })
        });
        let opened: rusqlite::Result<_> = opening.await.map_err(StorageError::rejected)?;
        opened.map_err(|cause| Error::local(format!("cannot open {}", path.display()), cause))
    }

    #[cfg(feature = "testing")]
    pub fn in_memory(is_shared: bool) -> StorageResult<Self> {
        let uri = format!("file:/{}?vfs=memdb", uuid::Uuid::now_v7());
        let pool =
            |size, settings| Pool::open(Path::new(&uri), size, settings, true).map_err(fault);
        Ok(Self {
            writer: pool(1, "")?,
            readers: pool(READERS, READING)?,
            is_shared,
            reserve: None,
        })
    }

    pub async fn begin(&self, may_block: bool) -> StorageResult<Link> {
        let mut link = self.writer.lend(may_block).await?;
        // A transaction that began as a read could get SQLITE_BUSY when it came to write.
        link.command("BEGIN IMMEDIATE").await.map(|()| link)
    }

    pub async fn reader(&self) -> StorageResult<Link> {
        self.readers.lend(false).await
    }

    /// Empties the write-ahead log, which holds earlier versions of pages. Says whether it could.
    pub async fn scrub(&self) -> StorageResult<bool> {
        let checkpoint = |connection: &Connection| {
            // Writes wait meanwhile, so this outlasts only the readers of single statements.
            connection.busy_timeout(SCRUB_PATIENCE)?;
            let is_blocked = connection.query_row(EMPTY_LOG, [], |row| row.get::<_, bool>(0));
            connection.busy_timeout(BUSY_TIMEOUT)?;
            Ok(!is_blocked?)
        };
        self.writer.lend(false).await?.run(checkpoint).await
    }

    /// Tops the reserve up, and has checkpoints come before the log fills what is left.
    pub async fn keep_reserve(&self) -> StorageResult<()> {
        let reserve = self.reserve.clone();
        self.writer
            .lend(false)
            .await?
            .run(move |connection| take_reserve(connection, reserve.as_deref()))
            .await
    }

    /// The writer, with the reserve released for it alone. Give it back to [`Self::end_recovery`].
    pub async fn begin_recovery(&self) -> StorageResult<Link> {
        let (mut link, reserve) = (self.writer.lend(false).await?, self.reserve.clone());
        link.run(move |connection| {
            reserve.iter().for_each(|reserve| reserve.release());
            // Overwriting what is removed would take as much room in the log as it frees.
            connection.execute_batch("PRAGMA secure_delete = FAST")
        })
        .await
        .map(|()| link)
    }

    pub async fn end_recovery(&self, link: &mut Link) -> StorageResult<()> {
        let reserve = self.reserve.clone();
        link.run(move |connection| {
            if !connection.is_autocommit() {
                _ = connection.execute_batch("ROLLBACK");
            }
            connection.execute_batch("PRAGMA secure_delete = ON")?;
            let emptied = connection.execute_batch(EMPTY_LOG);
            take_reserve(connection, reserve.as_deref()).and(emptied)
        })
        .await
    }

    /// The writer goes last, and moves the write-ahead log into the database.
    pub async fn close(&self) {
        for pool in [&self.readers, &self.writer] {
            let _all = timeout(PATIENCE, pool.turns.acquire_many(pool.size)).await;
            pool.turns.close();
            let connections = std::mem::take(&mut *pool.idle());
            _ = spawn_blocking(|| drop(connections)).await;
        }
    }
}

fn take_reserve(connection: &Connection, reserve: Option<&Reserve>) -> rusqlite::Result<()> {
    const PAGE_BYTES: u64 = 4096;
    let free_pages: i64 = connection.query_row("PRAGMA freelist_count", [], |row| row.get(0))?;
    // Without a reserve the server works as well, until the disk is full.
    let left = reserve.and_then(|reserve| reserve.take(free_pages >= 256).ok()).unwrap_or(u64::MAX);
    connection.execute_batch(&format!(
        "PRAGMA wal_autocheckpoint = {}",
        (left / 2 / PAGE_BYTES).clamp(1, 4096)
    ))
}

impl Pool {
    fn open(
        path: &Path,
        size: u32,
        settings: &str,
        is_in_memory: bool,
    ) -> rusqlite::Result<Arc<Self>> {
        let connect = |_| {
            // A file's path is no URI, so that a folder's name is never read as options.
            let mut flags = OpenFlags::default();
            flags.set(OpenFlags::SQLITE_OPEN_URI, is_in_memory);
            let connection = Connection::open_with_flags(path, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(128);
            // Otherwise a statement with `LIMIT ?` is planned anew each time that it runs.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            connection.execute_batch(settings).map(|()| connection)
        };
        let idle = Mutex::new((0..size).map(connect).collect::<rusqlite::Result<_>>()?);
        Ok(Arc::new(Self {
            idle,
            turns: Arc::new(Semaphore::new(size as usize)),
            size,
            is_in_memory,
        }))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn lend(self: &Arc<Self>, may_block: bool) -> StorageResult<Link> {
        let turn =
            timeout(PATIENCE, self.turns.clone().acquire_owned()).await.ok().and_then(Result::ok);
        let turn = turn.ok_or_else(|| StorageError::no_answer("no connection could be had"))?;
        let loan = Loan { connection: self.idle().pop(), pool: self.clone(), _turn: turn };
        Ok(Link { loan: Some(Box::new(loan)), may_block: may_block || self.is_in_memory })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            if !connection.is_autocommit() {
                _ = connection.execute_batch("ROLLBACK");
            }
            self.pool.idle().push(connection);
        }
    }
}

impl Link {
    async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StorageResult<T> {
        let loan = self.loan.take();
        let working = || (loan.as_ref().and_then(|loan| loan.connection.as_ref()).map(work), loan);
        let outcome;
        (outcome, self.loan) = if self.may_block {
            working()
        } else {
            spawn_blocking(working).await.map_err(StorageError::rejected)?
        };
        outcome.ok_or_else(|| StorageError::rejected("no connection"))?.map_err(fault)
    }

    pub async fn command(&mut self, sql: &'static str) -> StorageResult<()> {
        self.run(move |connection| connection.prepare_cached(sql)?.execute([]).map(drop)).await
    }

    pub async fn script(&mut self, sql: &'static str) -> StorageResult<()> {
        self.run(move |connection| connection.execute_batch(sql)).await
    }

    pub(super) async fn query(&mut self, sql: &str, params: Vec<Param>) -> StorageResult<Vec<Row>> {
        let sql = sql
            .replace("IN ?", "IN (SELECT value FROM EACH ?)")
            .replace("EACH ?", "json_each(?) AS each");
        self.run(move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            let columns = 0..statement.column_count();
            let read = |row: &rusqlite::Row<'_>| {
                columns
                    .clone()
                    .map(|column| row.get(column))
                    .collect::<rusqlite::Result<_>>()
                    .map(Row::Sqlite)
            };
            statement.query_map(params_from_iter(&params), read)?.collect()
        })
        .await
    }

    pub(super) async fn insert(
        &mut self,
        table: &Table,
        rows: Vec<Vec<Param>>,
    ) -> StorageResult<()> {
        let Some(width) = rows.first().map(Vec::len) else { return Ok(()) };
        let sql = format!(
            "INSERT INTO {} VALUES (?{}) {}",
            table.target,
            ",?".repeat(width - 1),
            table.on_conflict
        );
        self.run(move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            rows.iter().try_for_each(|row| statement.execute(params_from_iter(row)).map(drop))
        })
        .await
    }
}

impl ToSql for Param {
    fn to_sql(&self, place: Assign<'_>) -> rusqlite::Result<()> {
        let list = match self {
            Self::Text(text) => return text.to_sql(place),
            Self::Int(number) => return number.to_sql(place),
            Self::Blob(bytes) => return bytes.to_sql(place),
            Self::Texts(texts) => serde_json::to_string(texts),
            Self::Ints(numbers) => serde_json::to_string(numbers),
        };
        list.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(place)
    }
}

/// Tells a database that cannot work now from a statement that is at fault.
fn fault(error: rusqlite::Error) -> StorageError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => StorageError::DiskFull,
        None | Some(ErrorCode::Unknown | ErrorCode::TooBig | ErrorCode::ConstraintViolation) => {
            StorageError::rejected(error)
        }
        Some(_) => StorageError::no_answer(error),
    }
}
