//! For a door whose clients carry files within their messages.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Files;
use crate::{
    contract::{
        error::Result,
        proto::v1::{DownloadFileRequest, File, Handoff, Part, part::Content},
    },
    domain::auth::Caller,
};

/// In base64 and beside the largest result, this still fits in a message.
const MAX_INLINE_BYTES: u64 = 1 << 20;

impl Files {
    /// Makes a file of each part that is bytes. Without a store, they stay in the handoff.
    pub async fn store_parts(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        parts: Vec<&mut Part>,
    ) -> Result<()> {
        for part in parts.into_iter().filter(|_| self.file_store.is_some()) {
            let Some(Content::Data(bytes)) =
                part.content.take_if(|content| matches!(content, Content::Data(_)))
            else {
                continue;
            };
            let Part { file_name: name, media_type, .. } = std::mem::take(part);
            let file = File { name, media_type, size: bytes.len() as u64, sha256: String::new() };
            let pieces = stream::iter([Ok(bytes.into())]).boxed();
            *part =
                self.upload(caller, (file, ""), self.admit_upload(caller)?, pieces).await?.into();
        }
        Ok(())
    }

    /// Puts the bytes of a result's small files in their parts. The others stay references, as all do
    /// while the store is down.
    pub async fn inline_result(self: &Arc<Self>, caller: &Arc<Caller>, handoff: &mut Handoff) {
        let artifacts = handoff
            .result
            .iter_mut()
            .filter(|_| handoff.is_final)
            .flat_map(|result| &mut result.artifacts);
        let (mut room, parts) = (
            MAX_INLINE_BYTES,
            artifacts.flat_map(|artifact| &mut artifact.parts).collect::<Vec<_>>(),
        );
        for part in parts {
            let Some(Content::File(file)) = part.content.clone() else { continue };
            let Some(rest) = room.checked_sub(file.size) else { continue };
            let request = DownloadFileRequest {
                sha256: file.sha256,
                handoff_id: handoff.id.clone(),
                offset: 0,
            };
            let reading = async {
                self.download(caller, request).await?.pieces.map_ok(Vec::from).try_concat().await
            };
            let Ok(bytes) = reading.await else { return };
            (*part, room) = (
                Part {
                    content: Some(Content::Data(bytes)),
                    media_type: file.media_type,
                    file_name: file.name,
                },
                rest,
            );
        }
    }
}
