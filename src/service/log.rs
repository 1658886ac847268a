//! Reads events. They never change, so recent ones are kept in memory.

use std::{collections::BTreeMap, sync::Arc};

use quick_cache::{Weighter, sync::Cache};

use super::Broker;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::HandoffEvent,
    },
    domain::{audit::Sealed, stored::Record},
};

const CACHE_BYTES: u64 = 16 << 20;
/// What a decoded event takes beyond its stored bytes.
const OVERHEAD_BYTES: usize = size_of::<HandoffEvent>() + 512;
/// A stream holds about this much at a time.
pub const PAGE_BYTES: usize = 256 << 10;

type Key = (String, u32);
type Cached = (Arc<HandoffEvent>, usize);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Cached> for ByBytes {
    fn weight(&self, _: &Key, (_, bytes): &Cached) -> u64 {
        (bytes + OVERHEAD_BYTES) as u64
    }
}

pub struct EventCache(Cache<Key, Cached, ByBytes>);

impl EventCache {
    pub fn new() -> Self {
        Self(Cache::with_weighter(CACHE_BYTES as usize / OVERHEAD_BYTES, CACHE_BYTES, ByBytes))
    }

    pub fn insert(&self, event: Arc<HandoffEvent>, bytes: usize) {
        self.0.insert((event.handoff_id.clone(), event.sequence), (event, bytes));
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    pub fn forget(&self, record: &Record) {
        for sequence in 1..=record.handoff().last_sequence {
            self.0.remove(&(record.id().to_owned(), sequence));
        }
    }

    /// It is the largest of most logs, and seldom read once the work is done.
    pub fn forget_envelope(&self, record: &Record) {
        self.0.remove(&(record.id().to_owned(), 1));
    }

    fn get(&self, id: &str, sequence: u32) -> Option<Cached> {
        self.0.get(&(id.to_owned(), sequence))
    }
}

/// Some of one handoff's events, by sequence number.
pub type Events = BTreeMap<u32, Arc<HandoffEvent>>;

impl Broker {
    pub(super) async fn events_at(&self, id: &str, sequences: Vec<u32>) -> Result<Events> {
        let (mut events, mut missing) = (Events::new(), Vec::new());
        for sequence in sequences {
            match self.events.get(id, sequence) {
                Some((event, _)) => _ = events.insert(sequence, event),
                None => missing.push(sequence),
            }
        }
        if !missing.is_empty() {
            for sealed in self.store.reader().await?.events_at(id, &missing).await? {
                let event = Arc::new(sealed.open()?);
                self.events.insert(event.clone(), sealed.len());
                events.insert(event.sequence, event);
            }
        }
        Ok(events)
    }

    pub(super) async fn event_at(&self, id: &str, sequence: u32) -> Result<Arc<HandoffEvent>> {
        self.events_at(id, vec![sequence])
            .await?
            .remove(&sequence)
            .ok_or_else(|| Error::no_handoff(id))
    }

    /// The next few events after `sequence`, which is before the record's last.
    pub(super) async fn events_after(
        &self,
        record: &Record,
        sequence: u32,
    ) -> Result<Vec<Arc<HandoffEvent>>> {
        if let Some((event, _)) = self.events.get(record.id(), sequence + 1) {
            return Ok(vec![event]);
        }
        let page =
            self.store.reader().await?.events_after(record.id(), sequence, PAGE_BYTES).await?;
        if page.is_empty() {
            return Err(Error::no_handoff(record.id()));
        }
        // The log may have grown since the record was read, and a reader must not get ahead of its record.
        let known =
            page.iter().take(record.handoff().last_sequence.saturating_sub(sequence) as usize);
        known.map(|sealed| Sealed::open(sealed).map(Arc::new)).collect()
    }
}
