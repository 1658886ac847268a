//! A connection or a transaction, behind which each database's own SQL is hidden.
//!
//! Statements are written once, with `?` for a parameter and `IN ?` for a list. `EACH ?` makes a
//! list into a table `each`, with the column `value`.

use super::{
    postgres, sqlite,
    statement::{Param, Row, Table, params},
};
use crate::engine::{Moment, StorageResult};

pub struct Session(pub(super) Link);

/// PostgreSQL's link and its futures are large. Boxed, they do not swell every call that might use one.
pub(super) enum Link {
    Sqlite(sqlite::Link),
    Postgres(Box<postgres::Link>),
}

impl Session {
    pub async fn commit(self) -> StorageResult<()> {
        match self.0 {
            Link::Sqlite(mut link) => link.command("COMMIT").await,
            Link::Postgres(link) => Box::pin(link.commit()).await,
        }
    }

    pub async fn moment(&mut self) -> StorageResult<Moment> {
        let Link::Postgres(link) = &mut self.0 else {
            let rows =
                self.query("SELECT COALESCE(MAX(revision), 0) FROM registry", Vec::new()).await?;
            let revision = rows.first().map_or(Ok(0), |row| row.get(0))?;
            return Ok(Moment { database_ms: None, revision });
        };
        let (now_ms, revision) = Box::pin(link.moment()).await?;
        Ok(Moment { database_ms: Some(now_ms), revision })
    }

    /// A write that means nothing, to find out whether writes work.
    pub async fn pulse(&mut self, now_ms: i64) -> StorageResult<()> {
        let pulse = Table {
            target: "pulse (id, at)",
            on_conflict: "ON CONFLICT (id) DO UPDATE SET at = excluded.at",
        };
        self.insert(&pulse, vec![params![1_i64, now_ms]]).await
    }

    /// `sql` is made of constants only: what callers wrote goes in `params`.
    pub(super) async fn query(&mut self, sql: &str, params: Vec<Param>) -> StorageResult<Vec<Row>> {
        match &mut self.0 {
            Link::Sqlite(link) => link.query(sql, params).await,
            Link::Postgres(link) => Box::pin(link.query(sql, params)).await,
        }
    }

    pub(super) async fn execute(&mut self, sql: &str, params: Vec<Param>) -> StorageResult<()> {
        self.query(sql, params).await.map(drop)
    }

    /// Runs several statements that have no parameters, for as long as they take.
    pub(super) async fn script(
        &mut self,
        sqlite: &'static str,
        postgres: &'static str,
    ) -> StorageResult<()> {
        match &mut self.0 {
            Link::Sqlite(link) => link.script(sqlite).await,
            Link::Postgres(link) => Box::pin(link.script(postgres)).await,
        }
    }

    pub(super) async fn insert(
        &mut self,
        table: &Table,
        rows: Vec<Vec<Param>>,
    ) -> StorageResult<()> {
        match &mut self.0 {
            Link::Sqlite(link) => link.insert(table, rows).await,
            Link::Postgres(link) => Box::pin(link.insert(table, rows)).await,
        }
    }
}
