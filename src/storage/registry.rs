//! What administrators set up. Each change gets the next revision, so that a replica can ask for
//! what is new.

use super::{
    Session, Store,
    statement::{Table, params},
};
use crate::{
    domain::{
        registry::{Entry, kind},
        routing::qualified,
    },
    engine::StorageResult,
};

const REGISTRY: Table = Table {
    target: "registry (namespace, kind, name, revision, entry)",
    on_conflict: "ON CONFLICT (namespace, kind, name) DO UPDATE SET revision = excluded.revision, entry = excluded.entry",
};

impl Store {
    /// Whether the database has been used with a keyring.
    pub async fn has_keys(&self) -> StorageResult<bool> {
        let sql = "SELECT name FROM registry WHERE namespace = '' AND kind = ? LIMIT 1";
        Ok(!self.reader().await?.query(sql, params![kind::KEY]).await?.is_empty())
    }
}

impl Session {
    /// The entries changed after `revision`, each with its own, oldest first.
    pub async fn entries_after(&mut self, revision: i64) -> StorageResult<Vec<(i64, Entry)>> {
        let sql = "SELECT revision, namespace, kind, name, entry FROM registry WHERE revision > ? ORDER BY revision";
        let mut entries = Vec::new();
        for row in self.query(sql, params![revision]).await? {
            let entry = Entry {
                namespace: row.get(1)?,
                kind: row.get(2)?,
                name: row.get(3)?,
                body: row.get(4)?,
            };
            entries.push((row.get(0)?, entry));
        }
        Ok(entries)
    }

    pub async fn put_entries(&mut self, revision: i64, entries: Vec<Entry>) -> StorageResult<()> {
        // Another agent may be given the name.
        let removed =
            entries.iter().filter(|entry| entry.kind == kind::AGENT && entry.body.is_none());
        for agent in removed.map(|entry| qualified(&entry.namespace, &entry.name)) {
            self.remove_breaker(agent.clone()).await?;
            self.execute("DELETE FROM listeners WHERE agent = ?", params![agent.as_str()]).await?;
            self.execute("DELETE FROM throttles WHERE agent = ?", params![agent]).await?;
        }
        let row =
            |Entry { namespace, kind, name, body }| params![namespace, kind, name, revision, body];
        self.insert(&REGISTRY, entries.into_iter().map(row).collect()).await
    }
}
