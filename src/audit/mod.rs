//! Chains each log's events by hash, over the very bytes that are stored.

use aws_lc_rs::digest::{SHA256, digest};
use prost::Message;

use crate::{
    error::{Error, Result},
    proto::{
        storage::{Link, SaltedContent},
        v1::HandoffEvent,
    },
};

/// An event as it is stored.
#[derive(Debug, Clone, Default)]
pub struct Sealed {
    /// A `Link`.
    pub link: Vec<u8>,
    /// A `SaltedContent`, unless the event has none or it was erased.
    pub content: Option<Vec<u8>>,
}

pub fn hash(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA256, bytes).as_ref().to_vec()
}

/// The id of the log of a namespace's administrative acts.
pub fn namespace_log(namespace: &str) -> String {
    format!("namespace/{namespace}")
}

/// Seals the event that follows `head`, and moves `head` on to it.
pub fn seal(event: &mut HandoffEvent, head: &mut Vec<u8>, salt: [u8; 16]) -> Sealed {
    let salted = SaltedContent { salt: salt.to_vec(), content: event.content.take() };
    let content = salted.content.is_some().then(|| salted.encode_to_vec());
    let link = Link {
        event: Some(event.clone()),
        previous_hash: std::mem::take(head),
        content_digest: content.as_deref().map(hash).unwrap_or_default(),
    };
    event.content = salted.content;
    let link = link.encode_to_vec();
    *head = hash(&link);
    Sealed { link, content }
}

impl Sealed {
    pub fn open(&self) -> Result<HandoffEvent> {
        let link = Link::decode(self.link.as_slice()).map_err(Error::internal)?;
        let salted = self
            .content
            .as_deref()
            .map(SaltedContent::decode)
            .transpose()
            .map_err(Error::internal)?;
        Ok(HandoffEvent {
            content: salted.and_then(|salted| salted.content),
            ..link.event.unwrap_or_default()
        })
    }

    pub fn len(&self) -> usize {
        self.link.len() + self.content.as_ref().map_or(0, Vec::len)
    }
}
