//! Follows a handoff, or its parent, to the newest redrive.

use std::sync::Arc;

use super::Records;
use crate::{
    contract::{error::Result, proto::v1::*},
    domain::{auth::Caller, stored::Record},
};

impl Records {
    /// The last of a handoff's redrives, or else itself.
    pub async fn newest(&self, mut record: Arc<Record>) -> Result<Arc<Record>> {
        while let Some(next) = self.redrive_of(&record).await? {
            record = next;
        }
        Ok(record)
    }

    /// The last of a handoff's redrives if the caller may read it, or else the handoff itself.
    pub async fn newest_for(&self, caller: &Caller, record: Arc<Record>) -> Result<Arc<Record>> {
        if record.handoff().redriven_as.is_empty() {
            return Ok(record);
        }
        let newest = self.newest(record.clone()).await?;
        match self.require_reading(caller, &newest).await {
            Err(error) if error.reason() == ErrorReason::NotFound => Ok(record),
            read => read.map(|()| newest),
        }
    }

    /// What stands for a handoff's parent now: the nearest ancestor that is live or has been resumed
    /// by a live redrive, and else the root. Nothing beyond a review stands for it.
    pub async fn parent_of(&self, record: &Record) -> Result<Option<Arc<Record>>> {
        let mut standing = self.newest_parent(record).await?;
        while let Some(ended) =
            standing.as_ref().filter(|it| it.is_final() && !it.handoff().is_review)
            && let Some(above) = self.newest_parent(ended).await?
        {
            standing = Some(above);
        }
        Ok(standing)
    }

    /// The parent, or the last redrive that resumes it.
    pub async fn newest_parent(&self, record: &Record) -> Result<Option<Arc<Record>>> {
        let Some(id) = record.parent_id() else { return Ok(None) };
        let mut parent = self.record(id).await?;
        while let Some(next) =
            self.redrive_of(&parent).await?.filter(|next| next.work_id() == parent.work_id())
        {
            parent = next;
        }
        Ok(Some(parent))
    }

    /// Retention removes the newest first.
    pub async fn redrive_of(&self, record: &Record) -> Result<Option<Arc<Record>>> {
        match record.handoff().redriven_as.as_str() {
            "" => Ok(None),
            id => Ok(self
                .store
                .reader()
                .await?
                .records(vec![id.to_owned()])
                .await?
                .pop()
                .map(Arc::new)),
        }
    }
}
