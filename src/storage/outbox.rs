//! Webhooks that are yet to be delivered. A row says what to tell of, and holds no content.

use super::{
    Session,
    statement::{Row, Table, params},
};
use crate::{domain::outbox::OutboxMessage, engine::StorageResult};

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

    /// The earliest that are due, leaving out those for origins that are busy.
    pub async fn due_messages(
        &mut self,
        now_ms: i64,
        busy: Vec<String>,
        limit: usize,
    ) -> StorageResult<Vec<OutboxMessage>> {
        let sql = "SELECT kind, handoff_id, sequence, origin, url, attempts FROM outbox
            WHERE due_at <= ? AND NOT (origin IN ?) ORDER BY due_at LIMIT ?";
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
        self.query(sql, params![now_ms, busy, limit]).await?.iter().map(read).collect()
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
