//! Fires the timers that are due. Its regular look at the database is also the health check.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::watch;

use super::Broker;
use crate::{
    error::Result,
    lifecycle::{Action, Order},
};

const INTERVAL_MS: i64 = 1_000;
/// A longer gap between sweeps means that this process was suspended, and could renew no lease.
const OUTAGE_MS: i64 = 5_000;
const TIMERS_PER_SWEEP: usize = 128;

pub struct Vitals {
    pub healthy: watch::Sender<bool>,
    /// A transaction has failed since a write last worked.
    pub is_in_doubt: AtomicBool,
    resumed_at_ms: AtomicI64,
    /// When the database last answered, by its own clock.
    seen_at_ms: AtomicI64,
    next_sweep_ms: AtomicI64,
}

impl Vitals {
    pub fn new(now_ms: i64) -> Self {
        Self {
            healthy: watch::Sender::new(true),
            is_in_doubt: false.into(),
            resumed_at_ms: now_ms.into(),
            seen_at_ms: i64::MAX.into(),
            next_sweep_ms: now_ms.into(),
        }
    }

    pub fn resumed_at_ms(&self) -> i64 {
        self.resumed_at_ms.load(Relaxed)
    }
}

impl Broker {
    /// Has the sweeper wake in time for a timer that was just set.
    pub(super) fn expect_timer(&self, due_at_ms: i64) {
        if self.vitals.next_sweep_ms.fetch_min(due_at_ms, Relaxed) > due_at_ms {
            self.clock.alarm.notify_one();
        }
    }

    /// Returns how long until the next sweep.
    async fn sweep(&self) -> Result<i64> {
        let vitals = &self.vitals;
        // A transaction, since a database that can only be read is not serving.
        let mut session = self.store.begin().await?;
        let database_ms = session.now_ms().await?;
        let now_ms = self.clock.adjust(database_ms);
        vitals.next_sweep_ms.store(now_ms + INTERVAL_MS, Relaxed);
        let timers = session.timers(TIMERS_PER_SWEEP).await?;
        self.refresh_directory(&mut session).await?;
        if vitals.is_in_doubt.swap(false, Relaxed) || !*vitals.healthy.borrow() {
            session.pulse(now_ms).await?;
        }
        session.commit().await?;

        let gap_ms = database_ms.saturating_sub(vitals.seen_at_ms.swap(database_ms, Relaxed));
        if gap_ms > OUTAGE_MS || !*vitals.healthy.borrow() {
            vitals.resumed_at_ms.store(now_ms, Relaxed);
        }
        let (due, later): (Vec<_>, Vec<_>) = timers.into_iter().partition(|(_, at)| *at <= now_ms);
        if due.is_empty() {
            let next_ms = later.first().map_or(i64::MAX, |(_, at)| *at).min(now_ms + INTERVAL_MS);
            vitals.next_sweep_ms.fetch_min(next_ms, Relaxed);
            return Ok(next_ms - now_ms);
        }
        let ticks =
            due.into_iter().map(|(id, _)| self.carry_out(Order::by_system(id, Action::Tick)));
        let outcomes = join_all(ticks).await;
        // One handoff that cannot be written must not hold up the others' timers.
        if outcomes.iter().any(Result::is_ok) {
            return Ok(0);
        }
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).map(|()| 0)
    }
}

pub async fn run(broker: Arc<Broker>) {
    let sweeping = async {
        loop {
            let swept = broker.sweep().await;
            let is_healthy = swept.is_ok();
            if broker
                .vitals
                .healthy
                .send_if_modified(|was| std::mem::replace(was, is_healthy) != is_healthy)
            {
                match &swept {
                    Ok(_) => tracing::info!("the database is back"),
                    Err(error) => tracing::error!(%error, "not serving"),
                }
            }
            broker.enqueue(super::Job::Poll);
            let pause = Duration::from_millis(swept.unwrap_or(INTERVAL_MS / 4).unsigned_abs());
            _ = tokio::time::timeout(pause, broker.clock.alarm.notified()).await;
        }
    };
    broker.draining.run_until_cancelled(sweeping).await;
}
