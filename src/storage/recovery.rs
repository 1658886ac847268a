//! Gets a database out of a full disk, by retention.

use super::{Session, Store, migrate::too_new, session::Link, sqlite::EMPTY_LOG};
use crate::engine::StorageResult;

impl Store {
    pub async fn keep_reserve(&self) -> StorageResult<()> {
        if let Self::Sqlite(sqlite) = self { sqlite.keep_reserve().await } else { Ok(()) }
    }

    /// Retention on a full disk. It does a bounded number of rounds.
    pub async fn make_room(&self, cutoff_ms: i64) -> StorageResult<()> {
        let Self::Sqlite(sqlite) = self else {
            let mut session = self.begin().await?;
            session.remove_ended_before(cutoff_ms).await?;
            return session.commit().await;
        };
        let mut session = Session(Link::Sqlite(sqlite.begin_recovery().await?));
        let removing = async {
            for _ in 0..16 {
                session.script(EMPTY_LOG, "").await?;
                session.script("BEGIN IMMEDIATE", "").await?;
                let is_ours = too_new(session.format().await?.1).is_none();
                let has_more = is_ours && session.remove_ended_before(cutoff_ms).await?;
                session.script("COMMIT", "").await?;
                if !has_more {
                    break;
                }
            }
            Ok(())
        };
        let removed = removing.await;
        let Link::Sqlite(link) = &mut session.0 else { return removed };
        sqlite.end_recovery(link).await.and(removed)
    }
}
