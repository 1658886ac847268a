//! The names under which holders save results. Only the holder of the newest handoff in a name's
//! scope writes one, so the lock on that tree guards it.

use std::collections::BTreeMap;

use prost::Message;

use super::{
    Session,
    statement::{Table, params},
};
use crate::{domain::stored::Once, engine::StorageResult};

const ONCES: Table = Table {
    target: "onces (name, handoff_id, once)",
    on_conflict: "ON CONFLICT (name) DO UPDATE SET handoff_id = excluded.handoff_id, once = excluded.once",
};

impl Session {
    pub async fn onces(&mut self, names: Vec<String>) -> StorageResult<BTreeMap<String, Once>> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let rows =
            self.query("SELECT name, once FROM onces WHERE name IN ?", params![names]).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.message(1)?))).collect()
    }

    pub async fn put_onces(&mut self, onces: &BTreeMap<String, Once>) -> StorageResult<()> {
        let rows = onces.iter().map(|(name, once)| {
            params![name.as_str(), once.handoff_id.as_str(), once.encode_to_vec()]
        });
        self.insert(&ONCES, rows.collect()).await
    }

    pub(super) async fn remove_onces(&mut self, handoff_ids: Vec<String>) -> StorageResult<()> {
        self.execute("DELETE FROM onces WHERE handoff_id IN ?", params![handoff_ids]).await
    }
}
