//! Bounds the processor time and the stack that one check may take.
//!
//! The validator cannot be interrupted, but it reads the value through our own accessors. They
//! count their work here, and leave by unwinding when the time is up.

use std::{cell::Cell, panic, time::Duration};

use nix::time::{ClockId, clock_gettime};

/// Why a check was given up.
#[derive(Debug)]
pub struct TooCostly(pub String);

/// Work between looks at the clock, in units of about one comparison.
const STRIDE: usize = 2048;

thread_local! {
    /// The limit, and this thread's processor time when it was first looked at.
    static BUDGET: Cell<Option<(Duration, Option<Duration>)>> = const { Cell::new(None) };
    /// The stack that must be free whenever the validator looks at the value.
    static RESERVE_BYTES: Cell<usize> = const { Cell::new(0) };
    static WORK: Cell<usize> = const { Cell::new(0) };
}

pub fn within_budget<T>(limit: Duration, check: impl FnOnce() -> T) -> Result<T, TooCostly> {
    BUDGET.set(Some((limit, None)));
    WORK.set(0);
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(check));
    BUDGET.set(None);
    RESERVE_BYTES.set(0);
    outcome.map_err(|payload| match payload.downcast::<TooCostly>() {
        Ok(cause) => *cause,
        Err(_) => TooCostly("the schema could not be applied to it".into()),
    })
}

/// Applies a schema. Between two looks at the value, the validator can recurse through every
/// reference in the schema, so the stack is made to hold that much more than it has used.
pub fn with_stack_for<T>(schema_bytes: usize, apply: impl FnOnce() -> T) -> T {
    let reserve = schema_bytes * 256 + (128 << 10);
    stacker::maybe_grow(reserve + (1 << 20), reserve + (8 << 20), || {
        RESERVE_BYTES.set(reserve);
        apply()
    })
}

pub fn check_stack() {
    if stacker::remaining_stack().is_some_and(|free| free < RESERVE_BYTES.get()) {
        give_up("the schema's references nest too deeply for it");
    }
}

pub fn charge(work: usize) {
    let total = WORK.get().saturating_add(work);
    WORK.set(if total < STRIDE { total } else { 0 });
    if total >= STRIDE {
        look_at_clock();
    }
}

/// For work whose cost is not known beforehand.
pub fn look_at_clock() {
    let Some((limit, started)) = BUDGET.get() else { return };
    // Processor time, so that a busy machine does not refuse what an idle one accepts.
    let now =
        clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default();
    let started = started.unwrap_or(now);
    BUDGET.set(Some((limit, Some(started))));
    if now.saturating_sub(started) > limit {
        let limit = humantime::format_duration(limit);
        give_up(format!("checking it takes longer than the limit max_check_time of {limit}"));
    }
}

/// Leaves the check. Unlike a panic, this runs no hook and prints nothing.
pub fn give_up(cause: impl Into<String>) -> ! {
    panic::resume_unwind(Box::new(TooCostly(cause.into())))
}
