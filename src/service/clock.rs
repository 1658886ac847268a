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
    /// Wakes the sweeper.
    pub(super) alarm: Arc<Notify>,
}

impl Clock {
    pub(super) fn adjust(&self, database_ms: i64) -> i64 {
        database_ms + self.offset_ms.load(Ordering::Relaxed)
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
