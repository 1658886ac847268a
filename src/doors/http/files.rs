//! The routes for files, whose bodies are their bytes.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt};

use super::call::Call;
use crate::{
    contract::{
        error::{Error, Result},
        files,
        proto::v1::{DownloadFileRequest, File},
    },
    doors::ingress::{Door, downloads, http_errors, json_views::reply, peer_of},
};

pub async fn upload(State(door): State<Door>, request: Request) -> Response {
    take(door, request).await.unwrap_or_else(|error| {
        let mut response = http_errors::response(error.renaming_fields(as_written), "", None);
        // The rest of the body is not read, so the connection cannot be used again.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response
    })
}

async fn take(door: Door, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let caller = door.caller(&head).await?;
    door.owner(peer_of(&head)?, Some(&caller))?;
    let call = Call::new(door.services, caller, head, String::new());
    let [name, sha256, size] = call.parameters(["name", "sha256", "size"])?;
    let size = size.unwrap_or(call.header("Content-Length")?).parse();
    let size = size.map_err(|_| {
        Error::invalid("Content-Length", "is required, or else the parameter `size`")
    })?;
    let media_type = match call.header("Content-Type")? {
        form if form.starts_with("multipart/form-data") => {
            return Err(Error::invalid(
                "Content-Type",
                "the body must be the file's own bytes, and not a form",
            ));
        }
        // This is what curl says when it is told nothing.
        unstated if unstated == "application/x-www-form-urlencoded" => String::new(),
        stated => stated,
    };
    if !["", "identity"].contains(&call.header("Content-Encoding")?.as_str()) {
        return Err(Error::invalid("Content-Encoding", "a compressed body is not taken"));
    }
    let file = File {
        name: name.unwrap_or_default(),
        media_type,
        size,
        sha256: sha256.unwrap_or_default(),
    };
    let pieces = body
        .into_data_stream()
        .map_err(|error| Error::invalid("", format!("the upload was cut off: {error}")));
    let (service, lease_token) = (&call.services.files, call.header("Baton-Lease")?);
    let file = service
        .upload(
            &call.caller,
            (file, &lease_token),
            service.admit_upload(&call.caller)?,
            pieces.boxed(),
        )
        .await?;
    Ok(reply(StatusCode::CREATED, &files::write(&file)))
}

fn as_written(field: &str) -> Option<String> {
    Some(field.strip_prefix("file.").or((field == "lease_token").then_some("Baton-Lease"))?.into())
}

pub async fn download(call: Call) -> Result<Response> {
    let [handoff_id, name, _] = call.parameters(["handoff", "name", "token"])?;
    // This is how a download is resumed. A server may answer any other range with the whole.
    let range = call.header("Range")?;
    let offset = range
        .strip_prefix("bytes=")
        .and_then(|range| range.strip_suffix('-')?.parse().ok())
        .unwrap_or(0);
    let sha256 = call.path.rsplit('/').next().unwrap_or_default().to_owned();
    let request =
        DownloadFileRequest { sha256, handoff_id: handoff_id.unwrap_or_default(), offset };
    downloads::respond(&call.services, &call.caller, request, name.as_deref()).await
}
