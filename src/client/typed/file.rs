//! A file as a value. serde gives no context, so a thread-local notes the files that pass through it.

use std::{
    borrow::Cow,
    cell::RefCell,
    fmt,
    io::{self, Cursor},
    path::Path,
    sync::Arc,
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::bytes::Bytes;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use tokio::task::spawn_blocking;

use crate::{
    client::{
        Client,
        files::{Open, measure, next_piece},
    },
    contract::{
        error::{Error, Result},
        proto::v1,
    },
};

thread_local! {
    static WRITTEN: RefCell<Option<Vec<File>>> = const { RefCell::new(None) };
    static ORIGIN: RefCell<Option<Origin>> = const { RefCell::new(None) };
}

/// A file in a payload, a result, a checkpoint or a saved result. It is uploaded when it is sent, and
/// downloaded when it is read.
#[derive(Clone)]
pub struct File {
    pub(crate) stored: v1::File,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Local(Open),
    Received(Origin),
}

/// The client that may read a received file, and the handoff that refers to it.
#[derive(Clone)]
pub struct Origin(pub Client, pub String);

#[derive(Serialize, Deserialize, JsonSchema)]
struct Reference {
    baton_file: String,
    size: u64,
    #[serde(default)]
    name: String,
    #[serde(default)]
    media_type: String,
}

impl File {
    /// The media type follows from the name.
    pub fn from_bytes(name: &str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let (size, sha256) = measure(&*bytes).unwrap_or_default();
        Self::local(name, size, sha256, Arc::new(move || Ok(Box::new(Cursor::new(bytes.clone())))))
    }

    /// Reads it now for its digest, and again when it is sent.
    pub async fn from_path(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref().to_owned();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let open: Open = Arc::new(move || Ok(Box::new(std::fs::File::open(&path)?)));
        let opening = open.clone();
        let (size, sha256) = spawn_blocking(move || measure(opening()?)).await??;
        Ok(Self::local(&name, size, sha256, open))
    }

    fn local(name: &str, size: u64, sha256: String, open: Open) -> Self {
        let stored = v1::File {
            name: name.to_owned(),
            media_type: v1::File::media_type_of(name),
            size,
            sha256,
        };
        Self { stored, source: Source::Local(open) }
    }

    pub(crate) fn received(stored: v1::File, origin: &Origin) -> Self {
        Self { stored, source: Source::Received(origin.clone()) }
    }

    /// Its sender chose this, so never use it as a path.
    pub fn name(&self) -> &str {
        &self.stored.name
    }

    /// Its name, media type, size and digest.
    pub fn details(&self) -> &v1::File {
        &self.stored
    }

    /// All its bytes, in memory.
    pub async fn read(&self) -> Result<Vec<u8>> {
        self.pieces().map_ok(Vec::from).try_concat().await
    }

    /// Its bytes as a stream, which ends with an error unless they have its digest.
    pub fn pieces(&self) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<> {
        let cannot_read = |cause: io::Error| Error::local("cannot read a file", cause);
        match &self.source {
            Source::Received(Origin(client, handoff_id)) => {
                client.download_file(&self.stored, handoff_id).boxed()
            }
            Source::Local(open) => stream::try_unfold(open(), |source| async {
                let mut source = source?;
                spawn_blocking(move || {
                    Ok(next_piece(&mut source)?.map(|piece| (piece.into(), Ok(source))))
                })
                .await?
            })
            .map_err(cannot_read)
            .boxed(),
        }
    }

    pub(crate) async fn upload_all(client: &Client, files: &[Self]) -> Result<()> {
        for file in files {
            if let Source::Local(open) = &file.source {
                client.store(&file.stored, open.clone()).await?;
            }
        }
        Ok(())
    }

    /// Also gives the files that were written meanwhile.
    pub(crate) fn collecting<T>(write: impl FnOnce() -> T) -> (T, Vec<Self>) {
        let outer = WRITTEN.replace(Some(Vec::new()));
        (write(), WRITTEN.replace(outer).unwrap_or_default())
    }

    pub(crate) fn receiving<T>(origin: &Origin, read: impl FnOnce() -> T) -> T {
        let outer = ORIGIN.replace(Some(origin.clone()));
        (read(), ORIGIN.set(outer)).0
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stored.fmt(f)
    }
}

impl Serialize for File {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        WRITTEN.with_borrow_mut(|written| {
            written.iter_mut().for_each(|files| files.push(self.clone()))
        });
        let v1::File { name, media_type, size, sha256 } = self.stored.clone();
        Reference { baton_file: sha256, size, name, media_type }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Reference { baton_file, size, name, media_type } =
            Reference::deserialize(deserializer)?;
        let origin = ORIGIN
            .with_borrow(Clone::clone)
            .ok_or_else(|| D::Error::custom("a file can only come from Baton"))?;
        Ok(Self::received(v1::File { name, media_type, size, sha256: baton_file }, &origin))
    }
}

impl JsonSchema for File {
    fn schema_name() -> Cow<'static, str> {
        "BatonFile".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Reference::json_schema(generator)
    }
}
