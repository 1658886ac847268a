//! A connection or a transaction, behind which each database's own SQL is hidden.
//!
//! Statements are written once, with `?` for a parameter and `IN ?` for a list.

use prost::Message;
use rusqlite::types::{FromSql, Value, ValueRef};
use sqlx::{Decode, Postgres, Row as _, Type, postgres::PgRow};

use super::{postgres, sqlite};
use crate::error::{Error, Result};

pub struct Session(pub(super) Link);

/// PostgreSQL's link and its futures are large. Boxed, they do not swell every call that might use one.
pub(super) enum Link {
    Sqlite(sqlite::Link),
    Postgres(Box<postgres::Link>),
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
    Sqlite(Vec<Value>),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T: FromSql + Decode<'r, Postgres> + Type<Postgres>>(
        &'r self,
        column: usize,
    ) -> Result<T> {
        match self {
            Self::Sqlite(row) => T::column_result(row.get(column).unwrap_or(&Value::Null).into())
                .map_err(Error::internal),
            Self::Postgres(row) => row.try_get(column).map_err(Error::internal),
        }
    }

    pub fn count(&self, column: usize) -> Result<u32> {
        u32::try_from(self.get::<i64>(column)?).map_err(Error::internal)
    }

    pub fn message<M: Message + Default>(&self, column: usize) -> Result<M> {
        let bytes = match self {
            Self::Sqlite(row) => ValueRef::from(row.get(column).unwrap_or(&Value::Null))
                .as_blob()
                .map_err(Error::internal)?,
            Self::Postgres(row) => row.try_get(column).map_err(Error::internal)?,
        };
        M::decode(bytes).map_err(Error::internal)
    }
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
