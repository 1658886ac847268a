//! Fires the timers that are due, and does the chores: retention, and folding the statistics. Its
//! regular look at the database is also the health check.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::Broker;
use crate::{
    contract::{
        error::{Error, Result},
        limits::millis,
    },
    domain::lifecycle::{Action, Command},
};

const INTERVAL_MS: i64 = 1_000;
/// A longer gap between sweeps means that this process was suspended, and could renew no lease.
const OUTAGE_MS: i64 = 5_000;
/// Leaves the writer to other work between two rounds of chores.
const CHORE_PAUSE_MS: i64 = 10;
const TIMERS_PER_SWEEP: usize = 128;

#[derive(Clone, Copy)]
enum Chore {
    Retention,
    Folding,
}

pub struct Health {
    /// Why the database takes no writes, while it does not.
    pub outage: watch::Sender<Option<Error>>,
    pub is_ready: watch::Sender<bool>,
    is_retired: AtomicBool,
    /// A transaction has failed since a write last worked.
    is_in_doubt: AtomicBool,
    /// Erased content may be left in the files. An earlier run may have left some too.
    needs_scrubbing: AtomicBool,
    resumed_at_ms: AtomicI64,
    /// When the database last answered, by its own clock.
    seen_at_ms: AtomicI64,
    next_sweep_ms: AtomicI64,
    next_removal_ms: AtomicI64,
    next_fold_ms: AtomicI64,
}

impl Health {
    pub fn new(now_ms: i64) -> Self {
        Self {
            outage: watch::Sender::new(None),
            is_ready: watch::Sender::new(true),
            is_retired: false.into(),
            next_removal_ms: 0.into(),
            next_fold_ms: 0.into(),
            is_in_doubt: false.into(),
            needs_scrubbing: true.into(),
            resumed_at_ms: now_ms.into(),
            seen_at_ms: i64::MAX.into(),
            next_sweep_ms: now_ms.into(),
        }
    }

    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
        self.report();
    }

    fn is_down(&self) -> bool {
        self.outage.borrow().is_some()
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
}

impl Broker {
    /// Has the sweeper wake in time for a timer that was just set.
    pub(super) fn expect_timer(&self, due_at_ms: i64) {
        if self.health.next_sweep_ms.fetch_min(due_at_ms, Relaxed) > due_at_ms {
            self.clock.alarm.notify_one();
        }
    }

    /// Has the sweeper find out whether writes still work.
    pub(super) fn doubt_database(&self) {
        if !self.health.is_in_doubt.swap(true, Relaxed) && !self.health.is_down() {
            self.clock.alarm.notify_one();
        }
    }

    pub(super) fn expect_scrubbing(&self) {
        self.health.needs_scrubbing.store(true, Relaxed);
    }

    /// Says whether no erased content is left in the files. Until then, the sweeper tries again.
    pub(super) async fn scrub(&self) -> Result<bool> {
        self.health.needs_scrubbing.store(false, Relaxed);
        let scrubbed = self.store.scrub().await;
        self.health.needs_scrubbing.fetch_or(scrubbed != Ok(true), Relaxed);
        scrubbed
    }

    /// Does a round of a chore, if it is time to. Says whether more of it is waiting.
    async fn do_chore(&self, chore: Chore, now_ms: i64) -> Result<bool> {
        let retention_ms = millis(self.limits.retention);
        let (next_ms, interval_ms) = match chore {
            Chore::Retention => (&self.health.next_removal_ms, retention_ms.min(60_000)),
            Chore::Folding => (&self.health.next_fold_ms, INTERVAL_MS),
        };
        if now_ms < next_ms.load(Relaxed) {
            return Ok(false);
        }
        next_ms.store(now_ms + interval_ms, Relaxed);
        let mut session = self.store.begin().await?;
        let has_more = match chore {
            Chore::Retention => session.remove_ended_before(now_ms - retention_ms).await?,
            Chore::Folding => session.fold_rollups(now_ms).await?,
        };
        session.commit().await?;
        if has_more {
            next_ms.store(now_ms, Relaxed);
        }
        Ok(has_more)
    }

