//! Keeps replicas' transactions apart. SQLite has one writer, so there these do nothing.
//!
//! A transaction takes its locks in the order of [`Lock`], each set sorted, and loads what
//! a lock guards only once it holds it. All are PostgreSQL's advisory locks, which need no row.

use super::{Session, session::Link, statement::params};
use crate::engine::{Lock, StorageResult};

/// The lock's key for the name `wanted.id`. The seeds keep each kind's keys apart.
fn key_of(lock: Lock) -> &'static str {
    match lock {
        Lock::Tree => {
            "hashtextextended(COALESCE((SELECT root_id FROM handoffs h WHERE h.id = wanted.id), wanted.id), 1)"
        }
        Lock::Name => "hashtextextended(wanted.id, 2)",
        Lock::Agent => "hashtextextended(wanted.id, 3)",
        Lock::Breaker => "hashtextextended(wanted.id, 4)",
    }
}

impl Session {
    fn has_locks(&self) -> bool {
        matches!(self.0, Link::Postgres(_))
    }

    pub async fn lock_registry(&mut self) -> StorageResult<()> {
        self.lock_keys("hashtextextended(wanted.id, 0)", vec!["registry".into()]).await
    }

    /// Another replica's migration may take long.
    pub(super) async fn lock_format(&mut self) -> StorageResult<()> {
        self.script("", "SET LOCAL lock_timeout = '10min'; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(hashtextextended('format', 0))").await
    }

    pub async fn lock(&mut self, lock: Lock, names: Vec<String>) -> StorageResult<()> {
        self.lock_keys(key_of(lock), names).await
    }

    /// The first `count` that can be locked without waiting, which is safe out of order.
    pub async fn try_lock(
        &mut self,
        lock: Lock,
        mut ids: Vec<String>,
        count: usize,
    ) -> StorageResult<Vec<String>> {
        if !self.has_locks() || ids.is_empty() || count == 0 {
            ids.truncate(count);
            return Ok(ids);
        }
        let key = key_of(lock);
        let sql = format!(
            "SELECT wanted.id FROM unnest(?) AS wanted (id) WHERE pg_try_advisory_xact_lock({key}) LIMIT ?"
        );
        self.query(&sql, params![ids, count]).await?.iter().map(|row| row.get(0)).collect()
    }

    async fn lock_keys(&mut self, key: &str, names: Vec<String>) -> StorageResult<()> {
        if !self.has_locks() || names.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "SELECT COUNT(pg_advisory_xact_lock(key)) FROM (SELECT DISTINCT {key} AS key FROM unnest(?) AS wanted (id) ORDER BY key) AS keys"
        );
        self.execute(&sql, params![names]).await
    }
}
