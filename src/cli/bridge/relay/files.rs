//! Files travel to and from the remote agent as bytes within its messages: it has no credential for Baton.

use std::{io::Cursor, sync::Arc};

use bytes::Bytes;

use super::Relay;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{ErrorReason, File, Part, part::Content, submit_result_request::Submission},
    },
    service::outbound::replies,
};

impl Relay<'_> {
    /// Each file's bytes. A message may have as many as a reply.
    pub(super) async fn contents_of(&self, files: Vec<File>) -> Result<Vec<Part>> {
        if files.iter().map(|file| file.size).sum::<u64>() > replies::MAX_BYTES as u64 {
            return Err(Error::invalid(
                "",
                "the files are over 16 MiB, which is too much for an A2A message",
            ));
        }
        let mut parts = Vec::new();
        for file in files {
            let content = Some(Content::Data(self.holding.read(&file).await?));
            parts.push(Part { content, media_type: file.media_type, file_name: file.name });
        }
        Ok(parts)
    }

    /// Makes a file of each part that is bytes. Without a store, they stay in the result.
    pub(super) async fn with_files_stored(&self, mut submission: Submission) -> Result<Submission> {
        let Submission::Result(result) = &mut submission else { return Ok(submission) };
        for part in
            result.artifacts.iter_mut().flat_map(|artifact| &mut artifact.parts).collect::<Vec<_>>()
        {
            let Some(Content::Data(bytes)) = &part.content else { continue };
            let bytes = Bytes::copy_from_slice(bytes);
            let open = Arc::new(move || Ok(Box::new(Cursor::new(bytes.clone())) as _));
            match self.holding.lease.holder.upload(&part.file_name, open).await {
                Err(error) if error.reason() == ErrorReason::NoFileStore => break,
                Ok(file) if !part.media_type.is_empty() => {
                    *part = File { media_type: part.media_type.clone(), ..file }.into()
                }
                uploaded => *part = uploaded?.into(),
            }
        }
        Ok(submission)
    }
}
