//! Each agent's queue. It holds only what the agent may take now, so nothing is filtered after a
//! LIMIT, and neither history nor other agents' backlogs are ever read.

use std::collections::{BTreeSet, HashSet};

use super::{
    Session,
    statement::{Param, Table, params},
};
use crate::{
    domain::routing::{QueueEntry, qualified},
    engine::{Change, Front, StorageResult},
};

const QUEUE: Table =
    Table { target: "queue (agent, rank, sender, handoff_id, depth)", on_conflict: "" };

/// A queue up to this much longer than what is wanted is read whole.
const SHORT: usize = 64;

impl Session {
    pub(super) async fn mirror_queue(&mut self, changes: &[Change<'_>]) -> StorageResult<()> {
        let (mut stale, mut fresh) = (Vec::new(), Vec::new());
        for (before, record) in changes {
            let was_queued_for =
                before.map(|before| &before.queued_for).filter(|agents| !agents.is_empty());
            if was_queued_for == Some(&record.queued_for) {
                continue;
            }
            if was_queued_for.is_some() {
                stale.push(record.id().to_owned());
            }
            fresh.extend(record.queued_for.keys().map(|agent| {
                let entry = QueueEntry::of(record, agent);
                params![
                    qualified(&record.namespace, agent),
                    entry.rank,
                    entry.sender.as_str(),
                    record.id(),
                    record.family().ancestors.len(),
                ]
            }));
        }
        if !stale.is_empty() {
            self.execute("DELETE FROM queue WHERE handoff_id IN ?", params![stale]).await?;
        }
        self.insert(&QUEUE, fresh).await
    }

    /// Enough of a queue to give out `wanted` handoffs in turn. `agent` is qualified.
    pub async fn front(
        &mut self,
        agent: &str,
        wanted: usize,
        last_sender: &str,
    ) -> StorageResult<Front> {
        let limit = wanted + SHORT;
        let entries = self.entries("", params![agent, limit]).await?;
        if entries.len() < limit {
            return Ok(Front { entries, is_whole_queue: true });
        }
        let mut front = Vec::new();
        for rank in entries.first().map_or(0, |entry| entry.rank)..=QueueEntry::LAST_RANK {
            if front.len() < wanted {
                front.extend(
                    self.entries_in_turn(agent, rank, wanted - front.len(), last_sender).await?,
                );
            }
        }
        Ok(Front { entries: front, is_whole_queue: false })
    }

    /// The front of the work that descends from something that the agent holds.
    pub async fn nested(&mut self, agent: &str, limit: usize) -> StorageResult<Vec<QueueEntry>> {
        self.entries("AND rank < 0", params![agent, limit]).await
    }

    /// Some of the work that has more ancestors than `depth`, the shallowest and oldest first.
    pub async fn deeper(
        &mut self,
        agent: &str,
        depth: usize,
        limit: usize,
    ) -> StorageResult<Vec<String>> {
        let sql = "SELECT handoff_id FROM queue WHERE agent = ? AND depth > ? AND depth > 0 ORDER BY depth, handoff_id LIMIT ?";
        self.query(sql, params![agent, depth, limit]).await?.iter().map(|row| row.get(0)).collect()
    }

    /// Those of these agents whose queues are not empty.
    pub async fn agents_with_work(&mut self, agents: Vec<String>) -> StorageResult<Vec<String>> {
        let sql = "SELECT value FROM EACH ? WHERE (SELECT 1 FROM queue WHERE agent = value LIMIT 1) IS NOT NULL";
        self.query(sql, params![agents]).await?.iter().map(|row| row.get(0)).collect()
    }

    pub async fn queue_length(&mut self, agent: &str, at_most: usize) -> StorageResult<u32> {
        let sql = "SELECT COUNT(*) FROM (SELECT 1 FROM queue WHERE agent = ? LIMIT ?) AS front";
        self.query(sql, params![agent, at_most]).await?.first().map_or(Ok(0), |row| row.count(0))
    }

    /// Each queue that is not empty: its agent, its length and the id of its oldest handoff.
    pub async fn queues(&mut self) -> StorageResult<Vec<(String, u32, String)>> {
        let sql = "SELECT agent, COUNT(*), MIN(handoff_id) FROM queue GROUP BY agent";
        let rows = self.query(sql, Vec::new()).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.count(1)?, row.get(2)?))).collect()
    }

    /// Hops from sender to sender within one priority, starting after the last one served and
    /// wrapping round once.
    async fn entries_in_turn(
        &mut self,
        agent: &str,
        rank: i64,
        wanted: usize,
        last_sender: &str,
    ) -> StorageResult<BTreeSet<QueueEntry>> {
        let (mut entries, mut senders) = (BTreeSet::new(), HashSet::new());
        let (mut after, mut has_wrapped) = (last_sender.to_owned(), false);
        while senders.len() < wanted && !(has_wrapped && after.as_str() >= last_sender) {
            let next = self
                .entries("AND rank = ? AND sender > ?", params![agent, rank, after, wanted])
                .await?;
            after = next.last().map(|entry| entry.sender.clone()).unwrap_or_default();
            if next.is_empty() && std::mem::replace(&mut has_wrapped, true) {
                break;
            }
            senders.extend(next.iter().map(|entry| entry.sender.clone()));
            entries.extend(next);
        }
        Ok(entries)
    }

    async fn entries(
        &mut self,
        condition: &'static str,
        params: Vec<Param>,
    ) -> StorageResult<Vec<QueueEntry>> {
        let sql = format!(
            "SELECT rank, sender, handoff_id FROM queue WHERE agent = ? {condition} \
             ORDER BY rank, sender, handoff_id LIMIT ?"
        );
        let rows = self.query(&sql, params).await?;
        rows.iter()
            .map(|row| {
                Ok(QueueEntry { rank: row.get(0)?, sender: row.get(1)?, handoff_id: row.get(2)? })
            })
            .collect()
    }
}
