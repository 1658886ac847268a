//! The database's time, which a test can move forward.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use tokio::sync::Notify;

/// The database's time, plus an offset.
#[derive(Clone, Default)]
pub struct Clock {
    offset_ms: Arc<AtomicI64>,
    /// Stands in for this machine's clock.
    source: Option<Arc<dyn Fn() -> i64 + Send + Sync>>,
    /// Wakes the sweeper.
    pub(super) alarm: Arc<Notify>,
}

impl Clock {
    /// The time of a transaction. Without a time from the database, it is this machine's.
    pub(super) fn adjust(&self, database_ms: Option<i64>) -> i64 {
        self.unadjusted_ms(database_ms) + self.offset_ms.load(Ordering::Relaxed)
    }

    pub(super) fn unadjusted_ms(&self, database_ms: Option<i64>) -> i64 {
        let machine_ms = || jiff::Timestamp::now().as_millisecond();
        database_ms
            .unwrap_or_else(|| self.source.as_ref().map_or_else(machine_ms, |source| source()))
    }

    /// This machine's time, for what no transaction depends on.
    pub(crate) fn now_ms(&self) -> i64 {
        self.adjust(None)
    }

    #[cfg(feature = "testing")]
    pub(crate) fn reading(source: Arc<dyn Fn() -> i64 + Send + Sync>) -> Self {
        Self { source: Some(source), ..Self::default() }
    }

    /// Moves the clock, as a correction of a machine's clock would.
    #[cfg(feature = "testing")]
    pub fn step_back(&self, period: std::time::Duration) {
        self.offset_ms.fetch_sub(period.as_millis() as i64, Ordering::Relaxed);
        self.alarm.notify_one();
    }

    /// Moves time forward, and fires the timers that are then due.
    #[cfg(feature = "testing")]
    pub fn advance(&self, period: std::time::Duration) {
        self.offset_ms.fetch_add(
            crate::contract::limits::millis(crate::contract::period::Period(period)),
            Ordering::Relaxed,
        );
        self.alarm.notify_one();
    }
}
