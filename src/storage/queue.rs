//! The queues. A handoff has one row, in the queue of those that the same agents may take, so an
//! agent's work is never behind what it cannot take, and no history is ever read.

use std::collections::BTreeMap;

use super::statement::Row;
use prost::Message;

use super::{
    Session,
    statement::{Table, params},
};
use crate::{
    domain::routing::{QueueEntry, QueueId, ancestry},
    engine::{Change, Queue, StorageResult},
};

const QUEUE: Table = Table {
    target: "queue (route, audience, rank, sender, lane, handoff_id, has_failed, depth, ancestry, definition)",
    on_conflict: "",
};

/// Hops from each queue of a route to the next, and reads only the first row of each.
const FIRST_ROWS: &str = "WITH RECURSIVE found (route, audience) AS (
        SELECT value, (SELECT audience FROM queue WHERE route = value ORDER BY audience LIMIT 1) FROM EACH ?
        UNION ALL
        SELECT route, (SELECT q.audience FROM queue q WHERE q.route = found.route AND q.audience > found.audience ORDER BY q.audience LIMIT 1)
        FROM found WHERE audience IS NOT NULL
    ) SELECT route, audience, {definition}, {rank}, {sender}, {lane}, {handoff_id}, {has_failed} FROM found WHERE audience IS NOT NULL";

impl Session {
    pub(super) async fn mirror_queue(&mut self, changes: &[Change<'_>]) -> StorageResult<()> {
        let (mut stale, mut fresh) = (Vec::new(), Vec::new());
        for (before, record) in changes {
            let was = before.and_then(|before| before.audience.as_ref());
            if was == record.audience.as_ref() {
                continue;
            }
            stale.extend(was.map(|_| record.id().to_owned()));
            fresh.extend(record.audience.iter().map(|audience| {
                let (queue, ancestors) =
                    (audience.queue(&record.namespace), &record.family().ancestors);
                let QueueEntry { rank, sender, lane, handoff_id, has_failed } =
                    QueueEntry::of(record);
                params![
                    queue.route,
                    queue.audience,
                    rank,
                    sender,
                    lane,
                    handoff_id,
                    i64::from(has_failed),
                    ancestors.len(),
                    ancestry(ancestors.iter()),
                    audience.encode_to_vec()
                ]
            }));
        }
        if !stale.is_empty() {
            self.execute("DELETE FROM queue WHERE handoff_id IN ?", params![stale]).await?;
        }
        self.insert(&QUEUE, fresh).await
    }

    pub async fn queues(
        &mut self,
        routes: Vec<String>,
        max_entries: usize,
    ) -> StorageResult<Vec<Queue>> {
        if routes.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT route, audience, definition, rank, sender, lane, handoff_id, has_failed FROM queue WHERE route IN ? LIMIT ?";
        let mut rows = self.query(sql, params![routes.clone(), max_entries + 1]).await?;
        let is_whole = rows.len() <= max_entries;
        if !is_whole {
            let first = |sql: String, column: &str| {
                let own = "q.route = found.route AND q.audience = found.audience";
                let value = format!(
                    "(SELECT {column} FROM queue q WHERE {own} ORDER BY rank, sender, lane, handoff_id LIMIT 1)"
                );
                sql.replace(&format!("{{{column}}}"), &value)
            };
            let sql = ["definition", "rank", "sender", "lane", "handoff_id", "has_failed"]
                .into_iter()
                .fold(FIRST_ROWS.to_owned(), first);
            rows = self.query(&sql, params![routes]).await?;
        }
        let mut queues = BTreeMap::new();
        for row in rows {
            let id = QueueId { route: row.get(0)?, audience: row.get(1)? };
            if !queues.contains_key(&id) {
                let queue = Queue {
                    id: id.clone(),
                    audience: row.message(2)?,
                    entries: Vec::new(),
                    is_whole,
                };
                queues.insert(id.clone(), queue);
            }
            let entry = entry_at(&row, 3)?;
            queues.entry(id).and_modify(|queue| queue.entries.push(entry));
        }
        Ok(queues.into_values().collect())
    }

    pub async fn descendants_in(
        &mut self,
        queue: &QueueId,
        ancestries: Vec<String>,
    ) -> StorageResult<BTreeMap<String, String>> {
        let sql = "SELECT value, (SELECT handoff_id FROM queue WHERE route = ? AND audience = ? AND depth > 0
            AND ancestry >= value AND ancestry < value || '~' ORDER BY ancestry, handoff_id LIMIT 1) FROM EACH ?";
        let mut found = BTreeMap::new();
        for row in self
            .query(sql, params![queue.route.as_str(), queue.audience.as_str(), ancestries])
            .await?
        {
            found.extend(Some(row.get::<String>(0)?).zip(row.get::<Option<String>>(1)?));
        }
        Ok(found)
    }

