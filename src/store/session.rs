//! A connection or a transaction, behind which each database's own SQL is hidden.
//!
//! Statements are written once, with `?` for a parameter and `IN ?` for a list.

use prost::Message;
use sqlx::{Row as _, Sqlite, Transaction, pool::PoolConnection, sqlite::SqliteRow};

use super::sqlite;
use crate::error::{Error, Result};

pub struct Session(pub(super) Link);

pub(super) enum Link {
    SqliteReader(PoolConnection<Sqlite>),
    SqliteWriter(Transaction<'static, Sqlite>),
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

pub(super) struct Row(pub SqliteRow);

impl Row {
    pub fn get<T>(&self, column: usize) -> Result<T>
    where
        T: for<'r> sqlx::Decode<'r, Sqlite> + sqlx::Type<Sqlite>,
    {
        self.0.try_get(column).map_err(Error::internal)
    }

    pub fn count(&self, column: usize) -> Result<u32> {
        u32::try_from(self.get::<i64>(column)?).map_err(Error::internal)
    }

    pub fn message<M: Message + Default>(&self, column: usize) -> Result<M> {
        let bytes: &[u8] = self.0.try_get(column).map_err(Error::internal)?;
        M::decode(bytes).map_err(Error::internal)
    }
}

impl Session {
    pub async fn commit(self) -> Result<()> {
        match self.0 {
            Link::SqliteWriter(transaction) => transaction.commit().await.map_err(sqlite::fault),
            Link::SqliteReader(_) => Ok(()),
        }
    }

    /// The database's time: the one clock that all replicas share.
    pub async fn now_ms(&mut self) -> Result<i64> {
        Ok(jiff::Timestamp::now().as_millisecond())
    }

    /// A write that means nothing, to find out whether writes work.
    pub async fn pulse(&mut self, now_ms: i64) -> Result<()> {
        let pulse = Table {
            target: "pulse (id, at)",
            on_conflict: "ON CONFLICT (id) DO UPDATE SET at = excluded.at",
        };
        self.insert(&pulse, vec![params![1_i64, now_ms]]).await
    }

    fn connection(&mut self) -> &mut sqlx::SqliteConnection {
        match &mut self.0 {
            Link::SqliteReader(connection) => connection,
            Link::SqliteWriter(transaction) => transaction,
        }
    }

    /// `sql` is made of constants only: what callers wrote goes in `params`.
    pub(super) async fn query(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        sqlite::query(self.connection(), sql, params).await
    }

    pub(super) async fn execute(&mut self, sql: &str, params: Vec<Param>) -> Result<()> {
        self.query(sql, params).await.map(drop)
    }

    /// Runs several statements that have no parameters.
    pub(super) async fn script(&mut self, sql: &'static str) -> Result<()> {
        sqlite::script(self.connection(), sql).await
    }

    pub(super) async fn insert(&mut self, table: &Table, rows: Vec<Vec<Param>>) -> Result<()> {
        sqlite::insert(self.connection(), table, rows).await
    }
}
