//! Copies of a SQLite database.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use tokio::task::spawn_blocking;

use super::Blob;
use crate::{
    contract::error::{Error, Result},
    engine::StorageError,
};

/// Copies a database, which may be in use, as it is at one moment.
pub async fn copy_sqlite(from: &Path, to: &Path) -> Result<()> {
    let (source, target) = (from.to_owned(), to.to_string_lossy().into_owned());
    let copying = spawn_blocking(|| {
        Connection::open_with_flags(source, OpenFlags::SQLITE_OPEN_READ_ONLY)?
            .execute("VACUUM INTO ?", [target])
    });
    let copied = copying.await.map_err(StorageError::rejected)?;
    copied.map(drop).map_err(|cause| Error::local(format!("cannot copy {}", from.display()), cause))
}

/// Gives a copy its own part of any file store, so that it can never remove the original's files.
/// Gives the id that it had, and the files that it refers to.
pub fn adopt_files(copy: &Path, new_id: &str) -> Result<(String, Vec<Blob>)> {
    let adopt = || {
        let connection = Connection::open(copy)?;
        // Format 1 had no files.
        if !connection.table_exists(None, "file_store")? {
            return Ok(Default::default());
        }
        let old_id = connection.query_row("SELECT id FROM file_store", [], |row| row.get(0))?;
        connection.execute("UPDATE file_store SET id = ?", [new_id])?;
        let mut statement =
            connection.prepare("SELECT location, size FROM files WHERE name IS NOT NULL")?;
        let blob = |row: &rusqlite::Row<'_>| {
            Ok(Blob { location: row.get(0)?, size: row.get::<_, i64>(1)?.unsigned_abs() })
        };
        Ok((old_id, statement.query_map([], blob)?.collect::<rusqlite::Result<_>>()?))
    };
    adopt().map_err(|cause: rusqlite::Error| {
        Error::local(format!("cannot read {}", copy.display()), cause)
    })
}
