//! How long to leave an endpoint alone that names no pause itself.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Since when the endpoint has taken no request.
#[derive(Default)]
pub struct Pauses(Mutex<Option<Instant>>);

impl Pauses {
    /// As long as the trouble has lasted. So pauses double, however many calls meet it at once.
    pub fn next(&self) -> Duration {
        let lasted = self.since().get_or_insert_with(Instant::now).elapsed();
        Duration::from_secs(lasted.as_secs()).clamp(FIRST_PAUSE, LONGEST_PAUSE)
    }

    pub fn reset(&self) {
        *self.since() = None;
    }

    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
