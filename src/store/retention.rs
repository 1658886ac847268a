//! Removes trees that ended long ago, a few handoffs at a time.

use super::{Session, handoffs::records, session::params};
use crate::{
    error::Result,
    proto::{storage::Record, time::timestamp_ms},
    routing::qualified,
};

const MAX_HANDOFFS: usize = 128;
const MAX_EVENT_BYTES: u64 = 8 << 20;

impl Session {
    /// Says whether it removed any, so that there may be more.
    pub async fn remove_ended_before(&mut self, cutoff_ms: i64) -> Result<bool> {
        let sql = "SELECT id FROM handoffs WHERE retained_from < ? AND retained_from IS NOT NULL ORDER BY retained_from LIMIT ?";
        let rows = self.query(sql, params![cutoff_ms, MAX_HANDOFFS]).await?;
        let roots = self
            .claim_trees(rows.iter().map(|row| row.get(0)).collect::<Result<_>>()?, MAX_HANDOFFS)
            .await?;
        if roots.is_empty() {
            return Ok(false);
        }
        if self.hold_back(&roots).await? {
            return Ok(true);
        }
        // A root goes last, since it is by its root that a tree is found.
        let sql = "SELECT record FROM handoffs WHERE root_id IN ? AND root_id IS NOT NULL ORDER BY root_id DESC, id DESC LIMIT ?";
        let mut doomed = records(&self.query(sql, params![roots.clone(), MAX_HANDOFFS]).await?)?;
        if doomed.is_empty() {
            doomed = self.records(roots).await?;
        }
        let mut bytes = 0;
        doomed.retain(|record| {
            bytes += record.event_bytes;
            bytes - record.event_bytes < MAX_EVENT_BYTES
        });
        let ids: Vec<_> = doomed.iter().map(|record| record.id().to_owned()).collect();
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
        self.execute("DELETE FROM events WHERE log_id IN ?", params![ids.clone()]).await?;
        self.execute("DELETE FROM handoffs WHERE id IN ?", params![ids]).await?;
        Ok(true)
    }

    /// Takes the trees that have a dead letter out of retention's sight. Says whether there were any.
    async fn hold_back(&mut self, roots: &[String]) -> Result<bool> {
        let has_letter =
            "EXISTS (SELECT 1 FROM tags WHERE tag = h.namespace || '/d' AND handoff_id = h.id)";
        let sql = format!(
            "UPDATE handoffs SET retained_from = NULL WHERE id IN (
                SELECT h.id FROM handoffs h WHERE h.id IN ? AND {has_letter}
                UNION SELECT h.root_id FROM handoffs h WHERE h.root_id IN ? AND h.root_id IS NOT NULL AND {has_letter}
            ) RETURNING id"
        );
        Ok(!self.query(&sql, params![roots.to_vec(), roots.to_vec()]).await?.is_empty())
    }

    /// Has retention look again at the tree of a dead letter that was closed. A live tree has a timer.
    pub(super) async fn reconsider(&mut self, closed: &Record) -> Result<()> {
        let sql = "UPDATE handoffs SET retained_from = ? WHERE id = ? AND retained_from IS NULL AND due_at IS NULL";
        self.execute(sql, params![closed.handoff().end_time.map(timestamp_ms), closed.root_id()])
            .await
    }
}
