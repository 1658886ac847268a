//! Agents' throttles. Their times only move forward, so two replicas may write one at once.

use std::collections::BTreeMap;

use super::{
    Session,
    statement::{Row, Table, params},
};
use crate::{domain::routing::Throttle, engine::StorageResult};

const THROTTLES: Table = Table {
    target: "throttles (agent, asked_until, delivered_at)",
    on_conflict: "ON CONFLICT (agent) DO UPDATE SET \
        asked_until = CASE WHEN excluded.asked_until > throttles.asked_until THEN excluded.asked_until ELSE throttles.asked_until END, \
        delivered_at = CASE WHEN excluded.delivered_at > throttles.delivered_at THEN excluded.delivered_at ELSE throttles.delivered_at END",
};

impl Session {
    pub async fn throttles(
        &mut self,
        agents: Vec<String>,
    ) -> StorageResult<BTreeMap<String, Throttle>> {
        if agents.is_empty() {
            return Ok(BTreeMap::new());
        }
        let sql = "SELECT agent, asked_until, delivered_at FROM throttles WHERE agent IN ?";
        let read = |row: &Row| {
            Ok((
                row.get(0)?,
                Throttle { asked_until_ms: row.get(1)?, delivered_at_ms: row.get(2)? },
            ))
        };
        self.query(sql, params![agents]).await?.iter().map(read).collect()
    }

    /// After the clock has stepped back, so that no agent waits until it has caught up.
    pub async fn shift_throttles(&mut self, by_ms: i64, now_ms: i64) -> StorageResult<()> {
        let sql = "UPDATE throttles SET asked_until = asked_until + ? WHERE asked_until > ?";
        self.execute(sql, params![by_ms, now_ms]).await?;
        self.execute(
            "UPDATE throttles SET delivered_at = ? WHERE delivered_at > ?",
            params![now_ms, now_ms],
        )
        .await
    }

    /// In order, so that two transactions do not wait for each other's rows.
    pub async fn extend_throttles(
        &mut self,
        throttles: &BTreeMap<String, Throttle>,
    ) -> StorageResult<()> {
        let rows = throttles.iter().map(|(agent, throttle)| {
            params![agent.as_str(), throttle.asked_until_ms, throttle.delivered_at_ms]
        });
        self.insert(&THROTTLES, rows.collect()).await
    }
}
