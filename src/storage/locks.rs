//! Keeps replicas' transactions apart. SQLite has one writer, so there these do nothing.
//!
//! A transaction takes its locks in the order of the methods below, each set sorted, and loads what
//! a lock guards only once it holds it. All are PostgreSQL's advisory locks, which need no row.

use super::{Session, session::Link, statement::params};
use crate::contract::error::Result;

/// The key of the tree that the handoff `id` is in. The seeds keep each kind's keys apart.
const TREE: &str = "hashtextextended(COALESCE((SELECT root_id FROM handoffs h WHERE h.id = wanted.id), wanted.id), 1)";

const NAME: &str = "hashtextextended(wanted.id, 2)";
const AGENT: &str = "hashtextextended(wanted.id, 3)";

impl Session {
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Link::Postgres(_))
    }

    pub async fn lock_registry(&mut self) -> Result<()> {
        self.lock("hashtextextended(wanted.id, 0)", vec!["registry".into()]).await
    }

    /// Another replica's migration may take long.
    pub(super) async fn lock_format(&mut self) -> Result<()> {
        self.script("", "SET LOCAL lock_timeout = '10min'; SET LOCAL statement_timeout = 0; SELECT pg_advisory_xact_lock(hashtextextended('format', 0))").await
    }

    /// Request keys and task ids.
    pub async fn lock_names(&mut self, names: Vec<String>) -> Result<()> {
        self.lock(NAME, names).await
    }

    /// The whole trees that these handoffs are in.
    pub async fn lock_trees(&mut self, ids: Vec<String>) -> Result<()> {
        self.lock(TREE, ids).await
    }

    /// Agents whose leases are to be counted against a limit.
    pub async fn lock_agents(&mut self, agents: Vec<String>) -> Result<()> {
        self.lock(AGENT, agents).await
    }

    /// The first `count` of these handoffs whose trees can be locked without waiting.
    pub async fn claim_trees(&mut self, ids: Vec<String>, count: usize) -> Result<Vec<String>> {
        self.claim(TREE, ids, count).await
    }

    /// Those that can be locked without waiting, which is safe out of order.
    pub async fn claim_names(&mut self, names: Vec<String>) -> Result<Vec<String>> {
        self.claim(NAME, names, usize::MAX).await
    }

    pub async fn claim_agents(&mut self, agents: Vec<String>) -> Result<Vec<String>> {
        self.claim(AGENT, agents, usize::MAX).await
    }

    async fn claim(
        &mut self,
        key: &str,
        mut ids: Vec<String>,
        count: usize,
    ) -> Result<Vec<String>> {
        if !self.is_shared() || ids.is_empty() || count == 0 {
            ids.truncate(count);
            return Ok(ids);
        }
        let sql = format!(
            "SELECT wanted.id FROM unnest(?) AS wanted (id) WHERE pg_try_advisory_xact_lock({key}) LIMIT ?"
        );
        self.query(&sql, params![ids, count]).await?.iter().map(|row| row.get(0)).collect()
    }

    async fn lock(&mut self, key: &str, names: Vec<String>) -> Result<()> {
        if !self.is_shared() || names.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "SELECT COUNT(pg_advisory_xact_lock(key)) FROM (SELECT DISTINCT {key} AS key FROM unnest(?) AS wanted (id) ORDER BY key) AS keys"
        );
        self.execute(&sql, params![names]).await
    }
}
