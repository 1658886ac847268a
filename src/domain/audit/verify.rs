//! Verifies an export, entry by entry, with nothing but public keys.

use std::collections::BTreeMap;

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use prost::Message;

use super::{Tally, hash, needs_signature, statement};
use crate::contract::proto::v1::{audit_entry::Entry, *};

pub struct Verifier {
    /// If set, no other key counts.
    trusted: Option<Vec<PublicKey>>,
    keys: BTreeMap<String, Vec<u8>>,
    tally: Tally,
    log: Option<Log>,
    is_sealed: bool,
    summary: Summary,
}

#[derive(Default)]
pub struct Summary {
    pub logs: u64,
    pub erased_logs: u64,
    pub events: u64,
    pub signatures: u64,
    pub key_ids: Vec<String>,
}

/// The log that is being read.
struct Log {
    head: LogHead,
    sequence: u32,
    hash: Vec<u8>,
    /// The first event whose content is missing, unless an erasure has come after it.
    emptied: Option<u32>,
}

type Check<T = ()> = Result<T, String>;

impl Verifier {
    pub fn new(trusted: Option<Vec<PublicKey>>) -> Self {
        Self {
            trusted,
            keys: BTreeMap::new(),
            tally: Tally::new(),
            log: None,
            is_sealed: false,
            summary: Summary::default(),
        }
    }

    /// Verifies keys and logs that come straight from the database, and so have no seal.
    pub fn unsealed(entries: Vec<Entry>) -> Check<Summary> {
        let mut verifier = Self::new(None);
        entries
            .into_iter()
            .try_for_each(|entry| verifier.take(&AuditEntry { entry: Some(entry) }))?;
        verifier.end_log().map(|()| verifier.summary)
    }

    pub fn take(&mut self, entry: &AuditEntry) -> Check {
        match &entry.entry {
            _ if self.is_sealed => return Err("something follows the seal".into()),
            None => return Err("the entry is empty".into()),
            Some(Entry::Key(key)) => {
                if self.trusted.as_ref().is_none_or(|trusted| trusted.contains(key)) {
                    self.keys.insert(key.id.clone(), key.ed25519.clone());
                }
            }
            Some(Entry::Log(head)) => {
                self.end_log()?;
                self.summary.logs += 1;
                self.log =
                    Some(Log { head: head.clone(), sequence: 0, hash: Vec::new(), emptied: None });
            }
            Some(Entry::Event(sealed)) => {
                let mut log = self.log.take().ok_or("an event stands outside any log")?;
                let place = format!("event {} of {}", log.sequence + 1, log.head.log_id);
                self.take_event(&mut log, sealed).map_err(|cause| format!("{place} {cause}"))?;
                self.log = Some(log);
            }
            Some(Entry::Seal(signature)) => {
                self.end_log()?;
                let checked = self.check_signature(signature, &self.tally.statement());
                checked.map_err(|cause| {
                    format!("the export was changed, or a whole log removed: its seal {cause}")
                })?;
                self.is_sealed = true;
            }
        }
        self.tally.add(entry);
        Ok(())
    }

    pub fn finish(mut self) -> Check<Summary> {
        self.end_log()?;
        if !self.is_sealed {
            return Err("the export is cut off: it has no seal".into());
        }
        Ok(Summary { key_ids: self.keys.into_keys().collect(), ..self.summary })
    }

    fn take_event(&mut self, log: &mut Log, sealed: &SealedEvent) -> Check {
        let link = EventLink::decode(sealed.link.as_slice())
            .map_err(|_| "was changed: it cannot be read")?;
        let event = link.event.unwrap_or_default();
        log.sequence += 1;
        if (&event.handoff_id, event.sequence) != (&log.head.log_id, log.sequence) {
            return Err(format!(
                "is missing or out of order: event {} stands in its place",
                event.sequence
            ));
        }
        if link.previous_hash != std::mem::replace(&mut log.hash, hash(&sealed.link)) {
            return Err("does not follow from the one before it: one of them was changed".into());
        }
        if sealed.content.is_empty() && !link.content_digest.is_empty() {
            log.emptied.get_or_insert(log.sequence);
        } else if !sealed.content.is_empty() && hash(&sealed.content) != link.content_digest {
            return Err("has content that was changed".into());
        }
        match &sealed.signature {
            Some(signature) => self.check_signature(signature, &statement(&sealed.link))?,
            None if needs_signature(&event) => return Err("lacks its signature".into()),
            None => {}
        }
        if event.reason() == EventReason::Erased && sealed.signature.is_some() {
            log.emptied = None;
            self.summary.erased_logs += 1;
        }
        self.summary.events += 1;
        Ok(())
    }

    fn end_log(&mut self) -> Check {
        let Some(Log { head, sequence, hash, emptied }) = self.log.take() else { return Ok(()) };
        let id = head.log_id;
        if sequence != head.last_sequence {
            return Err(format!(
                "the log {id} is cut off: it has {sequence} of its {} events",
                head.last_sequence
            ));
        }
        if hash != head.hash {
            return Err(format!("the last event of {id} was changed"));
        }
        emptied.map_or(Ok(()), |sequence| {
            Err(format!("event {sequence} of {id} lost its content, and no erasure is recorded"))
        })
    }

    fn check_signature(&mut self, signature: &Signature, message: &[u8]) -> Check {
        let key = self.keys.get(&signature.key_id).ok_or_else(|| {
            format!("is signed with the key {:?}, which is not trusted", signature.key_id)
        })?;
        UnparsedPublicKey::new(&ED25519, key)
            .verify(message, &signature.value)
            .map_err(|_| "has a signature that does not match")?;
        self.summary.signatures += 1;
        Ok(())
    }
}
