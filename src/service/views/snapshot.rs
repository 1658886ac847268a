//! A handoff with the artifacts that it has streamed, as A2A shows a task.

use prost::Message;

use super::Views;
use crate::{
    contract::{
        error::Result,
        files::References,
        packet::a2a::{FileLinks, Snapshot},
        proto::v1::{ResultPacket, *},
    },
    domain::stored::Record,
};

const MAX_STREAMED_BYTES: usize = 1 << 20;

impl Views {
    /// `site` is where its reader reaches the HTTP port.
    pub async fn snapshot(&self, record: &Record, site: &str) -> Result<Snapshot> {
        let chunks = record.content().chunks.unwrap_or_default();
        let (mut streamed, mut bytes) = (Vec::<Artifact>::new(), 0);
        let (mut places, mut seen) =
            (std::collections::HashMap::new(), chunks.first.saturating_sub(1));
        while seen < chunks.last && bytes <= MAX_STREAMED_BYTES {
            for event in self.events.events_after(record, seen).await? {
                seen = event.sequence;
                for (chunk, starts_anew) in event.content().pieces() {
                    let piece = chunk.artifact.unwrap_or_default();
                    bytes += piece.encoded_len();
                    if bytes > MAX_STREAMED_BYTES {
                        break;
                    }
                    let place = *places.entry(piece.id.clone()).or_insert(streamed.len());
                    match streamed.get_mut(place) {
                        Some(artifact) if starts_anew => *artifact = piece,
                        Some(artifact) => artifact.parts.extend(piece.parts),
                        None => streamed.push(piece),
                    }
                }
            }
        }
        let mut handoff = self.status(record, View::Full).await?;
        handoff.result.as_deref_mut().into_iter().for_each(list_files);
        Ok(Snapshot {
            handoff,
            streamed,
            streamed_in: chunks.attempt,
            is_cut: bytes > MAX_STREAMED_BYTES,
            links: FileLinks { site: site.to_owned(), handoff_id: record.id().to_owned() },
        })
    }
}

/// An A2A client knows files only as parts, so those that the output refers to become artifacts too.
fn list_files(result: &mut ResultPacket) {
    let listed =
        References::default().parts("", result.artifacts.iter().flat_map(|it| &it.parts)).files();
    let all = References::default().result(result).files();
    result.artifacts.extend(all.into_iter().skip(listed.len()).map(Artifact::from));
}
