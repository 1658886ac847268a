//! The order in which one agent gets its work.

use crate::{contract::proto::v1::Priority, domain::stored::Record};

/// A handoff's place in a queue.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueEntry {
    /// Lower goes first.
    pub rank: i64,
    pub sender: String,
    /// Ids sort by age.
    pub handoff_id: String,
}

impl QueueEntry {
    pub const LAST_RANK: i64 = Priority::Critical as i64 - Priority::Low as i64;

    pub fn of(record: &Record) -> Self {
        let handoff = record.handoff();
        let rank = i64::from(Priority::Critical as i32 - handoff.priority);
        Self { rank, sender: handoff.sender.clone(), handoff_id: handoff.id.clone() }
    }

    /// Work that an agent's own leases wait for goes before every priority, the deepest first. So
    /// what an agent at its limit may still take is always at the front.
    pub fn for_holder_of(mut self, ancestors: u32) -> Self {
        if ancestors > 0 {
            self.rank = -i64::from(ancestors);
        }
        self
    }
}

/// Higher priority first. Within a priority, senders take turns from the one after `last_sender`,
/// each with its oldest.
pub fn in_turn(mut entries: Vec<QueueEntry>, last_sender: &str) -> Vec<QueueEntry> {
    entries.sort_unstable();
    entries.dedup();
    let lanes = entries.chunk_by(|a, b| (a.rank, &a.sender) == (b.rank, &b.sender));
    let mut turns: Vec<_> = lanes.flat_map(|lane| lane.iter().enumerate()).collect();
    turns.sort_by_key(|(round, entry)| (entry.rank, *round, entry.sender.as_str() <= last_sender));
    turns.into_iter().map(|(_, entry)| entry.clone()).collect()
}
