//! Webhooks that are yet to be delivered. A row says what to tell of, and holds no content.

use super::{
    Session,
    statement::{Row, Table, params},
};
use crate::{
    domain::outbox::{OutboxMessage, PUSH},
    engine::StorageResult,
};

const OUTBOX: Table = Table {
    target: "outbox (id, kind, handoff_id, sequence, origin, url, attempts, due_at)",
    on_conflict: "ON CONFLICT DO NOTHING",
};

impl Session {
    pub async fn post_messages(
        &mut self,
        messages: Vec<OutboxMessage>,
        due_at_ms: i64,
    ) -> StorageResult<()> {
        let row = |message: OutboxMessage| {
            params![
                message.id(),
                message.kind,
                message.handoff_id,
                message.sequence,
                message.origin,
                message.url,
                message.attempts,
                due_at_ms
            ]
        };
        self.insert(&OUTBOX, messages.into_iter().map(row).collect()).await
    }

    /// The earliest that are due for one origin: of those that are not busy, the one that has waited longest.
    pub async fn due_messages(
        &mut self,
        now_ms: i64,
        busy: Vec<String>,
        limit: usize,
    ) -> StorageResult<Vec<OutboxMessage>> {
        // It hops from origin to origin, so that the backlog of one that hangs is never read.
        let sql = "WITH RECURSIVE origins (name) AS (
                SELECT (SELECT origin FROM outbox ORDER BY origin LIMIT 1)
                UNION ALL
                SELECT (SELECT origin FROM outbox WHERE origin > name ORDER BY origin LIMIT 1) FROM origins WHERE name IS NOT NULL
            ) SELECT name FROM (
                SELECT name, (SELECT due_at FROM outbox WHERE origin = name ORDER BY due_at LIMIT 1) AS first_due_at FROM origins
            ) AS firsts WHERE first_due_at <= ? AND NOT (name IN ?) ORDER BY first_due_at LIMIT 1";
        let Some(origin) = self.query(sql, params![now_ms, busy]).await?.pop() else {
            return Ok(Vec::new());
        };
        let origin: String = origin.get(0)?;
        let sql = "SELECT kind, handoff_id, sequence, origin, url, attempts FROM outbox
            WHERE origin = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
        let read = |row: &Row| {
            Ok(OutboxMessage {
                kind: row.get(0)?,
                handoff_id: row.get(1)?,
                sequence: row.count(2)?,
                origin: row.get(3)?,
                url: row.get(4)?,
                attempts: row.count(5)?,
            })
        };
        self.query(sql, params![origin, now_ms, limit]).await?.iter().map(read).collect()
    }

    /// The next few push notifications, each as its own id and its handoff's.
    pub async fn pushes_after(&mut self, id: &str) -> StorageResult<Vec<(String, String)>> {
        let sql = "SELECT id, handoff_id FROM outbox WHERE id > ? AND id < ? ORDER BY id LIMIT 128";
        let rows = self.query(sql, params![id.max(PUSH), format!("{PUSH}~")]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// Puts off each message's next attempt, counting `attempts` more of them.
    pub async fn defer_messages(
        &mut self,
        ids: Vec<String>,
        attempts: u32,
        due_at_ms: i64,
    ) -> StorageResult<()> {
        self.execute(
            "UPDATE outbox SET attempts = attempts + ?, due_at = ? WHERE id IN ?",
            params![attempts, due_at_ms, ids],
        )
        .await
    }

    pub async fn remove_messages(&mut self, ids: Vec<String>) -> StorageResult<()> {
        self.execute("DELETE FROM outbox WHERE id IN ?", params![ids]).await
    }
}