    /// Returns how long until the next sweep.
    async fn sweep(&self) -> Result<i64> {
        let health = &self.health;
        // A transaction, since a database that can only be read is not serving.
        let mut session = self.store.begin().await?;
        let known = self.registry().revision;
        let (database_ms, revision) = session.moment().await?;
        if revision.is_some_and(|stored| stored < known || health.is_down()) {
            self.reload_registry(&mut session).await?;
        }
        let now_ms = self.clock.adjust(database_ms);
        health.next_sweep_ms.store(now_ms + INTERVAL_MS, Relaxed);
        let timers = session.timers(TIMERS_PER_SWEEP).await?;
        self.refresh_registry(&mut session).await?;
        if health.is_in_doubt.swap(false, Relaxed) || health.is_down() {
            session.pulse(now_ms).await?;
        }
        session.commit().await?;

        let gap_ms = database_ms.saturating_sub(health.seen_at_ms.swap(database_ms, Relaxed));
        if gap_ms > OUTAGE_MS || health.is_down() {
            health.resumed_at_ms.store(now_ms, Relaxed);
        }
        let (due, later): (Vec<_>, Vec<_>) = timers.into_iter().partition(|(_, at)| *at <= now_ms);
        let chores = [
            self.do_chore(Chore::Retention, now_ms).await,
            self.do_chore(Chore::Folding, now_ms).await,
        ];
        for error in chores.iter().filter_map(|chore| chore.as_ref().err()) {
            tracing::warn!(%error, "cannot remove old handoffs, or fold the statistics");
        }
        let has_chores = chores.iter().any(|chore| matches!(chore, Ok(true)));
        if due.is_empty() {
            let pause_ms = if has_chores { CHORE_PAUSE_MS } else { INTERVAL_MS };
            let next_ms = later.first().map_or(i64::MAX, |(_, at)| *at).min(now_ms + pause_ms);
            health.next_sweep_ms.fetch_min(next_ms, Relaxed);
            return Ok(next_ms - now_ms);
        }
        let ticks =
            due.into_iter().map(|(id, _)| self.carry_out(Command::by_system(id, Action::Tick)));
        let outcomes = join_all(ticks).await;
        // A handoff that cannot be written is no outage, and must not hold up the others' timers.
        Ok(if outcomes.iter().any(Result::is_ok) { 0 } else { INTERVAL_MS / 4 })
    }
}

pub async fn run(broker: Arc<Broker>) {
    let sweeping = async {
        let mut polled_at = Instant::now();
        loop {
            let swept = broker.sweep().await;
            match (broker.health.outage.send_replace(swept.as_ref().err().map(as_outage)), &swept) {
                (None, Err(error)) => tracing::error!(%error, "not serving"),
                (Some(_), Ok(_)) => {
                    tracing::info!("the database is back");
                    // A failover to a standby that was behind can have undone events.
                    broker.events.clear();
                }
                _ => {}
            }
            broker.health.report();
            if polled_at.elapsed().as_millis() as i64 >= INTERVAL_MS / 2 {
                polled_at = Instant::now();
                broker.enqueue(super::Job::Poll);
                if broker.health.needs_scrubbing.load(Relaxed) {
                    _ = broker.scrub().await;
                }
            }
            let pause = Duration::from_millis(swept.unwrap_or(INTERVAL_MS / 4).unsigned_abs());
            _ = tokio::time::timeout(pause, broker.clock.alarm.notified()).await;
        }
    };
    broker.draining.run_until_cancelled(sweeping).await;
}

/// Whatever the cause, callers are to try again.
fn as_outage(error: &Error) -> Error {
    if error.retry_after().is_some() {
        error.clone()
    } else {
        Error::unavailable("the database takes no writes")
    }
}
