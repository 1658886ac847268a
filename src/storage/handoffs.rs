//! Records, their timers and their task claims.

use std::collections::BTreeMap;

use super::file_links::Unlinking;
use prost::Message;

use super::{
    Session,
    statement::{Row, Table, params},
};
use crate::{
    contract::proto::time::timestamp_ms,
    domain::{lifecycle::TaskClaim, routing::qualified, stored::Record},
    engine::{Change, StorageResult},
};

const HANDOFFS: Table = Table {
    target: "handoffs (id, namespace, root_id, sender, retained_from, state, last_sequence, due_at, holder, record)",
    on_conflict: "ON CONFLICT (id) DO UPDATE SET state = excluded.state, \
        last_sequence = excluded.last_sequence, due_at = excluded.due_at, \
        retained_from = excluded.retained_from, holder = excluded.holder, record = excluded.record",
};

const TASKS: Table = Table {
    target: "tasks (task, handoff_id, revision)",
    on_conflict: "ON CONFLICT (task) DO UPDATE SET handoff_id = excluded.handoff_id, revision = excluded.revision",
};

pub(super) fn records(rows: &[Row]) -> StorageResult<Vec<Record>> {
    rows.iter().map(|row| row.message(0)).collect()
}

impl Session {
    /// Those of the handoffs that exist, in any order.
    pub async fn records(&mut self, ids: Vec<String>) -> StorageResult<Vec<Record>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        records(&self.query("SELECT record FROM handoffs WHERE id IN ?", params![ids]).await?)
    }

    /// Writes records, and keeps the queue and the tags in step with them.
    pub async fn put_records(&mut self, changes: &[Change<'_>]) -> StorageResult<()> {
        let row = |(_, record): &Change<'_>| {
            let (handoff, is_root) = (record.handoff(), record.parent_id().is_none());
            params![
                record.id(),
                record.namespace.as_str(),
                (!is_root).then(|| record.root_id().to_owned()),
                is_root.then(|| qualified(&record.namespace, &handoff.sender)),
                handoff
                    .end_time
                    .filter(|_| is_root && record.family().live_descendants == 0)
                    .map(|end| timestamp_ms(end).max(record.family().outlived_until_ms)),
                i64::from(handoff.state),
                handoff.last_sequence,
                record.due_at_ms(),
                record.holder().map(|holder| qualified(&record.namespace, holder)),
                record.encode_to_vec(),
            ]
        };
        self.insert(&HANDOFFS, changes.iter().map(row).collect()).await?;
        self.mirror_queue(changes).await?;
        self.note_unindexed(changes).await?;
        for (before, record) in changes.iter().filter(|(_, record)| record.handoff().is_erased) {
            if let Some(before) = before.filter(|before| !before.handoff().is_erased) {
                self.erase_content(record.id(), record.parent_id().is_some()).await?;
                self.remove_onces(vec![record.id().to_owned()]).await?;
                self.unlink_files(&[record], Unlinking::Erasure).await?;
                let task = qualified(&record.namespace, &before.handoff().task_id);
                self.execute(
                    "DELETE FROM tasks WHERE task = ? AND handoff_id = ?",
                    params![task, record.id()],
                )
                .await?;
            }
        }
        for (before, record) in changes.iter().filter(|(_, record)| !record.handoff().dead_letter) {
            if before.is_some_and(|before| before.handoff().dead_letter) {
                self.reconsider(record).await?;
            }
        }
        self.mirror_tags(changes).await
    }

    /// How many leases each of these agents holds. Load is counted and never
    /// stored, so no slot can leak.
    pub async fn loads(
        &mut self,
        agents: Vec<String>,
        at_most: usize,
    ) -> StorageResult<BTreeMap<String, u32>> {
        if agents.is_empty() {
            return Ok(BTreeMap::new());
        }
        let sql = "SELECT value, (SELECT COUNT(*) FROM (
            SELECT 1 FROM handoffs WHERE holder = value AND holder IS NOT NULL LIMIT ?) AS held) FROM EACH ?";
        self.query(sql, params![at_most, agents])
            .await?
            .iter()
            .map(|row| Ok((row.get(0)?, row.count(1)?)))
            .collect()
    }

    /// The next handoffs that are held, each as its holder and its id.
    pub async fn held_after(
        &mut self,
        (holder, id): (String, String),
        limit: usize,
    ) -> StorageResult<Vec<(String, String)>> {
        let sql = "SELECT holder, id FROM handoffs WHERE holder >= ? AND holder IS NOT NULL AND (holder > ? OR id > ?)
            ORDER BY holder, id LIMIT ?";
        let rows = self.query(sql, params![holder.as_str(), holder, id, limit]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// The last sequence number of each of these handoffs that exists.
    pub async fn last_sequences(&mut self, ids: Vec<String>) -> StorageResult<Vec<(String, u32)>> {
        let rows = self
            .query("SELECT id, last_sequence FROM handoffs WHERE id IN ?", params![ids])
            .await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.count(1)?))).collect()
    }

    /// How many trees of a sender, with its namespace, are live. Only a live handoff has a timer.
    pub async fn backlog(&mut self, sender: &str) -> StorageResult<u32> {
        let sql = "SELECT COUNT(*) FROM handoffs WHERE sender = ? AND sender IS NOT NULL AND due_at IS NOT NULL";
        self.query(sql, params![sender]).await?.first().map_or(Ok(0), |row| row.count(0))
    }

    /// The earliest timers: each one's handoff, and when it fires.
    pub async fn timers(&mut self, limit: usize) -> StorageResult<Vec<(String, i64)>> {
        let sql =
            "SELECT id, due_at FROM handoffs WHERE due_at IS NOT NULL ORDER BY due_at LIMIT ?";
        self.query(sql, params![limit])
            .await?
            .iter()
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .collect()
    }

    pub async fn task_claims(
        &mut self,
        tasks: Vec<String>,
    ) -> StorageResult<Vec<(String, TaskClaim)>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let rows = self
            .query("SELECT task, handoff_id, revision FROM tasks WHERE task IN ?", params![tasks])
            .await?;
        let claim = |row: &Row| {
            Ok((row.get(0)?, TaskClaim { handoff_id: row.get(1)?, revision: row.count(2)? }))
        };
        rows.iter().map(claim).collect()
    }

    pub async fn put_task_claims(
        &mut self,
        claims: &BTreeMap<String, TaskClaim>,
    ) -> StorageResult<()> {
        let rows = claims
            .iter()
            .map(|(task, claim)| params![task.as_str(), claim.handoff_id.as_str(), claim.revision]);
        self.insert(&TASKS, rows.collect()).await
    }
}
