//! A connection or a transaction, behind which each database's own SQL is hidden.
//!
//! Statements are written once, with `?` for a parameter and `IN ?` for a list.

use prost::Message;
use sqlx::{
    Decode, Postgres, Row as _, Sqlite, Transaction, Type, pool::PoolConnection, postgres::PgRow,
    sqlite::SqliteRow,
};

use super::{postgres, sqlite};
use crate::error::{Error, Result};

pub struct Session(pub(super) Link);

pub(super) enum Link {
    SqliteReader(PoolConnection<Sqlite>),
    SqliteWriter(Transaction<'static, Sqlite>),
    Postgres(postgres::Link),
}

#[derive(Debug, Clone)]
pub(super) enum Param {
    Text(Option<String>),
    Int(Option<i64>),
    Blob(Option<Vec<u8>>),
    Texts(Vec<String>),
    Ints(Vec<i64>),
}

macro_rules! param_from {
    ($($kind:ty, $value:ident => $param:expr;)*) => {$(
        impl From<$kind> for Param {
            fn from($value: $kind) -> Self {
                $param
            }
        }
    )*};
}
param_from! {
    &str, text => Param::Text(Some(text.to_owned()));
    String, text => Param::Text(Some(text));
    Option<String>, text => Param::Text(text);
    i64, number => Param::Int(Some(number));
    u32, number => Param::Int(Some(number.into()));
    usize, number => Param::Int(Some(i64::try_from(number).unwrap_or(i64::MAX)));
    Option<i64>, number => Param::Int(number);
    Vec<u8>, bytes => Param::Blob(Some(bytes));
    Option<Vec<u8>>, bytes => Param::Blob(bytes);
    Vec<String>, texts => Param::Texts(texts);
    Vec<i64>, numbers => Param::Ints(numbers);
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::session::Param::from($value)),*] };
}
pub(super) use params;

/// Where rows are inserted.
pub(super) struct Table {
    /// Such as `tags (tag, handoff_id)`.
    pub target: &'static str,
    pub on_conflict: &'static str,
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T>
    where
        T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>,
    {
        match self {
            Self::Sqlite(row) => row.try_get(column),
            Self::Postgres(row) => row.try_get(column),
        }
        .map_err(Error::internal)
    }

    pub fn count(&self, column: usize) -> Result<u32> {
        u32::try_from(self.get::<i64>(column)?).map_err(Error::internal)
    }

    pub fn message<M: Message + Default>(&self, column: usize) -> Result<M> {
        M::decode(self.get::<&[u8]>(column)?).map_err(Error::internal)
    }
}

impl Session {
    pub async fn commit(self) -> Result<()> {
        match self.0 {
            Link::SqliteWriter(transaction) => transaction.commit().await.map_err(sqlite::fault),
            Link::SqliteReader(_) => Ok(()),
            Link::Postgres(link) => link.commit().await,
        }
    }

    /// The database's time, which is the one clock that all replicas share. Where others may have
    /// changed the registry, also its revision.
    pub async fn moment(&mut self) -> Result<(i64, Option<i64>)> {
        match &mut self.0 {
            Link::Postgres(link) => {
                link.moment().await.map(|(now_ms, revision)| (now_ms, Some(revision)))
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
            Link::SqliteReader(connection) => sqlite::query(connection, sql, params).await,
            Link::SqliteWriter(transaction) => sqlite::query(transaction, sql, params).await,
            Link::Postgres(link) => link.query(sql, params).await,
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
            Link::SqliteReader(connection) => sqlite::script(connection, sqlite).await,
            Link::SqliteWriter(transaction) => sqlite::script(transaction, sqlite).await,
            Link::Postgres(link) => link.script(postgres).await,
        }
    }

    pub(super) async fn insert(&mut self, table: &Table, rows: Vec<Vec<Param>>) -> Result<()> {
        match &mut self.0 {
            Link::SqliteReader(connection) => sqlite::insert(connection, table, rows).await,
            Link::SqliteWriter(transaction) => sqlite::insert(transaction, table, rows).await,
            Link::Postgres(link) => link.insert(table, rows).await,
        }
    }
}
