//! Inserts into several tables, as one statement.

use sqlx::{Arguments, AssertSqlSafe, Postgres, postgres::PgArguments, query::Query};

use crate::{
    engine::{StorageError, StorageResult},
    storage::statement::{Param, Table},
};

#[derive(Default)]
pub struct Inserts {
    /// Each with the name of its table.
    statements: Vec<(&'static str, String)>,
    arguments: PgArguments,
}

fn name_of(table: &Table) -> &'static str {
    table.target.split(' ').next().unwrap_or_default()
}

impl Inserts {
    pub fn has(&self, table: &Table) -> bool {
        self.statements.iter().any(|(name, _)| *name == name_of(table))
    }

    /// Each column goes as one array, so that one prepared statement serves any number of rows.
    pub fn add(&mut self, table: &Table, mut rows: Vec<Vec<Param>>) -> StorageResult<()> {
        let mut arrays = Vec::new();
        for column in 0..rows.first().map_or(0, Vec::len) {
            let (mut texts, mut numbers, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
            for cell in rows.iter_mut().filter_map(|row| row.get_mut(column)) {
                match cell {
                    Param::Text(text) => texts.push(text.take()),
                    Param::Int(number) => numbers.push(*number),
                    Param::Blob(bytes) => blobs.push(bytes.take()),
                    Param::Texts(_) | Param::Ints(_) => {
                        return Err(StorageError::rejected("a list in a row"));
                    }
                }
            }
            match (texts.is_empty(), numbers.is_empty()) {
                (false, _) => self.arguments.add(texts),
                (_, false) => self.arguments.add(numbers),
                _ => self.arguments.add(blobs),
            }
            .map_err(StorageError::rejected)?;
            arrays.push(format!("${}", self.arguments.len()));
        }
        let Table { target, on_conflict } = table;
        let sql = format!(
            "INSERT INTO {target} SELECT * FROM unnest({}) {on_conflict}",
            arrays.join(",")
        );
        self.statements.push((name_of(table), sql));
        Ok(())
    }

    pub fn into_query(mut self) -> Option<Query<'static, Postgres, PgArguments>> {
        let (_, last) = self.statements.pop()?;
        let others = self.statements.iter().map(|(name, sql)| format!("new_{name} AS ({sql})"));
        let sql = match Vec::from_iter(others).join(", ") {
            others if others.is_empty() => last,
            others => format!("WITH {others} {last}"),
        };
        Some(sqlx::query_with(AssertSqlSafe(sql), self.arguments))
    }
}
