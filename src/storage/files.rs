//! What is known of each file: where its bytes are, who uploaded it, and when it is to go. Its row
//! outlasts its bytes at both ends, so whatever a crash leaves in the store is found again.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Session,
    statement::{Row, Table, params},
};
use crate::engine::{Lock, StorageError, StorageResult, lock_on_file};

const FILES_PER_SWEEP: usize = 128;

const FILES: Table = Table { target: "files (location, namespace, size, due_at)", on_conflict: "" };
const GRANTS: Table = Table {
    target: "file_grants (name, owner, expires_at)",
    on_conflict: "ON CONFLICT (name, owner) DO UPDATE SET expires_at = excluded.expires_at",
};

/// Where a file's bytes are in the store.
#[derive(Debug, Clone, PartialEq)]
pub struct Blob {
    pub location: String,
    pub size: u64,
}

fn blob(row: &Row) -> StorageResult<Blob> {
    Ok(Blob { location: row.get(0)?, size: row.get::<i64>(1)?.unsigned_abs() })
}

impl Session {
    /// Counts an upload against its namespace, unless that would pass `quota`. Says whether it did.
    pub async fn begin_upload(
        &mut self,
        namespace: &str,
        blob: &Blob,
        quota: u64,
        due_at_ms: i64,
    ) -> StorageResult<bool> {
        let size = i64::try_from(blob.size).map_err(StorageError::rejected)?;
        if self.add_to_total(namespace, size).await?.unsigned_abs() > quota {
            return self.add_to_total(namespace, -size).await.map(|_| false);
        }
        self.insert(&FILES, vec![params![blob.location.as_str(), namespace, size, due_at_ms]])
            .await
            .map(|()| true)
    }

    async fn add_to_total(&mut self, namespace: &str, bytes: i64) -> StorageResult<i64> {
        let sql = "INSERT INTO file_totals (namespace, bytes) VALUES (?, ?)
            ON CONFLICT (namespace) DO UPDATE SET bytes = file_totals.bytes + excluded.bytes RETURNING bytes";
        self.query(sql, params![namespace, bytes]).await?.first().map_or(Ok(0), |row| row.get(0))
    }

    /// Moves the time at which an unfinished upload is given up. Says whether it was still under way.
    pub async fn postpone_upload(&mut self, blob: &Blob, due_at_ms: i64) -> StorageResult<bool> {
        let sql = "UPDATE files SET due_at = ? WHERE location = ? AND name IS NULL AND due_at + 0 > 0 RETURNING location";
        Ok(!self.query(sql, params![due_at_ms, blob.location.as_str()]).await?.is_empty())
    }

    /// Makes an upload the file `name`, for `owner` to read. If `intact` still is that file, it stays
    /// and the upload is given up. Says whether the upload was still under way.
    pub async fn finish_upload(
        &mut self,
        (blob, intact): (&Blob, Option<&Blob>),
        name: &str,
        owner: &str,
        expires_at_ms: i64,
    ) -> StorageResult<bool> {
        self.lock(Lock::Name, vec![lock_on_file(name)]).await?;
        if !self.postpone_upload(blob, 0).await? {
            return Ok(false);
        }
        let stored = self.file(name).await?;
        let kept = intact.filter(|intact| stored.as_ref() == Some(intact)).unwrap_or(blob);
        self.execute(
            "UPDATE files SET name = NULL, due_at = 0 WHERE name = ? AND name IS NOT NULL",
            params![name],
        )
        .await?;
        let sql = "UPDATE files SET name = ?, due_at = ? WHERE location = ?";
        self.execute(sql, params![name, expires_at_ms, kept.location.as_str()]).await?;
        self.insert(&GRANTS, vec![params![name, owner, expires_at_ms]]).await.map(|()| true)
    }

    /// The id of this database's part of the store, and whether it has anything there.
    pub async fn file_store(&mut self) -> StorageResult<(String, bool)> {
        let rows = self
            .query("SELECT id, (SELECT location FROM files LIMIT 1) FROM file_store", params![])
            .await?;
        let row =
            rows.first().ok_or_else(|| StorageError::rejected("the table file_store is empty"))?;
        Ok((row.get(0)?, row.get::<Option<String>>(1)?.is_some()))
    }

