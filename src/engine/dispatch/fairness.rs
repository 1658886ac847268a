//! Who gets which work. This is the only place that decides it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{domain::routing::QueueEntry, engine::waiters::Waiter};

/// Some of one agent's waiters, longest first, and the work that is in line for them.
#[derive(Clone)]
pub struct Line<'a> {
    pub agent: &'a str,
    pub waiters: VecDeque<&'a Waiter>,
    pub entries: VecDeque<QueueEntry>,
    /// The leases that the agent holds.
    pub load: i64,
    /// Lower for an agent that was served longer ago.
    pub turn: u64,
    /// It may take only what its own leases wait for.
    pub is_full: bool,
}

/// What came of offering a handoff to a waiter.
pub enum Verdict {
    Taken,
    /// It is not there for this waiter, and the next may be.
    Gone,
    /// The agent has no room for it.
    Full,
    /// It was not read. Nothing behind it may go first.
    Unknown,
}

/// Makes offers until `deliveries` are taken or no line can move. The agent with the fewest leases
/// goes first, and of equals the one that was served longest ago.
pub fn deal<'a>(
    lines: &mut [Line<'a>],
    deliveries: usize,
    mut offer: impl FnMut(&'a Waiter, &QueueEntry) -> Verdict,
) {
    let (mut taken, mut last_turn) =
        (BTreeSet::new(), lines.iter().map(|line| line.turn).max().unwrap_or(0));
    let mut ready: BTreeSet<_> =
        lines.iter().zip(0..).map(|(line, index)| (line.load, line.turn, index)).collect();
    while let Some((.., index)) = ready.pop_first().filter(|_| taken.len() < deliveries) {
        let Some(line): Option<&mut Line<'a>> = lines.get_mut(index) else { continue };
        let (Some(&waiter), Some(entry)) = (line.waiters.front(), line.entries.pop_front()) else {
            continue;
        };
        if line.is_full && entry.rank >= 0 {
            continue;
        }
        match if taken.contains(&entry.handoff_id) { Verdict::Gone } else { offer(waiter, &entry) }
        {
            Verdict::Taken => {
                line.waiters.pop_front();
                last_turn += 1;
                (line.load, line.turn) = (line.load + 1, last_turn);
                taken.insert(entry.handoff_id);
            }
            Verdict::Gone => {}
            Verdict::Full => line.is_full = true,
            Verdict::Unknown => continue,
        }
        ready.insert((line.load, line.turn, index));
    }
}

/// The agents that have work in line which is also in line for another.
pub fn rivals<'a>(lines: &[Line<'a>]) -> BTreeSet<&'a str> {
    let (mut first_for, mut rivals) = (BTreeMap::new(), BTreeSet::new());
    for line in lines {
        for entry in &line.entries {
            let first = *first_for.entry(&entry.handoff_id).or_insert(line.agent);
            if first != line.agent {
                rivals.extend([first, line.agent]);
            }
        }
    }
    rivals
}
