//! Fills the search index, a moment after the commits that call for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{checker::Checker, log::EventLog};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{
        search::{Terms, terms_of},
        stored::Record,
    },
    service::paging::RECORDS_PER_READ,
    storage::{Indexed, Store},
};

const INTERVAL: Duration = Duration::from_millis(500);
/// Leaves the writer to other work between two rounds.
const PAUSE: Duration = Duration::from_millis(10);
const HANDOFFS_PER_ROUND: usize = 512;
const TERMS_PER_ROUND: usize = 10_000;
/// How long a list waits for an index that is far behind, as after an upgrade.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Indexer {
    pub(super) checker: Arc<Checker>,
    pub(super) draining: CancellationToken,
    pub(super) events: Arc<EventLog>,
    pub(super) indexing: Arc<Mutex<()>>,
    pub(super) store: Arc<Store>,
}

#[derive(PartialEq)]
enum Round {
    /// It took every note but those of these handoffs, which had changed again or were another replica's.
    Left(BTreeSet<String>),
    Full,
}

impl Indexer {
    pub async fn run(self: Arc<Self>) {
        let indexing = async {
            loop {
                let round =
                    self.round().await.inspect_err(|error| tracing::debug!(%error, "cannot index"));
                sleep(if round == Ok(Round::Full) { PAUSE } else { INTERVAL }).await;
            }
        };
        self.draining.run_until_cancelled(indexing).await;
    }

    /// Indexes what was committed before the call, so that a list misses none of it.
    pub async fn catch_up(&self) -> Result<()> {
        let catching_up = async {
            let mut missing = None;
            loop {
                if let Round::Left(mut left) = self.round().await? {
                    missing.iter().for_each(|before| left = &left & before);
                    if missing.insert(left).is_empty() {
                        return Ok(());
                    }
                }
                sleep(PAUSE).await;
            }
        };
        let behind = |_| Err(Error::unavailable("the search index is still being built"));
        timeout(PATIENCE, Box::pin(catching_up)).await.unwrap_or_else(behind)
    }

    async fn round(&self) -> Result<Round> {
        let _turn = self.indexing.lock().await;
        let notes = self.store.reader().await?.unindexed(HANDOFFS_PER_ROUND).await?;
        if notes.is_empty() {
            return Ok(Round::Left(BTreeSet::new()));
        }
        let (mut indexed, mut term_count) = (Vec::new(), 0);
        'reading: for ids in Vec::from_iter(notes.keys().cloned()).rchunks(RECORDS_PER_READ) {
            let records = self.store.reader().await?.records(ids.to_vec()).await?;
            for record in records {
                let (handoff_id, sequence) =
                    (record.id().to_owned(), notes.get(record.id()).copied().unwrap_or(0));
                let terms = self.terms(record).await?;
                term_count += terms.len();
                indexed.push(Indexed { handoff_id, sequence, terms });
                if term_count >= TERMS_PER_ROUND {
                    break 'reading;
                }
            }
        }
        let ids = indexed.iter().map(|it| it.handoff_id.clone()).collect();
        let count = self.store.reader().await?.removable_at_once(ids).await?;
        let is_full = notes.len() == HANDOFFS_PER_ROUND
            || term_count >= TERMS_PER_ROUND
            || count < indexed.len();
        indexed.truncate(count);
        let mut session = self.store.begin().await?;
        let left = session.index(indexed).await?;
        session.commit().await?;
        Ok(if is_full { Round::Full } else { Round::Left(left) })
    }

    async fn terms(&self, record: Record) -> Result<Terms> {
        let Handoff { title, failure_code, .. } = record.handoff();
        let (mut goal, mut failure_code) = (title.clone(), failure_code.clone());
        if title.ends_with('…') {
            goal.clone_from(&self.content(&record, 1).await?.envelope().task().goal);
        }
        // A record from format 1 has no failure code.
        let last_failure =
            record.content().failures.last().filter(|_| record.state() == HandoffState::Failed);
        if let Some(pointer) = last_failure.filter(|_| failure_code.is_empty()) {
            let failures = self.content(&record, pointer.sequence).await?.failures;
            failure_code = failures.last().map(AttemptFailure::code_or_reason).unwrap_or_default();
        }
        self.checker.run(goal.len(), move |_| Ok(terms_of(&record, &goal, &failure_code))).await
    }

    /// An event that is damaged or gone must not keep the other handoffs from the index.
    async fn content(&self, record: &Record, sequence: u32) -> Result<EventContent> {
        match self.events.event_at(record.id(), sequence).await {
            Err(error) if error.retry_after().is_some() => Err(error),
            read => Ok(read.map(|event| event.content().clone()).unwrap_or_default()),
        }
    }
}
