//! A handoff with the artifacts that it has streamed, as A2A shows a task.

use prost::Message;

use super::Views;
use crate::{
    contract::{error::Result, packet::a2a::Snapshot, proto::v1::*},
    domain::stored::Record,
};

const MAX_STREAMED_BYTES: usize = 1 << 20;

impl Views {
    pub async fn snapshot(&self, record: &Record) -> Result<Snapshot> {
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
        let handoff = self.status(record, View::Full).await?;
        Ok(Snapshot {
            handoff,
            streamed,
            streamed_in: chunks.attempt,
            is_cut: bytes > MAX_STREAMED_BYTES,
        })
    }
}
