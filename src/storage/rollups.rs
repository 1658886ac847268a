//! Statistics: a loose row from each transaction, folded into one row a period.

use std::collections::BTreeMap;

use prost::Message;

use super::{
    Session,
    statement::{Table, params},
};
use crate::{
    domain::stored::Rollup,
    engine::{Change, Lock, StorageResult},
};

const ROLLUPS: Table = Table {
    target: "rollups (period, namespace, start_at, id, counts)",
    on_conflict: "ON CONFLICT (period, namespace, start_at, id) DO UPDATE SET counts = excluded.counts",
};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;
/// Each period, and the longest window that it serves, past which its rows are deleted.
pub const PERIODS: [(i64, i64); 3] =
    [(MINUTE_MS, 3 * HOUR_MS), (HOUR_MS, 7 * DAY_MS), (DAY_MS, 366 * DAY_MS)];
const ROWS_PER_FOLD: usize = 2000;

impl Session {
    /// Counts the handoffs that these changes end.
    pub async fn roll_up(&mut self, changes: &[Change<'_>], now_ms: i64) -> StorageResult<()> {
        let mut rollups = BTreeMap::<_, (&str, Rollup)>::new();
        for (before, record) in changes {
            if record.is_final() && !before.is_some_and(|before| before.is_final()) {
                // A handoff ends once, so its id makes the row's key unique.
                let entry = rollups.entry(record.namespace.as_str());
                entry.or_insert_with(|| (record.id(), Rollup::default())).1.count(record);
            }
        }
        let rows = rollups.into_iter().map(|(namespace, (id, rollup))| {
            params![0_i64, namespace, now_ms, id, rollup.encode_to_vec()]
        });
        self.insert(&ROLLUPS, rows.collect()).await
    }

    /// Says whether more loose rows may be waiting.
    pub async fn fold_rollups(&mut self, now_ms: i64) -> StorageResult<bool> {
        if self.try_lock(Lock::Name, vec!["rollups".into()], 1).await?.is_empty() {
            return Ok(false);
        }
        let sql = "DELETE FROM rollups WHERE period = 0 AND (period, namespace, start_at, id) IN (
                SELECT period, namespace, start_at, id FROM rollups WHERE period = 0 ORDER BY namespace, start_at LIMIT ?
            ) RETURNING namespace, start_at, counts";
        let loose = self.query(sql, params![ROWS_PER_FOLD]).await?;
        let mut minutes = BTreeMap::<(String, i64), Rollup>::new();
        for row in &loose {
            minutes
                .entry((row.get(0)?, start_of(row.get(1)?, MINUTE_MS)))
                .or_default()
                .add(&row.message(2)?);
        }
        for ((namespace, minute_ms), more) in &minutes {
            for (period_ms, window_ms) in PERIODS {
                let key = params![period_ms, namespace.as_str(), start_of(*minute_ms, period_ms)];
                let sql = "SELECT counts FROM rollups WHERE period = ? AND namespace = ? AND start_at = ?";
                let stored = self.query(sql, key.clone()).await?.pop();
                let mut rollup: Rollup =
                    stored.as_ref().map(|row| row.message(0)).transpose()?.unwrap_or_default();
                rollup.add(more);
                self.insert(&ROLLUPS, vec![[key, params!["", rollup.encode_to_vec()]].concat()])
                    .await?;
                if stored.is_none() {
                    let sql =
                        "DELETE FROM rollups WHERE period = ? AND namespace = ? AND start_at < ?";
                    self.execute(
                        sql,
                        params![period_ms, namespace.as_str(), now_ms - window_ms - period_ms],
                    )
                    .await?;
                }
            }
        }
        Ok(loose.len() == ROWS_PER_FOLD)
    }

    /// The rollups from `start_ms` on, each with the start of its period. One statement reads both
    /// the folded and the loose, so a fold can neither hide a handoff nor show it twice.
    pub async fn rollups(
        &mut self,
        namespace: &str,
        period_ms: i64,
        start_ms: i64,
    ) -> StorageResult<Vec<(i64, Rollup)>> {
        let sql = "SELECT start_at, counts FROM rollups WHERE period IN (0, ?) AND namespace = ? AND start_at >= ?";
        let rows = self.query(sql, params![period_ms, namespace, start_ms]).await?;
        rows.iter().map(|row| Ok((start_of(row.get(0)?, period_ms), row.message(1)?))).collect()
    }
}

pub fn start_of(time_ms: i64, period_ms: i64) -> i64 {
    time_ms - time_ms.rem_euclid(period_ms)
}