    pub async fn deeper_in(
        &mut self,
        queue: &QueueId,
        depths: Vec<i64>,
    ) -> StorageResult<BTreeMap<i64, String>> {
        let sql = "SELECT value, (SELECT handoff_id FROM queue WHERE route = ? AND audience = ? AND depth > value
            AND depth > 0 ORDER BY depth, handoff_id LIMIT 1) FROM EACH ?";
        let mut found = BTreeMap::new();
        for row in
            self.query(sql, params![queue.route.as_str(), queue.audience.as_str(), depths]).await?
        {
            found.extend(Some(row.get::<i64>(0)?).zip(row.get::<Option<String>>(1)?));
        }
        Ok(found)
    }

    /// Those of these routes on which anything waits.
    pub async fn routes_with_work(&mut self, routes: Vec<String>) -> StorageResult<Vec<String>> {
        let sql = "SELECT value FROM EACH ? WHERE (SELECT 1 FROM queue WHERE route = value LIMIT 1) IS NOT NULL";
        self.query(sql, params![routes]).await?.iter().map(|row| row.get(0)).collect()
    }

    /// Every route of a namespace on which anything waits.
    pub async fn routes_in(&mut self, namespace: &str) -> StorageResult<Vec<String>> {
        let sql = "WITH RECURSIVE found (route) AS (
                SELECT (SELECT route FROM queue WHERE route > ? ORDER BY route LIMIT 1)
                UNION ALL
                SELECT (SELECT q.route FROM queue q WHERE q.route > found.route ORDER BY q.route LIMIT 1) FROM found WHERE route < ?
            ) SELECT route FROM found WHERE route < ?";
        // `0` is the character after `/`.
        let (start, end) = (format!("{namespace}/"), format!("{namespace}0"));
        self.query(sql, params![start, end.as_str(), end])
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect()
    }

    /// A queue's length, counted no further than `at_most`, and the lowest id among those counted.
    pub async fn queue_length(
        &mut self,
        queue: &QueueId,
        at_most: usize,
    ) -> StorageResult<(u32, Option<String>)> {
        let sql = "SELECT COUNT(*), MIN(handoff_id) FROM (SELECT handoff_id FROM queue WHERE route = ? AND audience = ? LIMIT ?) AS front";
        let rows = self
            .query(sql, params![queue.route.as_str(), queue.audience.as_str(), at_most])
            .await?;
        rows.first().map_or(Ok((0, None)), |row| Ok((row.count(0)?, row.get(1)?)))
    }

    /// The next entries of a queue, in the order in which it stores them.
    pub async fn entries_behind(
        &mut self,
        queue: &QueueId,
        last: Option<QueueEntry>,
        limit: usize,
    ) -> StorageResult<Vec<QueueEntry>> {
        let sql = "SELECT rank, sender, lane, handoff_id, has_failed FROM queue
            WHERE route = ? AND audience = ? AND (rank, sender, lane, handoff_id) > (?, ?, ?, ?)
            ORDER BY rank, sender, lane, handoff_id LIMIT ?";
        let QueueEntry { rank, sender, lane, handoff_id, .. } = last.unwrap_or_default();
        let params = params![
            queue.route.as_str(),
            queue.audience.as_str(),
            rank,
            sender,
            lane,
            handoff_id,
            limit
        ];
        self.query(sql, params).await?.iter().map(|row| entry_at(row, 0)).collect()
    }
}

/// The entry in the five columns from `first`.
pub(super) fn entry_at(row: &Row, first: usize) -> StorageResult<QueueEntry> {
    Ok(QueueEntry {
        rank: row.get(first)?,
        sender: row.get(first + 1)?,
        lane: row.get(first + 2)?,
        handoff_id: row.get(first + 3)?,
        has_failed: row.count(first + 4)? > 0,
    })
}
