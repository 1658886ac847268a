//! The bytes of files, in a folder or a bucket.
//!
//! A file is a row of segments, each an object of its own. So every write is whole and small: it needs
//! little memory, its sync holds up no commit for long, and no multipart upload can be left open.

use std::{
    io::ErrorKind,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    ObjectStore, ObjectStoreExt, ObjectStoreScheme, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder, local::LocalFileSystem,
    path::Path as ObjectPath, prefix::PrefixStore,
};
use url::Url;

use super::Blob;
use crate::contract::{
    error::{Error, Result},
    proto::v1::ErrorReason,
};

/// It is part of the stored format.
pub const SEGMENT_BYTES: u64 = 4 << 20;
/// Files leave this much of a disk free, since the database may be on it too.
const SPARE_BYTES: u64 = 256 << 20;

const MARK: &str = "mark";

pub struct FileStore {
    objects: Arc<dyn ObjectStore>,
    folder: Option<PathBuf>,
}

impl FileStore {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::local(format!("cannot use {}", folder.display()), cause)
        };
        let make = || {
            std::os::unix::fs::DirBuilderExt::mode(
                std::fs::DirBuilder::new().recursive(true),
                0o700,
            )
            .create(folder)?;
            std::fs::File::open(folder.join(".."))?.sync_all()
        };
        make().map_err(|error| unusable(&error))?;
        let objects = LocalFileSystem::new_with_prefix(folder).map_err(|error| unusable(&error))?;
        Ok(Self { objects: Arc::new(objects.with_fsync(true)), folder: Some(folder.to_owned()) })
    }

    /// A folder's path, or a bucket's URL. Each provider's usual variables give its credentials.
    pub fn at(place: &str) -> Result<Self> {
        let refuse = |cause: &str| Error::invalid("--files", cause);
        let forms = "expected a folder's absolute path, or a URL like s3://bucket/prefix, gs://... or az://...";
        if place.starts_with('/') {
            return Self::in_folder(Path::new(place));
        }
        let url = Url::parse(place).map_err(|_| refuse(forms))?;
        if url.password().is_some() || url.query().is_some() {
            return Err(refuse(
                "takes no password or query: use the provider's variables, such as AWS_ENDPOINT",
            ));
        }
        // Callers repeat a call for themselves, and should hear soon of a store that is down.
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(10),
            ..Default::default()
        };
        let (scheme, prefix) = ObjectStoreScheme::parse(&url).map_err(|_| refuse(forms))?;
        let bucket: object_store::Result<Box<dyn ObjectStore>> = match scheme {
            ObjectStoreScheme::Local => {
                return Self::in_folder(&url.to_file_path().map_err(|()| refuse(forms))?);
            }
            ObjectStoreScheme::AmazonS3 => AmazonS3Builder::from_env()
                .with_url(url)
                .with_retry(retry)
                .build()
                .map(|it| Box::new(it) as _),
            ObjectStoreScheme::GoogleCloudStorage => GoogleCloudStorageBuilder::from_env()
                .with_url(url)
                .with_retry(retry)
                .build()
                .map(|it| Box::new(it) as _),
            ObjectStoreScheme::MicrosoftAzure => MicrosoftAzureBuilder::from_env()
                .with_url(url)
                .with_retry(retry)
                .build()
                .map(|it| Box::new(it) as _),
            _ => return Err(refuse(forms)),
        };
        let bucket = bucket.map_err(|error| refuse(&error.to_string()))?;
        Ok(Self { objects: Arc::new(PrefixStore::new(bucket, prefix)), folder: None })
    }

    /// The part of the store that belongs to the database with this id. It is marked before the first
    /// file is written. So if the database has files and there is no mark, they are somewhere else, and
    /// removing them here would only lose track of them.
    pub async fn part_of(&self, id: &str, has_files: bool) -> Result<Self> {
        let (objects, mark) = (PrefixStore::new(self.objects.clone(), id), ObjectPath::from(MARK));
        match objects.head(&mark).await {
            Err(object_store::Error::NotFound { .. }) if has_files => {
                let cause = format!(
                    "the file store has no {id}/{MARK}, so this database's files are not in it: \
                     check --files"
                );
                return Err(Error::new(ErrorReason::NoFileStore, cause));
            }
            Err(object_store::Error::NotFound { .. }) => {
                objects.put(&mark, Bytes::new().into()).await.map_err(outage)?;
            }
            found => _ = found.map_err(outage)?,
        }
        Ok(Self {
            objects: Arc::new(objects),
            folder: self.folder.as_ref().map(|folder| folder.join(id)),
        })
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let free = self.folder.as_ref().and_then(|folder| fs4::available_space(folder).ok());
        match free.is_some_and(|free| free < bytes.saturating_add(SPARE_BYTES)) {
            true => {
                Err(Error::overloaded("the disk has no room for this file", Duration::from_secs(5)))
            }
            false => Ok(()),
        }
    }

    /// Once it returns, the segment is durable.
    pub async fn put(&self, blob: &Blob, segment: u64, bytes: Bytes) -> Result<()> {
        self.objects.put(&path_of(blob, segment), bytes.into()).await.map(drop).map_err(fault)
    }

    /// `range` is of the file, and lies within one segment.
    pub async fn get(&self, blob: &Blob, range: Range<u64>) -> Result<Bytes> {
        let (segment, start) = (range.start / SEGMENT_BYTES, range.start % SEGMENT_BYTES);
        let length = range.end - range.start;
        let bytes = self
            .objects
            .get_range(&path_of(blob, segment), start..start + length)
            .await
            .map_err(fault)?;
        let is_whole = bytes.len() as u64 == length;
        is_whole.then_some(bytes).ok_or_else(|| {
            Error::internal(format!("the store has lost a part of the file at {}", blob.location))
        })
    }

    /// Whether its end is there, which is written last.
    pub async fn has(&self, blob: &Blob) -> bool {
        blob.size == 0 || self.get(blob, blob.size - 1..blob.size).await.is_ok()
    }

    pub async fn copy_to(&self, other: &Self, blob: &Blob) -> Result<()> {
        for (segment, start) in (0..).zip((0..blob.size).step_by(SEGMENT_BYTES as usize)) {
            other
                .put(
                    blob,
                    segment,
                    self.get(blob, start..blob.size.min(start + SEGMENT_BYTES)).await?,
                )
                .await?;
        }
        Ok(())
    }

    pub async fn remove(&self, blob: &Blob) -> Result<()> {
        let prefix = prefix_of(blob);
        // The library neither lists nor removes what a crash leaves of a write to a folder.
        if let Some(folder) = &self.folder {
            return match tokio::fs::remove_dir_all(folder.join(prefix.as_ref())).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(outage(error)),
                _ => Ok(()),
            };
        }
        let segments = self.objects.list(Some(&prefix)).map_ok(|object| object.location).boxed();
        self.objects.delete_stream(segments).map_ok(drop).try_collect().await.map_err(outage)
    }
}

/// A location ends in its random part, which spreads files over folders.
fn prefix_of(blob: &Blob) -> ObjectPath {
    let shard = blob.location.get(blob.location.len().saturating_sub(2)..).unwrap_or_default();
    ObjectPath::from_iter([shard, &blob.location])
}

fn path_of(blob: &Blob, segment: u64) -> ObjectPath {
    prefix_of(blob).join(format!("{segment:06}"))
}

fn fault(error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { path, .. } => {
            Error::internal(format!("the file store has lost {path}"))
        }
        error => outage(error),
    }
}

/// The cause names the store's address, which is no caller's business.
fn outage(cause: impl std::fmt::Display) -> Error {
    tracing::warn!(%cause, "the file store failed");
    Error::unavailable("the file store cannot be reached; the server's log has the cause")
        .with_retry_after(Duration::from_secs(1))
}
