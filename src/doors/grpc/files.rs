//! The file service, whose uploads are read as they come.

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming};

use super::{
    generated::file_service_server::FileService,
    services::{Binding, open},
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{
            DownloadFileRequest, DownloadFileResponse, UploadFileRequest, UploadFileResponse,
        },
    },
    doors::ingress::grpc_errors::status,
};

#[tonic::async_trait]
impl FileService for Binding {
    async fn upload_file(
        &self,
        request: Request<Streaming<UploadFileRequest>>,
    ) -> Result<Response<UploadFileResponse>, Status> {
        let (caller, mut messages) = open(request)?;
        let (files, limits) = (&self.0.files, &self.0.limits);
        let permit = files.admit_upload(&caller).map_err(status)?;
        let first = tokio::time::timeout(*limits.read_timeout, messages.message()).await;
        let first = first.map_err(|_| {
            status(Error::unavailable("the upload did not begin within the limit read_timeout"))
        })??;
        let UploadFileRequest { file, data, lease_token } = first.unwrap_or_default();
        let file =
            file.ok_or_else(|| status(Error::invalid("file", "is required in the first message")))?;
        let pieces = stream::iter([Ok(data)]).chain(messages.map(piece)).boxed();
        let file =
            files.upload(&caller, (file, &lease_token), permit, pieces).await.map_err(status)?;
        Ok(Response::new(UploadFileResponse { file: Some(file) }))
    }

    type DownloadFileStream = BoxStream<'static, Result<DownloadFileResponse, Status>>;

    async fn download_file(
        &self,
        request: Request<DownloadFileRequest>,
    ) -> Result<Response<Self::DownloadFileStream>, Status> {
        let (caller, request) = open(request)?;
        let download = self.0.files.download(&caller, request).await.map_err(status)?;
        Ok(Response::new(
            download.pieces.map_ok(|data| DownloadFileResponse { data }).map_err(status).boxed(),
        ))
    }
}

fn piece(message: Result<UploadFileRequest, Status>) -> Result<bytes::Bytes> {
    match message {
        Ok(UploadFileRequest { file: None, data, .. }) => Ok(data),
        Ok(_) => Err(Error::invalid("file", "belongs in the first message only")),
        Err(broken) => {
            Err(Error::invalid("data", format!("the upload was cut off: {}", broken.message())))
        }
    }
}