    pub async fn file(&mut self, name: &str) -> StorageResult<Option<Blob>> {
        let sql = "SELECT location, size FROM files WHERE name = ? AND name IS NOT NULL";
        self.query(sql, params![name]).await?.first().map(blob).transpose()
    }

    pub async fn stored_files(&mut self, names: Vec<String>) -> StorageResult<BTreeSet<String>> {
        if names.is_empty() {
            return Ok(BTreeSet::new());
        }
        let sql = "SELECT name FROM files WHERE name IN ? AND name IS NOT NULL";
        self.query(sql, params![names]).await?.iter().map(|row| row.get(0)).collect()
    }

    pub async fn is_granted(
        &mut self,
        name: &str,
        owners: Vec<String>,
        now_ms: i64,
    ) -> StorageResult<bool> {
        let sql = "SELECT 1 FROM file_grants WHERE name = ? AND owner IN ? AND expires_at + 0 > ?";
        Ok(!self.query(sql, params![name, owners, now_ms]).await?.is_empty())
    }

    /// Looks at a few of the files that are due. Gives those that nothing refers to, which can then
    /// no longer be read, and says whether more may be due.
    pub async fn condemn_files(&mut self, now_ms: i64) -> StorageResult<(Vec<Blob>, bool)> {
        let sql = "SELECT location, name FROM files WHERE due_at <= ? AND due_at IS NOT NULL ORDER BY due_at LIMIT ?";
        let (mut locations, mut names) = (Vec::<String>::new(), Vec::new());
        for row in self.query(sql, params![now_ms, FILES_PER_SWEEP]).await? {
            locations.push(row.get(0)?);
            names.extend(row.get::<Option<String>>(1)?);
        }
        self.lock(Lock::Name, names.iter().map(|name: &String| lock_on_file(name)).collect())
            .await?;
        // This waits for any transaction that is removing a link, so the links are read after it.
        let sql = "UPDATE files SET due_at = 0 WHERE location IN ? AND due_at + 0 <= ? RETURNING location, size, name";
        let due = self.query(sql, params![locations.clone(), now_ms]).await?;
        let (linked, mut condemned, mut gone) = (self.linked(names).await?, Vec::new(), Vec::new());
        for row in &due {
            match row.get::<Option<String>>(2)? {
                Some(name) if linked.contains(&name) => continue,
                name => gone.extend(name),
            }
            condemned.push(blob(row)?);
        }
        self.execute(
            "UPDATE files SET due_at = NULL WHERE name IN ? AND name IS NOT NULL",
            params![Vec::from_iter(linked)],
        )
        .await?;
        self.execute(
            "UPDATE files SET name = NULL WHERE name IN ? AND name IS NOT NULL",
            params![gone.clone()],
        )
        .await?;
        self.execute("DELETE FROM file_grants WHERE name IN ?", params![gone]).await?;
        let sql = "DELETE FROM file_grants WHERE (name, owner) IN (
            SELECT name, owner FROM file_grants WHERE expires_at <= ? ORDER BY expires_at LIMIT ?) RETURNING name";
        let expired = self.query(sql, params![now_ms, FILES_PER_SWEEP]).await?.len();
        Ok((condemned, locations.len().max(expired) == FILES_PER_SWEEP))
    }

    /// Deletes the rows of files whose bytes have been removed.
    pub async fn forget_files(&mut self, blobs: &[Blob]) -> StorageResult<()> {
        let locations: Vec<_> = blobs.iter().map(|blob| blob.location.clone()).collect();
        let sql = "DELETE FROM files WHERE location IN ? RETURNING namespace, size";
        let mut freed = BTreeMap::<String, i64>::new();
        for row in self.query(sql, params![locations]).await? {
            *freed.entry(row.get(0)?).or_default() += row.get::<i64>(1)?;
        }
        for (namespace, bytes) in freed {
            self.add_to_total(&namespace, -bytes).await?;
        }
        Ok(())
    }
}
