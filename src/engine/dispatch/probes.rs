//! The lines of agents that are paused, or whose breakers have tripped.

use super::{Dispatch, Findings, fairness::Line};
use crate::{
    domain::{lifecycle::WorkingSet, routing::QueueEntry, stored::Breaker},
    engine::{Front, Queue, StorageResult, Transaction},
};

/// A probe is chosen among this many of a long queue's first turns.
const PROBES_WEIGHED: usize = 256;
/// This many probes are lined up, in case another replica takes the first.
const PROBES_IN_LINE: usize = 4;
const MAX_QUEUES: usize = 32;

impl Dispatch<'_> {
    /// Leaves such an agent the work that its own leases wait for, and a probe if one is due.
    pub(super) async fn hold_back(
        &self,
        line: &mut Line<'_>,
        transaction: &mut impl Transaction,
        working_set: &WorkingSet,
        queues: &[Queue],
        findings: &mut Findings,
    ) -> StorageResult<()> {
        let (now_ms, breaker) = (self.env.now_ms, working_set.breaker(line.agent));
        let (is_paused, held_for) =
            (self.env.is_paused(line.agent), breaker.and_then(|it| it.holds_for(now_ms)));
        let probing = breaker.filter(|breaker| breaker.wants_probe(now_ms) && !is_paused);
        let is_restrained = is_paused || held_for.is_some() || probing.is_some();
        if !is_restrained || line.entries.iter().all(|entry| entry.rank < 0) {
            return Ok(());
        }
        line.entries.retain(|entry| entry.rank < 0);
        match probing {
            Some(breaker) => {
                line.entries.extend(self.probes(line.agent, breaker, transaction, queues).await?)
            }
            None => _ = findings.blocked.insert(line.agent.to_owned(), held_for),
        }
        Ok(())
    }

    async fn probes(
        &self,
        agent: &str,
        breaker: &Breaker,
        transaction: &mut impl Transaction,
        queues: &[Queue],
    ) -> StorageResult<Vec<QueueEntry>> {
        let own = queues.iter().filter(|queue| self.standing(agent, queue) == Some(0));
        let mut entries = Vec::new();
        for queue in own.take(MAX_QUEUES) {
            entries.extend(match queue.is_whole {
                true => queue.entries.clone(),
                false => {
                    let front = Front {
                        queue: queue.id.clone(),
                        wanted: PROBES_WEIGHED,
                        turns: breaker.turns(),
                        first_rank: 0,
                        is_of_each_rank: true,
                    };
                    transaction.front(&front).await?
                }
            });
        }
        breaker.order_probes(&mut entries);
        entries.truncate(PROBES_IN_LINE);
        Ok(entries)
    }
}
