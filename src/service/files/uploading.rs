//! Takes a file in. Its row is written first, its bytes next, and its name last.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures_util::{TryStreamExt, future::OptionFuture, stream::BoxStream};
use tokio::time::{Instant, timeout_at};

use super::{Files, access::uploader};
use crate::{
    contract::{
        error::{Error, Result},
        files::{check_digest, check_labels},
        limits::{Limits, millis},
        proto::v1::{ErrorReason, File, Right},
    },
    domain::{auth::Caller, routing::qualified},
    service::{
        pool::{Owner, Permit},
        requests::stopping,
    },
    storage::{Blob, SEGMENT_BYTES},
};

/// The most that a door may read of an upload at a time.
pub const MAX_PIECE_BYTES: usize = 1 << 20;
/// Each `read_timeout` must bring this much, so that no upload holds its memory for ever.
const LEAST_BYTES: usize = 64 << 10;
/// An upload that has written no segment for this long was cut off by a crash.
const SILENCE_MS: i64 = 3_600_000;

pub type Pieces = BoxStream<'static, Result<Bytes>>;

/// The bytes of an upload, as they arrive.
struct Source {
    pieces: Pieces,
    rest: Bytes,
    digest: Context,
    size: u64,
    received: u64,
}

impl Files {
    /// Room for an upload's first piece. A door takes it before it reads any.
    pub fn admit_upload(&self, caller: &Caller) -> Result<Permit> {
        self.admission.file_bytes.take(Owner::of(caller), MAX_PIECE_BYTES)
    }

    pub async fn upload(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        (mut file, lease_token): (File, &str),
        mut permit: Permit,
        pieces: Pieces,
    ) -> Result<File> {
        if caller.lease().is_none() && lease_token.is_empty() {
            caller.require(Right::Start).map_err(|error| error.within("without a lease"))?;
        } else {
            self.records.held(caller, &self.identity.lease_in(caller, lease_token, "")?).await?;
        }
        check_labels(&file, "file")?;
        file.sha256.make_ascii_lowercase();
        if !file.sha256.is_empty() {
            check_digest(&file.sha256, "file.sha256")?;
        }
        if file.size > self.limits.max_file_bytes {
            return Err(Error::limit("file.size", "max_file_bytes", self.limits.max_file_bytes));
        }
        if file.media_type.is_empty() {
            file.media_type = File::media_type_of(&file.name);
        }
        self.file_store().await?.check_room(file.size)?;
        // One segment fills while another is written.
        permit.resize(MAX_PIECE_BYTES + file.size.min(2 * SEGMENT_BYTES) as usize)?;
        let (files, caller) = (self.clone(), caller.clone());
        // A task of its own, so that it cleans up after a client that hangs up.
        let uploading = self.tasks.spawn(async move {
            let blob = files.begin(&caller, file.size).await?;
            let source = Source {
                pieces,
                rest: Bytes::new(),
                digest: Context::new(&SHA256),
                size: file.size,
                received: 0,
            };
            let stored = files.store_as(&caller, &blob, source, &file.sha256).await;
            drop(permit);
            if stored.is_err() {
                files.give_up(&blob).await;
            }
            stored.map(|sha256| File { sha256, ..file })
        });
        uploading.await.map_err(Error::internal)?
    }

    async fn begin(&self, caller: &Caller, size: u64) -> Result<Blob> {
        let (limit, quota) = match self.registry.namespace(caller)?.settings.file_quota_bytes {
            0 => ("max_namespace_file_bytes", self.limits.max_namespace_file_bytes),
            own => ("file_quota_bytes", own),
        };
        let (blob, mut session) =
            (Blob { location: self.entropy.new_id(), size }, self.store.begin().await?);
        let due_at_ms = self.registry.now_ms_in(&mut session).await? + SILENCE_MS;
        let has_room = session.begin_upload(&caller.namespace, &blob, quota, due_at_ms).await?;
        session.commit().await?;
        has_room.then_some(blob).ok_or_else(|| {
            Error::limit("", limit, quota).within("with this file, the namespace's files would be")
        })
    }

