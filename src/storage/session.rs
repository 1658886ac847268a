//! A connection or a transaction, behind which each database's own SQL is hidden.
//!
//! Statements are written once, with `?` for a parameter and `IN ?` for a list.

use super::{
    postgres, sqlite,
    statement::{Param, Row, Table, params},
};
use crate::contract::error::Result;

pub struct Session(pub(super) Link);

/// PostgreSQL's link and its futures are large. Boxed, they do not swell every call that might use one.
pub(super) enum Link {
    Sqlite(sqlite::Link),
    Postgres(Box<postgres::Link>),
}

impl Session {
    pub async fn commit(self) -> Result<()> {
        match self.0 {
            Link::Sqlite(mut link) => link.command("COMMIT").await,
            Link::Postgres(link) => Box::pin(link.commit()).await,
        }
    }

    /// The database's time, which is the one clock that all replicas share. Where others may have
    /// changed the registry, also its revision.
    pub async fn moment(&mut self) -> Result<(i64, Option<i64>)> {
        match &mut self.0 {
            Link::Postgres(link) => {
                Box::pin(link.moment()).await.map(|(now_ms, revision)| (now_ms, Some(revision)))
            }
            _ => Ok((jiff::Timestamp::now().as_millisecond(), None)),
        }
    }

    /// A write that means nothing, to find out whether writes work.
    pub async fn pulse(&mut self, now_ms: i64) -> Result<()> {
        let pulse = Table {
            target: "pulse (id, at)",
            on_conflict: "ON CONFLICT (id) DO UPDATE SET at = excluded.at",
        };
        self.insert(&pulse, vec![params![1_i64, now_ms]]).await
    }

    /// `sql` is made of constants only: what callers wrote goes in `params`.
    pub(super) async fn query(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        match &mut self.0 {
            Link::Sqlite(link) => link.query(sql, params).await,
            Link::Postgres(link) => Box::pin(link.query(sql, params)).await,
        }
    }

    pub(super) async fn execute(&mut self, sql: &str, params: Vec<Param>) -> Result<()> {
        self.query(sql, params).await.map(drop)
    }

    /// Runs several statements that have no parameters, for as long as they take.
    pub(super) async fn script(
        &mut self,
        sqlite: &'static str,
        postgres: &'static str,
    ) -> Result<()> {
        match &mut self.0 {
            Link::Sqlite(link) => link.script(sqlite).await,
            Link::Postgres(link) => Box::pin(link.script(postgres)).await,
        }
    }

    pub(super) async fn insert(&mut self, table: &Table, rows: Vec<Vec<Param>>) -> Result<()> {
        match &mut self.0 {
            Link::Sqlite(link) => link.insert(table, rows).await,
            Link::Postgres(link) => Box::pin(link.insert(table, rows)).await,
        }
    }
}
