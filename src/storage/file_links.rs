//! Which handoffs refer to which files. A link is written with the event that makes it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Session, Tag,
    statement::{Table, params},
};
use crate::{
    domain::{lifecycle::Digests, routing::qualified, stored::Record},
    engine::{Change, StorageResult},
};

const LINKS: Table = Table {
    target: "file_links (handoff_id, name, work_id)",
    on_conflict: "ON CONFLICT DO NOTHING",
};

/// Why a handoff lets go of its files.
#[derive(PartialEq)]
pub(super) enum Unlinking {
    Erasure,
    Retention,
}

impl Session {
    pub(super) async fn link_files(
        &mut self,
        links: &BTreeMap<String, Digests>,
        changes: &[Change<'_>],
    ) -> StorageResult<()> {
        let (mut rows, mut tags, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (_, record) in changes {
            for sha256 in links.get(record.id()).into_iter().flatten() {
                let name = qualified(&record.namespace, sha256);
                rows.push(params![record.id(), name.as_str(), record.work_id()]);
                tags.push(params![Tag::File(sha256).text(&record.namespace), record.id()]);
                names.push(name);
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        self.insert(&LINKS, rows).await?;
        self.add_tags(tags).await?;
        let sql = "UPDATE files SET due_at = NULL WHERE name IN ? AND name IS NOT NULL AND due_at + 0 IS NOT NULL";
        self.execute(sql, params![names]).await
    }

    /// The files are then due, and go unless something else refers to them.
    pub(super) async fn unlink_files(
        &mut self,
        records: &[&Record],
        cause: Unlinking,
    ) -> StorageResult<()> {
        let ids: Vec<_> = records.iter().map(|record| record.id().to_owned()).collect();
        let sql = "DELETE FROM file_links WHERE handoff_id IN ? RETURNING handoff_id, name";
        let mut links = BTreeMap::<String, Vec<String>>::new();
        for row in self.query(sql, params![ids]).await? {
            links.entry(row.get(0)?).or_default().push(row.get(1)?);
        }
        for (id, names) in links {
            let tags = names
                .iter()
                .filter_map(|name| name.split_once('/'))
                .map(|(namespace, sha256)| Tag::File(sha256).text(namespace));
            self.execute(
                "DELETE FROM tags WHERE tag IN ? AND handoff_id = ?",
                params![tags.collect::<Vec<_>>(), id],
            )
            .await?;
            // Retention spares a file that has just been uploaded again. Either way the row is written,
            // so that a sweep which still sees the link waits for this transaction.
            let sql = match cause {
                Unlinking::Erasure => {
                    "UPDATE files SET due_at = 0 WHERE name IN ? AND name IS NOT NULL"
                }
                Unlinking::Retention => {
                    "UPDATE files SET due_at = COALESCE(due_at, 0) WHERE name IN ? AND name IS NOT NULL"
                }
            };
            self.execute(sql, params![names]).await?;
        }
        Ok(())
    }

    pub async fn refers_to(&mut self, handoff_id: &str, name: &str) -> StorageResult<bool> {
        let sql = "SELECT 1 FROM file_links WHERE handoff_id = ? AND name = ?";
        Ok(!self.query(sql, params![handoff_id, name]).await?.is_empty())
    }

    /// The same for any of the handoffs that resume one piece of work.
    pub async fn work_refers_to(&mut self, work_id: &str, name: &str) -> StorageResult<bool> {
        let sql = "SELECT 1 FROM file_links WHERE name = ? AND work_id = ? LIMIT 1";
        Ok(!self.query(sql, params![name, work_id]).await?.is_empty())
    }

    pub(super) async fn linked(&mut self, names: Vec<String>) -> StorageResult<BTreeSet<String>> {
        let sql = "SELECT value FROM EACH ? WHERE (SELECT 1 FROM file_links WHERE name = value LIMIT 1) IS NOT NULL";
        self.query(sql, params![names]).await?.iter().map(|row| row.get(0)).collect()
    }
}
