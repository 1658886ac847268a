//! Removes trees that ended long ago, a few handoffs at a time.

use super::file_links::Unlinking;
use super::{Session, handoffs::records, list::Tag, statement::params};
use crate::{
    contract::proto::time::timestamp_ms,
    domain::{routing::qualified, stored::Record},
    engine::{Lock, StorageResult},
};

const MAX_HANDOFFS: usize = 128;
const MAX_EVENT_BYTES: u64 = 8 << 20;
/// The removal of its redrive brings a tree forward again, so this only bounds a missed one.
const POSTPONEMENT_MS: i64 = 24 * 3_600_000;

impl Session {
    /// Says whether it removed any, so that there may be more.
    pub async fn remove_ended_before(&mut self, cutoff_ms: i64) -> StorageResult<bool> {
        let sql = "SELECT id FROM handoffs WHERE retained_from < ? AND retained_from IS NOT NULL ORDER BY retained_from LIMIT ?";
        let rows = self.query(sql, params![cutoff_ms, MAX_HANDOFFS]).await?;
        let roots = self
            .try_lock(
                Lock::Tree,
                rows.iter().map(|row| row.get(0)).collect::<StorageResult<_>>()?,
                MAX_HANDOFFS,
            )
            .await?;
        if roots.is_empty() {
            return Ok(false);
        }
        let root_records = self.records(roots.clone()).await?;
        if self.hold_back(&root_records).await?
            || self.hold_back_redrives(&root_records).await?
            || self.postpone(&root_records, cutoff_ms).await?
        {
            return Ok(true);
        }
        // A root goes last, since it is by its root that a tree is found.
        let sql = "SELECT record FROM handoffs WHERE root_id IN ? AND root_id IS NOT NULL ORDER BY root_id DESC, id DESC LIMIT ?";
        let mut doomed = records(&self.query(sql, params![roots.clone(), MAX_HANDOFFS]).await?)?;
        if doomed.is_empty() {
            doomed = root_records;
        }
        let mut bytes = 0;
        doomed.retain(|record| {
            bytes += record.event_bytes;
            bytes - record.event_bytes < MAX_EVENT_BYTES
        });
        let mut ids: Vec<_> = doomed.iter().map(|record| record.id().to_owned()).collect();
        ids.truncate(self.removable_at_once(ids.clone()).await?);
        doomed.truncate(ids.len());

        for record in &doomed {
            self.remove_tags(record).await?;
        }
        let tasks: Vec<_> = doomed
            .iter()
            .map(|record| qualified(&record.namespace, &record.handoff().task_id))
            .collect();
        self.execute(
            "DELETE FROM tasks WHERE task IN ? AND handoff_id IN ?",
            params![tasks, ids.clone()],
        )
        .await?;
        let roots = doomed.iter().filter(|record| record.parent_id().is_none());
        let earlier: Vec<_> = roots.map(|root| root.handoff().redrive_of.clone()).collect();
        let sql =
            "UPDATE handoffs SET retained_from = 0 WHERE id IN ? AND retained_from IS NOT NULL";
        self.execute(sql, params![earlier]).await?;
        self.remove_onces(ids.clone()).await?;
        self.unindex(ids.clone()).await?;
        self.unlink_files(&Vec::from_iter(&doomed), Unlinking::Retention).await?;
        self.execute("DELETE FROM events WHERE log_id IN ?", params![ids.clone()]).await?;
        self.execute("DELETE FROM handoffs WHERE id IN ?", params![ids]).await?;
        Ok(true)
    }

    /// A tree holds the finished work of its redrive, so it stays for as long as that does. Says
    /// whether there were any such.
    async fn postpone(&mut self, roots: &[Record], cutoff_ms: i64) -> StorageResult<bool> {
        let redrives = roots.iter().map(|root| root.handoff().redriven_as.clone()).collect();
        let redrives = self.records(redrives).await?;
        for redrive in &redrives {
            self.reconsider(redrive).await?;
        }
        let needed: Vec<_> = redrives.iter().map(|it| it.handoff().redrive_of.clone()).collect();
        let sql = "UPDATE handoffs SET retained_from = ? WHERE id IN ? RETURNING id";
        Ok(!self.query(sql, params![cutoff_ms + POSTPONEMENT_MS, needed]).await?.is_empty())
    }

    /// Takes the trees that have a dead letter, or a live redrive of a child, out of retention's sight. Says whether there were any.
    async fn hold_back(&mut self, roots: &[Record]) -> StorageResult<bool> {
        let tag = |root: &Record| Tag::DeadLetterIn(root.id()).text(&root.namespace);
        let sql = "SELECT value FROM EACH ? WHERE (SELECT 1 FROM tags WHERE tag = value LIMIT 1) IS NOT NULL";
        let rows = self.query(sql, params![roots.iter().map(tag).collect::<Vec<_>>()]).await?;
        let found = rows.iter().map(|row| row.get(0)).collect::<StorageResult<Vec<String>>>()?;
        let open = roots
            .iter()
            .filter(|root| root.family().live_descendants > 0 || found.contains(&tag(root)));
        let open: Vec<_> = open.map(|root| root.id().to_owned()).collect();
        let sql = "UPDATE handoffs SET retained_from = NULL WHERE id IN ? RETURNING id";
        Ok(!self.query(sql, params![open]).await?.is_empty())
    }

    /// Without its redrive, a tree that is held back would pass for the newest. Says whether there were any.
    async fn hold_back_redrives(&mut self, roots: &[Record]) -> StorageResult<bool> {
        let earlier: Vec<_> = roots.iter().map(|root| root.handoff().redrive_of.clone()).collect();
        let sql = "SELECT record FROM handoffs WHERE id IN ? AND retained_from IS NULL";
        let held = records(&self.query(sql, params![earlier]).await?)?;
        let redrives: Vec<_> = held.iter().map(|it| it.handoff().redriven_as.clone()).collect();
        let sql = "UPDATE handoffs SET retained_from = NULL WHERE id IN ? RETURNING id";
        Ok(!self.query(sql, params![redrives]).await?.is_empty())
    }

    /// Has retention look again at a tree that it may have held back. A live tree has a timer.
    pub(super) async fn reconsider(&mut self, closed: &Record) -> StorageResult<()> {
        let sql = "UPDATE handoffs SET retained_from = ? WHERE id = ? AND retained_from IS NULL AND due_at IS NULL";
        self.execute(sql, params![closed.handoff().end_time.map(timestamp_ms), closed.root_id()])
            .await
    }
}
