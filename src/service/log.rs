//! Reads events. They never change, so recent ones are kept in memory.

use std::{collections::BTreeMap, sync::Arc};

use quick_cache::{Weighter, sync::Cache};

use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::HandoffEvent,
    },
    domain::{audit::Sealed, stored::Record},
    storage::Store,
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

pub struct EventLog {
    store: Arc<Store>,
    cache: Cache<Key, Cached, ByBytes>,
}

impl EventLog {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            cache: Cache::with_weighter(
                CACHE_BYTES as usize / OVERHEAD_BYTES,
                CACHE_BYTES,
                ByBytes,
            ),
        }
    }

    pub fn insert(&self, event: Arc<HandoffEvent>, bytes: usize) {
        self.cache.insert((event.handoff_id.clone(), event.sequence), (event, bytes));
    }

    pub fn clear(&self) {
        self.cache.clear();
    }

    pub fn forget(&self, record: &Record) {
        for sequence in 1..=record.handoff().last_sequence {
            self.cache.remove(&(record.id().to_owned(), sequence));
        }
    }

    /// It is the largest of most logs, and seldom read once the work is done.
    pub fn forget_envelope(&self, record: &Record) {
        self.cache.remove(&(record.id().to_owned(), 1));
    }

    fn get(&self, id: &str, sequence: u32) -> Option<Cached> {
        self.cache.get(&(id.to_owned(), sequence))
    }
}

/// Some of one handoff's events, by sequence number.
pub type Events = BTreeMap<u32, Arc<HandoffEvent>>;

impl EventLog {
    pub async fn events_at(&self, id: &str, sequences: Vec<u32>) -> Result<Events> {
        let (mut events, mut missing) = (Events::new(), Vec::new());
        for sequence in sequences {
            match self.get(id, sequence) {
                Some((event, _)) => _ = events.insert(sequence, event),
                None => missing.push(sequence),
            }
        }
        if !missing.is_empty() {
            for sealed in self.store.reader().await?.events_at(id, &missing).await? {
                let event = Arc::new(sealed.open()?);
                self.insert(event.clone(), sealed.len());
                events.insert(event.sequence, event);
            }
        }
        Ok(events)
    }

    pub async fn event_at(&self, id: &str, sequence: u32) -> Result<Arc<HandoffEvent>> {
        self.events_at(id, vec![sequence])
            .await?
            .remove(&sequence)
            .ok_or_else(|| Error::no_handoff(id))
    }

    /// The next few events after `sequence`, which is before the record's last.
    pub async fn events_after(
        &self,
        record: &Record,
        sequence: u32,
    ) -> Result<Vec<Arc<HandoffEvent>>> {
        if let Some((event, _)) = self.get(record.id(), sequence + 1) {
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
