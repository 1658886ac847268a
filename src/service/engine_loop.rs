//! Feeds the engine its jobs and timers, and passes on what it has committed. Transactions run
//! here and not in calls, so a client that hangs up cancels nothing. No timer delays a lone command.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    clock::Clock, entropy::Entropy, health::Health, hints::Hints, log::EventLog,
    observer::Observer, registry::LiveRegistry, telemetry::Metrics, watchers::Watchers,
};
use crate::{
    contract::{
        error::Error,
        limits::Limits,
        proto::v1::{EventReason, HandoffState},
    },
    domain::{
        auth::Keyring,
        lifecycle::Sampler,
        registry::{Entry, Registry},
        routing::Outlooks,
    },
    engine::{
        Bounds, Committed, Engine, Host, Job, MAX_JOBS, Storage, StorageError, StorageResult,
    },
};

pub struct EngineLoop {
    pub(super) host: Arc<EngineHost>,
    pub(super) inbox: mpsc::UnboundedReceiver<Job>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) closing: CancellationToken,
}

pub struct EngineHost {
    pub(super) outlooks: watch::Sender<Arc<Outlooks>>,
    pub(super) clock: Clock,
    pub(super) entropy: Arc<dyn Entropy>,
    pub(super) events: Arc<EventLog>,
    pub(super) health: Arc<Health>,
    pub(super) hints: Arc<Hints>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) messages_posted: Arc<Notify>,
    pub(super) observer: Arc<Observer>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) trees: Watchers,
    pub(super) watchers: Watchers,
}

impl EngineLoop {
    /// Runs until it is closed, and has finished the jobs that it was given.
    pub async fn run(mut self, storage: impl Storage, bounds: Bounds) {
        let mut engine = Engine::new(storage, self.host, bounds);
        let (mut jobs, mut timers) = (Vec::new(), BTreeMap::<Instant, Vec<Job>>::new());
        loop {
            if jobs.is_empty() {
                let next = timers.first_key_value().map(|(at, _)| *at);
                tokio::select! {
                    biased;
                    _ = self.inbox.recv_many(&mut jobs, MAX_JOBS) => {}
                    () = self.closing.cancelled() => return,
                    () = async { sleep_until(next.unwrap_or_else(Instant::now)).await }, if next.is_some() => {}
                }
                // With no sender left, nothing more can come.
                if jobs.is_empty() && self.inbox.is_closed() {
                    return;
                }
            }
            let waiting = std::iter::from_fn(|| self.inbox.try_recv().ok());
            jobs.extend(waiting.take(MAX_JOBS.saturating_sub(jobs.len())));
            let started = Instant::now();
            while let Some(due) = timers.first_entry().filter(|first| *first.key() <= started) {
                jobs.extend(due.remove());
            }
            let report = engine.take(std::mem::take(&mut jobs)).await;
            if report.committed > 0 {
                self.metrics.batch(report.committed, started.elapsed());
            }
            for (delay, job) in report.timers {
                match delay {
                    Duration::ZERO => jobs.push(job),
                    _ => timers.entry(Instant::now() + delay).or_default().push(job),
                }
            }
        }
    }
}

impl Host for Arc<EngineHost> {
    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    fn now_ms(&self, database_ms: Option<i64>) -> i64 {
        self.clock.adjust(database_ms)
    }

    fn resumed_at_ms(&self) -> i64 {
        self.health.resumed_at_ms()
    }

    fn seed(&self) -> [u8; 32] {
        self.entropy.seed()
    }

    fn registry(&self) -> Arc<Registry> {
        self.registry.current()
    }

    fn outlooks(&self) -> Arc<Outlooks> {
        self.outlooks.borrow().clone()
    }

    fn learn(&self, entries: Vec<(i64, Entry)>) -> StorageResult<Arc<Registry>> {
        self.registry.learn(entries).map_err(StorageError::rejected)
    }

    fn sampler(&self) -> Option<&dyn Sampler> {
        self.observer.tracer.as_deref().map(|tracer| tracer as _)
    }

    fn outage(&self) -> Option<Error> {
        self.health.outage()
    }

    fn on_committed(&self, committed: &Committed) {
        let Committed { working_set, events, .. } = committed;
        self.observer.observe(working_set, events.iter().map(|(event, _)| event.as_ref()));
        for (event, bytes) in events {
            match working_set.get(&event.handoff_id) {
                Some(record) if event.reason() == EventReason::Erased => self.events.forget(record),
                Some(record) if event.state() == HandoffState::Completed => {
                    self.events.forget_envelope(record)
                }
                _ => {}
            }
            self.events.insert(event.clone(), *bytes);
        }

        let changed = || working_set.changes().map(|(_, record)| record);
        self.watchers.publish(changed());
        self.trees.nudge(committed.with_new_events().map(|record| record.root_id()));
        if let Some(due_at_ms) = changed().filter_map(|record| record.due_at_ms()).min() {
            self.health.expect_timer(due_at_ms);
        }
        self.hints.add(committed.hints());
        if committed.has_messages {
            self.messages_posted.notify_one();
        }
    }

    fn on_failed(&self, error: &StorageError, commands: usize) {
        tracing::warn!(%error, commands, "a transaction failed");
        if *error == StorageError::DiskFull {
            self.health.note_full_disk();
        }
        self.health.doubt_database();
    }
}
