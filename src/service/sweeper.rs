//! Fires the timers that are due, and does the chores: retention, and folding the statistics. Its
//! regular look at the database is also the health check.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    clock::Clock, engine::EngineHandle, health::Health, log::EventLog, registry::LiveRegistry,
};
use crate::{
    contract::{
        error::Result,
        limits::{Limits, millis},
    },
    domain::lifecycle::{Action, Command},
    engine::{Job, StorageError},
    storage::Store,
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

/// What one sweep leaves for the next.
#[derive(Default)]
struct Schedule {
    /// When the database last answered, before any offset of a test's clock.
    seen_at_ms: Option<i64>,
    swept_at_ms: i64,
    next_removal_ms: i64,
    next_fold_ms: i64,
    /// After the clock has stepped back: the last handoff whose lease has been looked at.
    leases_after: Option<(String, String)>,
}

pub struct Sweeper {
    pub(super) clock: Clock,
    pub(super) draining: CancellationToken,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) events: Arc<EventLog>,
    pub(super) files_due: Arc<Notify>,
    pub(super) health: Arc<Health>,
    pub(super) limits: Arc<Limits>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

impl Sweeper {
    pub async fn run(self: Arc<Self>) {
        let sweeping = async {
            let (mut polled_at, mut schedule) = (Instant::now(), Schedule::default());
            loop {
                let swept = self.sweep(&mut schedule).await;
                if self.health.take_full_disk()
                    || swept.as_ref().is_err_and(|error| *error == StorageError::DiskFull.into())
                {
                    self.make_room().await;
                }
                match (self.health.set_outage(swept.as_ref().err()), &swept) {
                    (false, Err(error)) => tracing::error!(%error, "not serving"),
                    (true, Ok(_)) => {
                        tracing::info!("the database is back");
                        // A failover to a standby that was behind can have undone events.
                        self.events.clear();
                    }
                    _ => {}
                }
                if polled_at.elapsed().as_millis() as i64 >= INTERVAL_MS / 2 {
                    polled_at = Instant::now();
                    self.engine.enqueue(Job::Poll);
                    if self.health.needs_scrubbing() {
                        _ = self.health.scrub(&self.store).await;
                    }
                }
                let pause = Duration::from_millis(swept.unwrap_or(INTERVAL_MS / 4).unsigned_abs());
                _ = tokio::time::timeout(pause, self.clock.alarm.notified()).await;
            }
        };
        self.draining.run_until_cancelled(sweeping).await;
    }

    async fn make_room(&self) {
        let making = async {
            let now_ms = self.clock.adjust(self.store.reader().await?.moment().await?.database_ms);
            self.store.make_room(now_ms - millis(self.limits.retention)).await
        };
        if let Err(error) = making.await {
            tracing::debug!(%error, "retention made no room");
        }
    }

    /// Does a round of a chore, if it is time to. Says whether more of it is waiting.
    async fn do_chore(&self, chore: Chore, schedule: &mut Schedule, now_ms: i64) -> Result<bool> {
        let retention_ms = millis(self.limits.retention);
        let (next_ms, interval_ms) = match chore {
            Chore::Retention => (
                &mut schedule.next_removal_ms,
                retention_ms.min(millis(self.limits.upload_retention)).min(60_000),
            ),
            Chore::Folding => (&mut schedule.next_fold_ms, INTERVAL_MS),
        };
        if now_ms < *next_ms {
            return Ok(false);
        }
        *next_ms = now_ms + interval_ms;
        if matches!(chore, Chore::Retention) {
            self.store.keep_reserve().await?;
        }
        let mut session = self.store.begin().await?;
        let has_more = match chore {
            Chore::Retention => session.remove_ended_before(now_ms - retention_ms).await?,
            Chore::Folding => session.fold_rollups(now_ms).await?,
        };
        session.commit().await?;
        if has_more {
            *next_ms = now_ms;
        } else if matches!(chore, Chore::Retention) {
            self.files_due.notify_one();
        }
        Ok(has_more)
    }

    /// A lease from before the clock stepped back would last too long, and a tick shortens it. Says
    /// whether more are to be looked at.
    async fn revisit_leases(&self, schedule: &mut Schedule) -> Result<bool> {
        let Some(after) = schedule.leases_after.clone() else { return Ok(false) };
        let held = self.store.reader().await?.held_after(after, TIMERS_PER_SWEEP).await?;
        join_all(
            held.iter()
                .map(|(_, id)| self.engine.carry_out(Command::by_system(id.clone(), Action::Tick))),
        )
        .await;
        schedule.leases_after = held.into_iter().nth(TIMERS_PER_SWEEP - 1);
        Ok(schedule.leases_after.is_some())
    }

    /// Returns how long until the next sweep.
    async fn sweep(&self, schedule: &mut Schedule) -> Result<i64> {
        let health = &self.health;
        // A transaction, since a database that can only be read is not serving.
        let mut session = self.store.begin().await?;
        let known = self.registry.current().revision;
        let moment = session.moment().await?;
        if moment.revision < known || health.is_down() {
            self.registry.reload(&mut session).await?;
        }
        let seen_at_ms = self.clock.unadjusted_ms(moment.database_ms);
        let now_ms = self.clock.adjust(Some(seen_at_ms));
        health.plan_sweep(now_ms + INTERVAL_MS);
        let timers = session.timers(TIMERS_PER_SWEEP).await?;
        self.registry.refresh(&mut session).await?;
        self.registry.check_active_key()?;
        if health.take_doubt() || health.is_down() {
            session.pulse(now_ms).await?;
        }
        session.commit().await?;

        let gap_ms = seen_at_ms - schedule.seen_at_ms.replace(seen_at_ms).unwrap_or(seen_at_ms);
        if gap_ms > OUTAGE_MS || health.is_down() || health.resumed_at_ms() > now_ms {
            health.resume_at(now_ms);
        }
        let step_ms = now_ms - std::mem::replace(&mut schedule.swept_at_ms, now_ms);
        if step_ms < -INTERVAL_MS {
            (schedule.next_removal_ms, schedule.next_fold_ms) = (0, 0);
            schedule.leases_after = Some(Default::default());
            let mut session = self.store.begin().await?;
            session.shift_throttles(step_ms, now_ms).await?;
            session.commit().await?;
        }
        let has_leases_left = self.revisit_leases(schedule).await?;
        let (due, later): (Vec<_>, Vec<_>) = timers.into_iter().partition(|(_, at)| *at <= now_ms);
        let chores = [
            self.do_chore(Chore::Retention, schedule, now_ms).await,
            self.do_chore(Chore::Folding, schedule, now_ms).await,
        ];
        for error in chores.iter().filter_map(|chore| chore.as_ref().err()) {
            tracing::warn!(%error, "cannot remove old handoffs, or fold the statistics");
            if *error == StorageError::DiskFull.into() {
                health.note_full_disk();
            }
        }
        let has_chores = has_leases_left || chores.iter().any(|chore| matches!(chore, Ok(true)));
        if due.is_empty() {
            let pause_ms = if has_chores { CHORE_PAUSE_MS } else { INTERVAL_MS };
            let next_ms = later.first().map_or(i64::MAX, |(_, at)| *at).min(now_ms + pause_ms);
            health.advance_sweep(next_ms);
            return Ok(next_ms - now_ms);
        }
        let ticks = due
            .into_iter()
            .map(|(id, _)| self.engine.carry_out(Command::by_system(id, Action::Tick)));
        let outcomes = join_all(ticks).await;
        // A handoff that cannot be written is no outage, and must not hold up the others' timers.
        Ok(if outcomes.iter().any(Result::is_ok) { 0 } else { INTERVAL_MS / 4 })
    }
}