    /// Gives the digest.
    async fn store_as(
        &self,
        caller: &Caller,
        blob: &Blob,
        mut source: Source,
        expected: &str,
    ) -> Result<String> {
        let (file_store, mut writing, mut postponed_at) =
            (self.file_store().await?, None, Instant::now());
        for segment in 0.. {
            // Both are seen to their end, so that no write lands after the clean-up.
            let reading = self.draining.run_until_cancelled(source.segment(&self.limits));
            let (read, written) = tokio::join!(reading, OptionFuture::from(writing.take()));
            written.transpose()?;
            let Some(bytes) = read.ok_or_else(stopping)?? else { break };
            self.registry.check_standing(caller)?;
            if postponed_at.elapsed().as_secs() >= 60 {
                postponed_at = Instant::now();
                self.postpone(blob, SILENCE_MS).await?;
            }
            writing = Some(file_store.put(blob, segment, bytes));
        }
        let sha256 = hex::encode(source.digest.finish());
        if !["", &sha256].contains(&expected) {
            return Err(Error::invalid(
                "file.sha256",
                format!("is not that of the bytes that came, which is {sha256}"),
            ));
        }
        self.finish(caller, blob, &qualified(&caller.namespace, &sha256)).await.map(|()| sha256)
    }

    async fn finish(&self, caller: &Caller, blob: &Blob, name: &str) -> Result<()> {
        let mut intact = self.store.reader().await?.file(name).await?;
        if let Some(earlier) = &intact
            && !self.file_store().await?.has(earlier).await
        {
            intact = None;
        }
        let mut session = self.store.begin().await?;
        let expires_at_ms =
            self.registry.now_ms_in(&mut session).await? + millis(self.limits.upload_retention);
        let is_stored = session
            .finish_upload((blob, intact.as_ref()), name, &uploader(caller), expires_at_ms)
            .await?;
        session.commit().await?;
        if intact.is_some() {
            self.files_due.notify_one();
        }
        is_stored.then_some(()).ok_or_else(given_up)
    }

    async fn postpone(&self, blob: &Blob, period_ms: i64) -> Result<()> {
        let mut session = self.store.begin().await?;
        let due_at_ms = self.registry.now_ms_in(&mut session).await? + period_ms;
        let is_under_way = session.postpone_upload(blob, due_at_ms).await?;
        session.commit().await?;
        is_under_way.then_some(()).ok_or_else(given_up)
    }

    /// Whatever fails here, a later sweep does.
    async fn give_up(&self, blob: &Blob) {
        let removing = async {
            let mut session = self.store.begin().await?;
            // A commit that seemed to fail may have stored the file, which then stays.
            let is_unfinished = session.postpone_upload(blob, 0).await?;
            session.commit().await?;
            if is_unfinished { self.remove(std::slice::from_ref(blob)).await } else { Ok(()) }
        };
        if let Err(error) = removing.await {
            tracing::debug!(%error, "an upload is left for the sweep");
        }
    }
}

fn given_up() -> Error {
    Error::unavailable("the upload stood still for so long that it was given up")
}

impl Source {
    /// `None` once all has come, and nothing more.
    async fn segment(&mut self, limits: &Limits) -> Result<Option<Bytes>> {
        let wanted = (self.size - self.received).min(SEGMENT_BYTES) as usize;
        let (mut segment, mut due) = (Vec::with_capacity(wanted), (Instant::now(), 0));
        while segment.len() < wanted || wanted == 0 {
            if self.rest.is_empty() {
                if segment.len() >= due.1 {
                    due = (Instant::now() + *limits.read_timeout, segment.len() + LEAST_BYTES);
                }
                match timeout_at(due.0, self.pieces.try_next())
                    .await
                    .map_err(|_| too_slow(limits))??
                {
                    Some(piece) => self.rest = piece,
                    None if wanted == 0 => return Ok(None),
                    None => {
                        return Err(self.wrong_size(format!(
                            "the upload was cut off after {}",
                            self.received
                        )));
                    }
                }
            }
            if wanted == 0 && !self.rest.is_empty() {
                return Err(self.wrong_size("more came".into()));
            }
            let piece = self.rest.split_to(self.rest.len().min(wanted - segment.len()));
            self.digest.update(&piece);
            segment.extend_from_slice(&piece);
            self.received += piece.len() as u64;
        }
        Ok(Some(segment.into()))
    }

    fn wrong_size(&self, cause: String) -> Error {
        Error::at(
            ErrorReason::InvalidRequest,
            "file.size",
            format!("is {} bytes, but {cause}", self.size),
        )
    }
}

fn too_slow(limits: &Limits) -> Error {
    Error::unavailable(format!(
        "the upload brought under 64 KiB within the limit read_timeout of {}",
        limits.read_timeout
    ))
    .with("limit", "read_timeout")
    .with("maximum", limits.read_timeout)
}
