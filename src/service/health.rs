//! Whether the database takes writes, and what the sweeper is to do about it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
};

use tokio::sync::{Notify, watch};

use crate::{
    contract::error::{Error, Result},
    storage::Store,
};

pub struct Health {
    /// Why the database takes no writes, while it does not.
    outage: watch::Sender<Option<Error>>,
    is_ready: watch::Sender<bool>,
    is_retired: AtomicBool,
    /// A transaction has failed since a write last worked.
    is_in_doubt: AtomicBool,
    met_full_disk: AtomicBool,
    /// Erased content may be left in the files. An earlier run may have left some too.
    needs_scrubbing: AtomicBool,
    resumed_at_ms: AtomicI64,
    next_sweep_ms: AtomicI64,
    /// Wakes the sweeper.
    alarm: Arc<Notify>,
}

impl Health {
    pub fn new(now_ms: i64, alarm: Arc<Notify>) -> Self {
        Self {
            outage: watch::Sender::new(None),
            is_ready: watch::Sender::new(true),
            is_retired: false.into(),
            is_in_doubt: false.into(),
            met_full_disk: false.into(),
            needs_scrubbing: true.into(),
            resumed_at_ms: now_ms.into(),
            next_sweep_ms: now_ms.into(),
            alarm,
        }
    }

    /// Whether this replica should be sent calls, now and as that changes.
    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.is_ready.subscribe()
    }

    /// Says that it is not ready, for good, and goes on serving.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
        self.report();
    }

    pub fn outage(&self) -> Option<Error> {
        self.outage.borrow().clone()
    }

    pub fn is_down(&self) -> bool {
        self.outage.borrow().is_some()
    }

    /// Says whether there was an outage before. Whatever the cause, callers are told to try again.
    pub fn set_outage(&self, cause: Option<&Error>) -> bool {
        let outage = cause.map(|cause| match cause.retry_after() {
            Some(_) => cause.clone(),
            None => Error::unavailable("the database takes no writes"),
        });
        let was_down = self.outage.send_replace(outage).is_some();
        self.report();
        was_down
    }

    fn report(&self) {
        self.is_ready.send_if_modified(|was| {
            let is_ready = !self.is_down() && !self.is_retired.load(Relaxed);
            std::mem::replace(was, is_ready) != is_ready
        });
    }

    pub fn resumed_at_ms(&self) -> i64 {
        self.resumed_at_ms.load(Relaxed)
    }

    pub fn resume_at(&self, now_ms: i64) {
        self.resumed_at_ms.store(now_ms, Relaxed);
    }

    pub fn plan_sweep(&self, at_ms: i64) {
        self.next_sweep_ms.store(at_ms, Relaxed);
    }

    /// Says whether this is earlier than the sweep that was planned.
    pub fn advance_sweep(&self, to_ms: i64) -> bool {
        self.next_sweep_ms.fetch_min(to_ms, Relaxed) > to_ms
    }

    /// Has the sweeper wake in time for a timer that was just set.
    pub fn expect_timer(&self, due_at_ms: i64) {
        if self.advance_sweep(due_at_ms) {
            self.alarm.notify_one();
        }
    }

    /// Has the sweeper find out whether writes still work.
    pub fn doubt_database(&self) {
        if !self.is_in_doubt.swap(true, Relaxed) && !self.is_down() {
            self.alarm.notify_one();
        }
    }

    /// A small write may still work where a larger one did not.
    pub fn note_full_disk(&self) {
        self.met_full_disk.store(true, Relaxed);
    }

    pub fn take_full_disk(&self) -> bool {
        self.met_full_disk.swap(false, Relaxed)
    }

    pub fn take_doubt(&self) -> bool {
        self.is_in_doubt.swap(false, Relaxed)
    }

    pub fn expect_scrubbing(&self) {
        self.needs_scrubbing.store(true, Relaxed);
    }

    pub fn needs_scrubbing(&self) -> bool {
        self.needs_scrubbing.load(Relaxed)
    }

    /// Says whether no erased content is left in the files. Until then, the sweeper tries again.
    pub async fn scrub(&self, store: &Store) -> Result<bool> {
        self.needs_scrubbing.store(false, Relaxed);
        let scrubbed = store.scrub().await;
        self.needs_scrubbing.fetch_or(scrubbed != Ok(true), Relaxed);
        Ok(scrubbed?)
    }
}
