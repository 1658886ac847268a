//! Stores files, and says who may read them.

mod access;
mod inline;
mod sweeping;
mod uploading;

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::{Notify, OnceCell};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::uploading::MAX_PIECE_BYTES;
use super::{
    admission::Admission, clock::Clock, entropy::Entropy, identity::Identity, pool::Owner,
    records::Records, registry::LiveRegistry, requests::stopping, views::Views,
};
use crate::{
    contract::{
        error::{Error, Result},
        files::check_digest,
        limits::Limits,
        proto::v1::{DownloadFileRequest, ErrorReason},
    },
    domain::auth::Caller,
    storage::{Blob, FileStore, Store},
};

/// So much is asked of the store at a time. It divides a segment.
const READ_BYTES: u64 = 1 << 20;
const READS_AHEAD: usize = 2;
const SENT_BYTES: usize = 256 << 10;

pub struct Files {
    pub(super) admission: Arc<Admission>,
    /// A backup locks this file, and no bytes are removed meanwhile.
    pub(super) backup_lock: Option<PathBuf>,
    pub(super) clock: Clock,
    pub(super) draining: CancellationToken,
    pub(super) entropy: Arc<dyn Entropy>,
    pub(super) file_store: Option<Arc<FileStore>>,
    pub(super) files_due: Arc<Notify>,
    pub(super) identity: Arc<Identity>,
    pub(super) limits: Arc<Limits>,
    pub(super) own_part: Arc<OnceCell<FileStore>>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
    pub(super) tasks: TaskTracker,
    pub(super) views: Arc<Views>,
}

pub struct Download {
    /// Of the whole file.
    pub size: u64,
    pub pieces: BoxStream<'static, Result<Bytes>>,
}

impl Files {
    /// The store is first called when it is needed, so that a server starts while that is down.
    async fn file_store(&self) -> Result<&FileStore> {
        let cause = "this server is a replica on PostgreSQL, and has no store for files that all replicas share: start each with --files";
        let whole =
            self.file_store.as_ref().ok_or_else(|| Error::new(ErrorReason::NoFileStore, cause))?;
        let finding = async || {
            let (id, has_files) = self.store.reader().await?.file_store().await?;
            whole.part_of(&id, has_files).await
        };
        self.own_part.get_or_try_init(finding).await
    }

    pub async fn download(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: DownloadFileRequest,
    ) -> Result<Download> {
        check_digest(&request.sha256, "sha256")?;
        let blob = self.readable(caller, &request).await?;
        let (size, offset) = (blob.size, request.offset);
        if offset > size {
            return Err(Error::invalid(
                "offset",
                format!("is past the end of the file, which has {size} bytes"),
            ));
        }
        let buffered = (size - offset).min((READS_AHEAD as u64 + 1) * READ_BYTES);
        let permits = (
            self.admission.begin_wait(caller)?,
            self.admission.file_bytes.take(Owner::of(caller), buffered as usize)?,
        );
        let reading = Arc::new((self.clone(), caller.clone(), blob, permits));
        let ranges = (offset / READ_BYTES..size.div_ceil(READ_BYTES))
            .map(move |index| offset.max(index * READ_BYTES)..size.min((index + 1) * READ_BYTES));
        let reads = stream::iter(ranges.filter(|range| !range.is_empty())).map(move |range| {
            let reading = reading.clone();
            async move { reading.0.read(&reading.1, &reading.2, range).await }
        });
        let mut reads = reads.buffered(READS_AHEAD).boxed();
        // A store that is down then gives an error, and not a reply that breaks off.
        let first = reads.try_next().await?;
        let split = |bytes: Bytes| {
            let starts = (0..bytes.len()).step_by(SENT_BYTES);
            stream::iter(
                starts
                    .map(move |start| Ok(bytes.slice(start..bytes.len().min(start + SENT_BYTES)))),
            )
        };
        Ok(Download {
            size,
            pieces: stream::iter(first.map(Ok)).chain(reads).map_ok(split).try_flatten().boxed(),
        })
    }

    async fn read(
        &self,
        caller: &Caller,
        blob: &Blob,
        range: std::ops::Range<u64>,
    ) -> Result<Bytes> {
        self.registry.check_standing(caller)?;
        self.draining
            .run_until_cancelled(self.file_store().await?.get(blob, range))
            .await
            .ok_or_else(stopping)?
    }
}
