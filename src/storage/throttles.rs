//! Agents' throttles. Each time only moves forward or is written under a lock, so two replicas may
//! write one row at once.

use std::collections::BTreeMap;

use super::{
    Session,
    statement::{Table, params},
};
use crate::{
    domain::routing::Throttle,
    engine::{Restraints, StorageResult},
};

const THROTTLES: Table = Table {
    target: "throttles (agent, asked_until, delivered_at, sends_until)",
    on_conflict: "ON CONFLICT (agent) DO UPDATE SET \
        asked_until = CASE WHEN excluded.asked_until > throttles.asked_until THEN excluded.asked_until ELSE throttles.asked_until END, \
        delivered_at = CASE WHEN excluded.delivered_at > throttles.delivered_at THEN excluded.delivered_at ELSE throttles.delivered_at END, \
        sends_until = CASE WHEN excluded.sends_until > 0 THEN excluded.sends_until ELSE throttles.sends_until END",
};

impl Session {
    /// Throttles and breakers come in one statement, since every delivery needs both.
    pub async fn restraints(&mut self, agents: Vec<String>) -> StorageResult<Restraints> {
        let mut found = Restraints::default();
        if agents.is_empty() {
            return Ok(found);
        }
        let sql = "SELECT value, asked_until, delivered_at, sends_until, breaker FROM EACH ?
        LEFT JOIN throttles t ON t.agent = value LEFT JOIN breakers b ON b.agent = value";
        for row in self.query(sql, params![agents]).await? {
            if let Some(asked_until_ms) = row.get(1)? {
                let throttle = Throttle {
                    asked_until_ms,
                    delivered_at_ms: row.get(2)?,
                    sends_until_us: row.get(3)?,
                };
                found.throttles.insert(row.get(0)?, throttle);
            }
            if row.get::<Option<Vec<u8>>>(4)?.is_some() {
                found.breakers.insert(row.get(0)?, row.message(4)?);
            }
        }
        Ok(found)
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
            params![
                agent.as_str(),
                throttle.asked_until_ms,
                throttle.delivered_at_ms,
                throttle.sends_until_us
            ]
        });
        self.insert(&THROTTLES, rows.collect()).await
    }
}
