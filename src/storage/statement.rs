//! The parameters and rows of a statement, on either database.

use prost::Message;
use rusqlite::types::{FromSql, Value, ValueRef};
use sqlx::{Decode, Postgres, Row as _, Type, postgres::PgRow};

use crate::engine::{StorageError, StorageResult};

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
    ($($value:expr),* $(,)?) => { vec![$($crate::storage::statement::Param::from($value)),*] };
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
    ) -> StorageResult<T> {
        match self {
            Self::Sqlite(row) => T::column_result(row.get(column).unwrap_or(&Value::Null).into())
                .map_err(StorageError::rejected),
            Self::Postgres(row) => row.try_get(column).map_err(StorageError::rejected),
        }
    }

    pub fn count(&self, column: usize) -> StorageResult<u32> {
        u32::try_from(self.get::<i64>(column)?).map_err(StorageError::rejected)
    }

    pub fn message<M: Message + Default>(&self, column: usize) -> StorageResult<M> {
        let bytes = match self {
            Self::Sqlite(row) => ValueRef::from(row.get(column).unwrap_or(&Value::Null))
                .as_blob()
                .map_err(StorageError::rejected)?,
            Self::Postgres(row) => row.try_get(column).map_err(StorageError::rejected)?,
        };
        M::decode(bytes).map_err(StorageError::rejected)
    }
}
