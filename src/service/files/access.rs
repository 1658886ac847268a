//! Who may read a file: whoever uploaded it, and whoever may read a handoff that refers to it. To
//! anyone else it does not exist.

use std::collections::BTreeMap;

use super::Files;
use crate::{
    contract::{
        error::{Error, Result},
        files::References,
        proto::v1::{DownloadFileRequest, ErrorReason, View},
    },
    domain::{
        auth::{Caller, LeaseId},
        lifecycle::Digests,
        routing::qualified,
        stored::Record,
    },
    service::requests::{handoff_id, lasting_name},
    storage::{Blob, Filter, Tag},
};

/// A lease's token reads only what was uploaded with it, and none of its agent's other uploads.
pub(super) fn uploader(caller: &Caller) -> String {
    caller.lease().map_or_else(
        || format!("@{}", lasting_name(&caller.name, caller.generation)),
        LeaseId::name,
    )
}

fn unknown(sha256: &str) -> String {
    format!("there is no file {sha256} that the caller may read")
}

impl Files {
    /// Checks that the caller may read each file that it refers to, under `lease` if it has one.
    pub async fn vouch(
        &self,
        caller: &Caller,
        lease: Option<&LeaseId>,
        references: References,
    ) -> Result<Digests> {
        let mut sizes = BTreeMap::new();
        let references = references.finish()?;
        if let Some((path, _)) = references.get(self.limits.max_files) {
            return Err(Error::limit(path, "max_files", self.limits.max_files));
        }
        for (path, file) in references {
            if sizes.get(&file.sha256) == Some(&file.size) {
                continue;
            }
            let blob = Box::pin(self.passable(caller, lease, &file.sha256)).await?;
            let blob = blob.ok_or_else(|| {
                Error::invalid(path, format!("{}: upload it first", unknown(&file.sha256)))
            })?;
            if blob.size != file.size {
                return Err(Error::invalid(
                    path,
                    format!("the file {} has {} bytes, not {}", file.sha256, blob.size, file.size),
                ));
            }
            sizes.insert(file.sha256, file.size);
        }
        Ok(sizes.into_keys().collect())
    }

    async fn passable(
        &self,
        caller: &Caller,
        lease: Option<&LeaseId>,
        sha256: &str,
    ) -> Result<Option<Blob>> {
        let Some(lease) = lease else { return self.find(caller, None, sha256).await };
        // The lease may have ended, since this can be a repeat. The engine refuses anything else.
        let (held, name) =
            (self.records.record(&lease.handoff_id).await?, qualified(&caller.namespace, sha256));
        let mut reader = self.store.reader().await?;
        if reader.work_refers_to(held.work_id(), &name).await?
            || reader.is_granted(&name, vec![lease.name()], self.clock.now_ms()).await?
        {
            return Ok(reader.file(&name).await?);
        }
        drop(reader);
        caller.require_lease(lease, &held)?;
        self.find(caller, Some(&held), sha256).await
    }

    pub(super) async fn readable(
        &self,
        caller: &Caller,
        request: &DownloadFileRequest,
    ) -> Result<Blob> {
        let (sha256, name) = (&request.sha256, qualified(&caller.namespace, &request.sha256));
        let mut blob = None;
        if let Some(watching) = &caller.watching {
            let top = self.records.visible(caller, &watching.handoff_id).await?;
            let result =
                self.views.status(&top, View::Unspecified).await?.result.filter(|_| top.is_final());
            if result
                .iter()
                .fold(References::default(), |all, it| all.result(it))
                .digests()
                .contains(sha256)
            {
                blob = self.store.reader().await?.file(&name).await?;
            }
        } else {
            let named = Some(request.handoff_id.as_str()).filter(|id| !id.is_empty());
            let mut held = None;
            for id in named.into_iter().chain(caller.lease().map(|lease| lease.handoff_id.as_str()))
            {
                let record = self.records.visible(caller, &handoff_id("handoff_id", id)?).await?;
                let (is_held, mut reader) = (caller.holds(&record), self.store.reader().await?);
                // A holder is also given the results that were saved before a redrive.
                if reader.refers_to(record.id(), &name).await?
                    || (is_held && reader.work_refers_to(record.work_id(), &name).await?)
                {
                    blob = reader.file(&name).await?;
                }
                held = held.or(is_held.then_some(record));
            }
            if blob.is_none() {
                blob = self.find(caller, held.as_deref(), sha256).await?;
            }
        }
        blob.ok_or_else(|| Error::new(ErrorReason::NotFound, unknown(sha256)))
    }

    /// Looks at the caller's uploads, and at the newest of the handoffs that refer to the file: among
    /// the children of `held`, among the caller's own, and among all.
    async fn find(
        &self,
        caller: &Caller,
        held: Option<&Record>,
        sha256: &str,
    ) -> Result<Option<Blob>> {
        let (name, mut reader) = (qualified(&caller.namespace, sha256), self.store.reader().await?);
        let blob = reader.file(&name).await?;
        if reader.is_granted(&name, vec![uploader(caller)], self.clock.now_ms()).await? {
            return Ok(blob);
        }
        drop(reader);
        let parents = held.into_iter().map(|held| Some(Tag::Parent(held.id())));
        for among in parents.chain([Some(Tag::Viewer(&caller.name)), None]) {
            let mut filter =
                Filter::tagged(&caller.namespace, among.into_iter().chain([Tag::File(sha256)]));
            for record in self.records.next_page(&mut filter).await?.unwrap_or_default() {
                match self.records.require_reading(caller, &record).await {
                    Err(error)
                        if matches!(
                            error.reason(),
                            ErrorReason::NotFound | ErrorReason::LeaseLost
                        ) => {}
                    read => return read.map(|()| blob),
                }
            }
        }
        Ok(None)
    }
}
