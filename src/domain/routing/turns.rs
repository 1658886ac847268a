//! The order in which one agent gets its work.

use crate::{
    contract::proto::v1::Priority,
    domain::{audit, stored::Record},
};
use std::collections::BTreeMap;

/// A handoff's place in a queue.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueEntry {
    /// Lower goes first.
    pub rank: i64,
    pub sender: String,
    /// Stands for the fairness key, which is kept nowhere that erasure does not reach.
    pub lane: String,
    /// Ids sort by age.
    pub handoff_id: String,
    /// An attempt on its route has failed.
    pub has_failed: bool,
}

/// Who was served last.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turns {
    pub last_sender: String,
    /// The lane in which each sender was last served. The common lane is left out.
    pub(super) last_lanes: BTreeMap<String, String>,
}

impl Turns {
    pub fn note(&mut self, sender: String, lane: String) {
        _ = match lane == QueueEntry::COMMON_LANE {
            true => self.last_lanes.remove(&sender),
            false => self.last_lanes.insert(sender.clone(), lane),
        };
        self.last_sender = sender;
    }

    pub fn last_lane(&self, sender: &str) -> &str {
        self.last_lanes.get(sender).map_or("", String::as_str)
    }
}

impl QueueEntry {
    /// For work with no fairness key. It sorts last, so a sender's first row shows whether it has keys.
    pub const COMMON_LANE: &str = "~";
    pub const LAST_RANK: i64 = Priority::Critical as i64 - Priority::Low as i64;

    pub fn of(record: &Record) -> Self {
        let handoff = record.handoff();
        let rank = i64::from(Priority::Critical as i32 - handoff.priority);
        let lane = match handoff.fairness_key.as_str() {
            "" => Self::COMMON_LANE.to_owned(),
            key => hex::encode(Vec::from_iter(audit::hash(key.as_bytes()).into_iter().take(8))),
        };
        let has_failed = !record.position().failed_by.is_empty();
        Self {
            rank,
            sender: handoff.sender.clone(),
            lane,
            handoff_id: handoff.id.clone(),
            has_failed,
        }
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

/// Higher priority first. Within a priority the senders take turns, within a sender its lanes, and
/// each lane gives its oldest.
pub fn in_turn(mut entries: Vec<QueueEntry>, turns: &Turns) -> Vec<QueueEntry> {
    entries.sort_unstable();
    entries.dedup();
    let mut places = Vec::new();
    for own in entries.chunk_by(|a, b| (a.rank, &a.sender) == (b.rank, &b.sender)) {
        let lanes = own.chunk_by(|a, b| a.lane == b.lane);
        let mut own: Vec<_> = lanes.flat_map(|lane| lane.iter().enumerate()).collect();
        own.sort_by_key(|(round, entry)| {
            (*round, entry.lane.as_str() <= turns.last_lane(&entry.sender))
        });
        places.extend(own.into_iter().map(|(_, entry)| entry).enumerate());
    }
    places.sort_by_key(|(round, entry)| (entry.rank, *round, entry.sender <= turns.last_sender));
    places.into_iter().map(|(_, entry)| entry.clone()).collect()
}
