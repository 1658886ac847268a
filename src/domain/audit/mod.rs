//! Chains each log's events by hash, over the very bytes that are stored.

mod agents;
mod verify;

use aws_lc_rs::digest::{Context, SHA256, digest};
use prost::Message;

pub use self::{agents::AgentKeys, verify::Verifier};
use crate::contract::{
    error::{Error, Result},
    proto::v1::{
        AuditEntry, EventLink, EventReason, HandoffEvent, SaltedContent, SealedEvent, Signature,
    },
};

/// An event as it is stored.
#[derive(Debug, Clone, Default)]
pub struct Sealed {
    /// An `EventLink`.
    pub link: Vec<u8>,
    /// A `SaltedContent`, unless the event has none or it was erased.
    pub content: Option<Vec<u8>>,
    pub signature: Option<Signature>,
}

impl From<Sealed> for SealedEvent {
    fn from(Sealed { link, content, signature }: Sealed) -> Self {
        Self { link, content: content.unwrap_or_default(), signature }
    }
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
    let link = EventLink {
        event: Some(event.clone()),
        previous_hash: std::mem::take(head),
        content_digest: content.as_deref().map(hash).unwrap_or_default(),
    };
    event.content = salted.content;
    let link = link.encode_to_vec();
    *head = hash(&link);
    Sealed { link, content, signature: None }
}

/// Whether an event is signed. A signature vouches for all that is before it in the chain.
pub fn needs_signature(event: &HandoffEvent) -> bool {
    use EventReason::{Administered, ApprovalDenied, ApprovalGranted};
    event.state().is_final()
        || matches!(event.reason(), ApprovalGranted | ApprovalDenied | Administered)
}

/// What an event's signature signs.
pub fn statement(link: &[u8]) -> Vec<u8> {
    [b"baton event v1\n".as_slice(), &hash(link)].concat()
}

/// Sums up an export, for its seal.
#[derive(Clone)]
pub struct Tally(Context);

impl Tally {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub fn add(&mut self, entry: &AuditEntry) {
        let bytes = entry.encode_to_vec();
        self.0.update(&(bytes.len() as u64).to_be_bytes());
        self.0.update(&bytes);
    }

    /// What the seal signs.
    pub fn statement(&self) -> Vec<u8> {
        [b"baton export v1\n".as_slice(), self.0.clone().finish().as_ref()].concat()
    }
}

impl From<SealedEvent> for Sealed {
    fn from(event: SealedEvent) -> Self {
        Self {
            link: event.link,
            content: Some(event.content).filter(|bytes| !bytes.is_empty()),
            signature: event.signature,
        }
    }
}

impl Sealed {
    pub fn open(&self) -> Result<HandoffEvent> {
        let link = EventLink::decode(self.link.as_slice()).map_err(Error::internal)?;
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
