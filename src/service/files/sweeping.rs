//! Removes the files that nothing refers to. It runs apart from the timers, which a slow store must not delay.

use std::{fs::TryLockError, io::ErrorKind, sync::Arc};

use futures_util::{StreamExt, stream};

use super::Files;
use crate::{
    contract::error::{Error, Result},
    storage::Blob,
};

const REMOVALS_AT_A_TIME: usize = 8;

impl Files {
    pub async fn run(self: Arc<Self>) {
        let sweeping = async {
            loop {
                self.files_due.notified().await;
                if let Err(error) = self.sweep().await {
                    tracing::warn!(%error, "cannot remove the files that nothing refers to");
                }
            }
        };
        self.draining.run_until_cancelled(sweeping).await;
    }

    /// Once it has succeeded, all that was due is gone.
    pub async fn sweep(&self) -> Result<()> {
        loop {
            let mut session = self.store.begin().await?;
            let now_ms = self.registry.now_ms_in(&mut session).await?;
            let (condemned, has_more) = session.condemn_files(now_ms).await?;
            session.commit().await?;
            if !condemned.is_empty() {
                self.require_no_backup()?;
                self.remove(&condemned).await?;
            }
            if !has_more {
                return Ok(());
            }
        }
    }

    /// A backup that begins after this look copies a database in which the files are gone already.
    fn require_no_backup(&self) -> Result<()> {
        let lock = match self.backup_lock.as_ref().map(std::fs::File::open) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Some(lock) => lock.map_err(Error::internal)?,
            None => return Ok(()),
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::unavailable("a backup is under way")),
            _ => lock.unlock().map_err(Error::internal),
        }
    }

    pub(super) async fn remove(&self, blobs: &[Blob]) -> Result<()> {
        let file_store = self.file_store().await?;
        let removals: Vec<_> = blobs.iter().map(|blob| file_store.remove(blob)).collect();
        let outcomes: Vec<_> = stream::iter(removals).buffered(REMOVALS_AT_A_TIME).collect().await;
        // One that cannot be removed holds up no other.
        let removed = blobs.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        let mut session = self.store.begin().await?;
        session.forget_files(&removed.map(|(blob, _)| blob.clone()).collect::<Vec<_>>()).await?;
        session.commit().await?;
        outcomes.into_iter().collect()
    }
}
