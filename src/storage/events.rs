//! The logs. An event also remembers the request that caused it, which makes repeats safe.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use super::{
    Session,
    statement::{Row, Table, params},
};
use crate::{
    contract::proto::v1::Signature,
    domain::audit::{self, Sealed},
    engine::{EventRow, Requests, StorageError, StorageResult},
};

const EVENTS: Table = Table {
    target: "events (log_id, sequence, request_key, link, content, signature, root_id, tree_number, root_sequence)",
    on_conflict: "",
};

/// Where an event of a descendant stands in its tree.
pub struct TreeEvent {
    pub number: i64,
    /// How many events the root had by then.
    pub root_sequence: u32,
    pub handoff_id: String,
    pub sequence: u32,
}

fn sealed(rows: &[Row]) -> StorageResult<Vec<Sealed>> {
    let read = |row: &Row| {
        let signature =
            row.get::<Option<Vec<u8>>>(2)?.map(|bytes| Signature::decode(bytes.as_slice()));
        Ok(Sealed {
            link: row.get(0)?,
            content: row.get(1)?,
            signature: signature.transpose().map_err(StorageError::rejected)?,
        })
    };
    rows.iter().map(read).collect()
}

fn erased(request_key: &str) -> String {
    format!("erased/{}", hex::encode(audit::hash(request_key.as_bytes())))
}

impl Session {
    pub async fn append(&mut self, events: Vec<EventRow>) -> StorageResult<()> {
        let roots = events.iter().filter_map(|event| Some(event.root.clone()?.0)).collect();
        let mut numbers = self.last_tree_numbers(roots).await?;
        let row = |EventRow { log_id, sequence, request_key, sealed, root }| {
            let (root_id, root_sequence) = root.unzip();
            let number = root_id.as_ref().and_then(|id| numbers.get_mut(id)).map(|last| {
                *last += 1;
                *last
            });
            params![
                log_id,
                sequence,
                request_key,
                sealed.link,
                sealed.content,
                sealed.signature.map(|signature| signature.encode_to_vec()),
                root_id,
                number,
                root_sequence.map(i64::from),
            ]
        };
        self.insert(&EVENTS, events.into_iter().map(row).collect()).await
    }

    /// The lock on a tree makes its numbers rise in the order of the commits.
    async fn last_tree_numbers(
        &mut self,
        roots: BTreeSet<String>,
    ) -> StorageResult<BTreeMap<String, i64>> {
        if roots.is_empty() {
            return Ok(BTreeMap::new());
        }
        let sql = "SELECT value, COALESCE((SELECT tree_number FROM events WHERE root_id = value AND root_id IS NOT NULL
            ORDER BY tree_number DESC LIMIT 1), 0) FROM EACH ?";
        let rows = self.query(sql, params![Vec::from_iter(roots)]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// The next events of a root's descendants.
    pub async fn tree_events(
        &mut self,
        root_id: &str,
        after: i64,
        limit: usize,
    ) -> StorageResult<Vec<TreeEvent>> {
        let sql = "SELECT tree_number, root_sequence, log_id, sequence FROM events
            WHERE root_id = ? AND root_id IS NOT NULL AND tree_number > ? ORDER BY tree_number LIMIT ?";
        let read = |row: &Row| {
            Ok(TreeEvent {
                number: row.get(0)?,
                root_sequence: row.count(1)?,
                handoff_id: row.get(2)?,
                sequence: row.count(3)?,
            })
        };
        self.query(sql, params![root_id, after, limit]).await?.iter().map(read).collect()
    }

    /// The log and sequence number of the event that each request made, by request key.
    pub async fn requests(&mut self, keys: Vec<String>) -> StorageResult<Requests> {
        if keys.is_empty() {
            return Ok(BTreeMap::new());
        }
        let sql = "SELECT request_key, log_id, sequence FROM events WHERE request_key IN ? AND request_key IS NOT NULL";
        let rows = self.query(sql, params![keys]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, (row.get(1)?, row.count(2)?)))).collect()
    }

    /// The erased child that had this request key, if there is one.
    pub async fn erased_child(&mut self, request_key: &str) -> StorageResult<Option<String>> {
        Ok(self.requests(vec![erased(request_key)]).await?.into_values().next().map(|(id, _)| id))
    }

    /// Request keys go too, since they hold what callers wrote. A hash of a child's stays.
    pub(super) async fn erase_content(
        &mut self,
        log_id: &str,
        is_child: bool,
    ) -> StorageResult<()> {
        let sql = "SELECT request_key FROM events WHERE log_id = ? AND sequence = 1";
        let sent = self.query(sql, params![log_id]).await?.pop().filter(|_| is_child);
        let key = sent.map(|row| row.get::<Option<String>>(0)).transpose()?.flatten();
        self.execute(
            "UPDATE events SET content = NULL, request_key = CASE WHEN sequence = 1 THEN ? END WHERE log_id = ?", params![key.as_deref().map(erased), log_id])
        .await
    }

    pub async fn events_at(
        &mut self,
        log_id: &str,
        sequences: &[u32],
    ) -> StorageResult<Vec<Sealed>> {
        let sequences: Vec<_> = sequences.iter().copied().map(i64::from).collect();
        let sql = "SELECT link, content, signature FROM events WHERE log_id = ? AND sequence IN ?";
        sealed(&self.query(sql, params![log_id, sequences]).await?)
    }

    /// The events after `sequence`, in order: at least one if there is any, and otherwise few
    /// enough to fit in `max_bytes`.
    pub async fn events_after(
        &mut self,
        log_id: &str,
        sequence: u32,
        max_bytes: usize,
    ) -> StorageResult<Vec<Sealed>> {
        let sql = "SELECT link, content, signature FROM events WHERE log_id = ? AND sequence IN (
                SELECT sequence FROM (
                    SELECT sequence, SUM(bytes) OVER (ORDER BY sequence) - bytes AS bytes_before FROM (
                        SELECT sequence, COALESCE(LENGTH(content), 0) AS bytes FROM events
                        WHERE log_id = ? AND sequence > ? ORDER BY sequence LIMIT 256
                    ) AS sizes
                ) AS totals WHERE bytes_before < ?
            ) ORDER BY sequence";
        sealed(&self.query(sql, params![log_id, log_id, sequence, max_bytes]).await?)
    }

    pub async fn last_event(&mut self, log_id: &str) -> StorageResult<Option<Sealed>> {
        let sql = "SELECT link, content, signature FROM events WHERE log_id = ? ORDER BY sequence DESC LIMIT 1";
        Ok(sealed(&self.query(sql, params![log_id]).await?)?.pop())
    }
}
