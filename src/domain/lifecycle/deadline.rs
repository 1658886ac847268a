//! The default deadline is there to end work that is stuck, so it stands still while a person is asked.

use crate::{contract::proto::time::timestamp, domain::stored::Record};

/// Stops or restarts a record's clock, as what it now waits for requires.
pub fn settle(record: &mut Record, now_ms: i64) {
    let is_awaiting = record.awaits_person() || record.family().descendants_awaiting > 0;
    let stands_still = record.plan().has_default_deadline && is_awaiting && !record.is_final();
    let deadline_ms = record.deadline_from_ms(now_ms);
    if stands_still != record.time_left_ms.is_some() {
        record.time_left_ms = stands_still.then_some(deadline_ms - now_ms);
        record.handoff_mut().deadline = (!stands_still).then(|| timestamp(deadline_ms));
    }
}

/// Gives a record a deadline that runs, until it is next settled.
pub fn set(record: &mut Record, deadline_ms: i64, is_default: bool) {
    record.plan_mut().has_default_deadline = is_default;
    record.handoff_mut().deadline = Some(timestamp(deadline_ms));
    record.time_left_ms = None;
}
