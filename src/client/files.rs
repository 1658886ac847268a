//! Uploads and downloads, which are repeated and resumed like other calls.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use aws_lc_rs::digest::{Context, SHA256};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::bytes::Bytes;
use tokio::{sync::mpsc, task::spawn_blocking};
use tonic::codegen::http::uri::PathAndQuery;
use tonic_prost::ProstCodec;

use super::{Client, following::Resumable, retry::Retries};
use crate::contract::{
    error::{Error, Result},
    proto::v1::{
        DownloadFileRequest, DownloadFileResponse, ErrorReason, File, UploadFileRequest,
        UploadFileResponse,
    },
};

const PIECE_BYTES: u64 = 256 << 10;

/// Opens the bytes of an upload from their start, once for each try.
pub(crate) type Open = Arc<dyn Fn() -> io::Result<Box<dyn Read + Send>> + Send + Sync>;

impl Resumable for DownloadFileRequest {
    const PATH: &str = "/baton.v1.FileService/DownloadFile";
    type Response = DownloadFileResponse;

    fn advance(&mut self, response: &Self::Response) -> bool {
        self.offset += response.data.len() as u64;
        true
    }
}

impl Client {
    /// Stores a file, and gives what a handoff refers to it by. One that the caller may already read
    /// is not sent again.
    pub async fn upload_file(&self, path: impl AsRef<Path>) -> Result<File> {
        let path = path.as_ref().to_owned();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.upload(&name, Arc::new(move || Ok(Box::new(std::fs::File::open(&path)?)))).await
    }

    pub(crate) async fn upload(&self, name: &str, open: Open) -> Result<File> {
        let cannot_read = |error| Error::local(format!("cannot read {name}"), error);
        let opening = open.clone();
        let (size, sha256) = spawn_blocking(move || measure(opening()?))
            .await
            .map_err(Error::internal)?
            .map_err(cannot_read)?;
        let file =
            File { name: name.to_owned(), media_type: File::media_type_of(name), size, sha256 };
        self.store(&file, open).await.map(|()| file)
    }

    /// The server refuses bytes that have another digest.
    pub(super) async fn store(&self, file: &File, open: Open) -> Result<()> {
        let cannot_read = |error| Error::local(format!("cannot read {}", file.name), error);
        if self.can_read(file).await? {
            return Ok(());
        }
        let mut retries = Retries::new(self);
        loop {
            let (pieces, mut inbox) = mpsc::channel(2);
            let source = open().map_err(cannot_read)?;
            let reading = spawn_blocking(move || feed(source, &pieces));
            let first = UploadFileRequest { file: Some(file.clone()), ..Default::default() };
            let messages = stream::iter([first])
                .chain(stream::poll_fn(move |context| inbox.poll_recv(context)));
            let uploading = async {
                let path = PathAndQuery::from_static("/baton.v1.FileService/UploadFile");
                self.grpc()
                    .await?
                    .client_streaming(
                        self.request(messages),
                        path,
                        ProstCodec::<_, UploadFileResponse>::default(),
                    )
                    .await
            };
            let Err(status) = uploading.await else { return Ok(()) };
            // The server sees only that the bytes stopped.
            if reading.is_finished() {
                reading.await.map_err(Error::internal)?.map_err(cannot_read)?;
            }
            retries.pause_after(&status).await?;
        }
    }

    /// Asks for its last byte. Whatever else is wrong, the upload will mend or report.
    async fn can_read(&self, file: &File) -> Result<bool> {
        let request = DownloadFileRequest {
            sha256: file.sha256.clone(),
            offset: file.size.saturating_sub(1),
            ..Default::default()
        };
        match self.resuming(request).map_ok(drop).try_collect::<()>().await {
            Err(error) if error.reason() == ErrorReason::Unavailable => Err(error),
            read => Ok(read.is_ok()),
        }
    }

    /// A file's bytes. A download that breaks is resumed, and the stream ends with an error unless
    /// they have the file's digest. `handoff_id` names a handoff that refers to it, and may be empty.
    pub fn download_file(
        &self,
        file: &File,
        handoff_id: &str,
    ) -> impl Stream<Item = Result<Bytes>> + Send + use<> {
        let request = DownloadFileRequest {
            sha256: file.sha256.clone(),
            handoff_id: handoff_id.to_owned(),
            offset: 0,
        };
        let state = (self.resuming(request).boxed(), Context::new(&SHA256), file.sha256.clone());
        stream::try_unfold(state, |(mut responses, mut digest, sha256)| async move {
            match responses.try_next().await? {
                Some(DownloadFileResponse { data }) => {
                    digest.update(&data);
                    Ok(Some((data, (responses, digest, sha256))))
                }
                None if hex::encode(digest.finish()) == sha256 => Ok(None),
                None => Err(Error::internal(format!(
                    "the bytes that came for the file {sha256} have another digest"
                ))),
            }
        })
    }
}

pub(super) fn next_piece(source: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
    source.take(PIECE_BYTES).read_to_end(&mut piece)?;
    Ok(Some(piece).filter(|piece| !piece.is_empty()))
}

/// The size and the digest.
pub(crate) fn measure(mut source: impl Read) -> io::Result<(u64, String)> {
    let (mut size, mut digest) = (0, Context::new(&SHA256));
    while let Some(piece) = next_piece(&mut source)? {
        size += piece.len() as u64;
        digest.update(&piece);
    }
    Ok((size, hex::encode(digest.finish())))
}

fn feed(mut source: impl Read, pieces: &mpsc::Sender<UploadFileRequest>) -> io::Result<()> {
    while let Some(piece) = next_piece(&mut source)? {
        if pieces
            .blocking_send(UploadFileRequest { data: piece.into(), ..Default::default() })
            .is_err()
        {
            break;
        }
    }
    Ok(())
}
