//! A file as the body of a response.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::DownloadFileRequest,
    },
    domain::auth::Caller,
    service::{Download, Services},
};

pub async fn respond(
    services: &Services,
    caller: &Arc<Caller>,
    request: DownloadFileRequest,
    name: Option<&str>,
) -> Result<Response> {
    let (sha256, offset) = (request.sha256.clone(), request.offset);
    let download = |request| services.files.download(caller, request);
    let Download { size, pieces } = match download(request.clone()).await {
        // The answer to a range past the end gives the size.
        Err(error) if error.fields().any(|(field, _)| field == "offset") => {
            download(DownloadFileRequest { offset: 0, ..request }).await?
        }
        found => found?,
    };
    if offset >= size && offset > 0 {
        return Ok((
            StatusCode::RANGE_NOT_SATISFIABLE,
            [(header::CONTENT_RANGE, format!("bytes */{size}"))],
        )
            .into_response());
    }
    let name = utf8_percent_encode(name.unwrap_or(&sha256), NON_ALPHANUMERIC);
    // Whatever the file says that it is, no browser may show it as a page of this site.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".into()),
        (header::CACHE_CONTROL, "no-store".into()),
        (header::ETAG, format!("\"{sha256}\"")),
        (header::CONTENT_LENGTH, (size - offset).to_string()),
    ];
    let body = Body::from_stream(pieces.map_err(Error::for_caller));
    Ok(match offset {
        0 => (headers, body).into_response(),
        _ => (
            StatusCode::PARTIAL_CONTENT,
            [(header::CONTENT_RANGE, format!("bytes {offset}-{}/{size}", size - 1))],
            headers,
            body,
        )
            .into_response(),
    })
}
