//! Removes trees that ended long ago, a few handoffs at a time.

use super::{Session, handoffs::records, session::params};
use crate::{error::Result, routing::qualified};

const MAX_HANDOFFS: usize = 128;
const MAX_EVENT_BYTES: u64 = 8 << 20;

impl Session {
    /// Says whether it removed any, so that there may be more.
    pub async fn remove_ended_before(&mut self, cutoff_ms: i64) -> Result<bool> {
        // An id starts with the time of the send, so this reads no handoff that was sent later.
        let stamp = format!("{:012x}", cutoff_ms.max(0));
        let before = format!("{}-{}~", &stamp[..8], &stamp[8..]);
        let sql = "SELECT id FROM handoffs WHERE id < ? AND ended_at < ? ORDER BY id LIMIT ?";
        let rows = self.query(sql, params![before, cutoff_ms, MAX_HANDOFFS]).await?;
        let roots = self
            .claim_trees(rows.iter().map(|row| row.get(0)).collect::<Result<_>>()?, MAX_HANDOFFS)
            .await?;
        if roots.is_empty() {
            return Ok(false);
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
}
