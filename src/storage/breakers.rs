//! Agents' breakers, and when agents last asked for work.

use std::collections::BTreeMap;

use prost::Message;

use super::{
    Session,
    statement::{Table, params},
};
use crate::{
    domain::stored::Breaker,
    engine::{Lock, StorageResult},
};

const BREAKERS: Table = Table {
    target: "breakers (agent, breaker)",
    on_conflict: "ON CONFLICT (agent) DO UPDATE SET breaker = excluded.breaker",
};
const LISTENERS: Table = Table {
    target: "listeners (agent, seen_at)",
    on_conflict: "ON CONFLICT (agent) DO UPDATE SET seen_at = excluded.seen_at",
};

impl Session {
    pub(super) async fn put_breakers(
        &mut self,
        breakers: &BTreeMap<String, Option<Breaker>>,
    ) -> StorageResult<()> {
        let mut rows = Vec::new();
        for (agent, breaker) in breakers {
            match breaker {
                Some(breaker) => rows.push(params![agent.as_str(), breaker.encode_to_vec()]),
                None => _ = self.remove_breaker(agent.clone()).await?,
            }
        }
        self.insert(&BREAKERS, rows).await
    }

    /// Says whether the agent had one.
    pub async fn remove_breaker(&mut self, agent: String) -> StorageResult<bool> {
        self.lock(Lock::Breaker, vec![agent.clone()]).await?;
        let sql = "DELETE FROM breakers WHERE agent = ? RETURNING agent";
        Ok(!self.query(sql, params![agent]).await?.is_empty())
    }

    pub async fn breakers(&mut self) -> StorageResult<Vec<(String, Breaker)>> {
        let rows = self.query("SELECT agent, breaker FROM breakers", params![]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.message(1)?))).collect()
    }

    pub async fn listeners(&mut self) -> StorageResult<BTreeMap<String, i64>> {
        let rows = self.query("SELECT agent, seen_at FROM listeners", params![]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    /// In order, so that two transactions do not wait for each other's rows.
    pub async fn note_listeners(
        &mut self,
        mut agents: Vec<String>,
        now_ms: i64,
    ) -> StorageResult<()> {
        agents.sort_unstable();
        self.insert(&LISTENERS, agents.into_iter().map(|agent| params![agent, now_ms]).collect())
            .await
    }
}
