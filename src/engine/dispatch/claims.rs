//! Locks and loads what the lines are likely to need. What another replica has locked is passed over.

use std::collections::BTreeSet;

use super::{
    Dispatch, Findings,
    fairness::{Line, Verdict, deal, rivals},
};
use crate::{
    domain::lifecycle::WorkingSet,
    engine::{
        Queue, reading,
        storage::{Lock, StorageResult, Transaction},
        waiters::Waiter,
    },
};

/// How often work that is locked is replaced by the next in line.
const ROUNDS: usize = 3;

impl Dispatch<'_> {
    pub(super) async fn claim(
        &self,
        transaction: &mut impl Transaction,
        working_set: &mut WorkingSet,
        queues: &[Queue],
        lines: &mut Vec<Line<'_>>,
        findings: &mut Findings,
    ) -> StorageResult<()> {
        let limited: BTreeSet<_> =
            lines.iter().map(|line| line.agent).filter(|agent| self.is_limited(agent)).collect();
        let locked = transaction.try_lock(Lock::Agent, owned(&limited), usize::MAX).await?;
        findings.is_unsettled |= locked.len() < limited.len();
        lines.retain(|line| {
            !limited.contains(line.agent) || locked.iter().any(|agent| agent == line.agent)
        });

        let agents: BTreeSet<_> = lines.iter().map(|line| line.agent).collect();
        reading::restraints(transaction, working_set, owned(&agents), self.env).await?;
        lines.retain(|line| {
            let left = working_set.throttled_for(self.env, line.agent);
            findings.blocked.extend(left.map(|left| (line.agent.to_owned(), Some(left))));
            left.is_none()
        });
        for line in lines.iter_mut() {
            self.hold_back(line, transaction, working_set, queues, findings).await?;
        }
        let weighed = rivals(lines).into_iter().chain(limited).collect();
        reading::loads(transaction, working_set, owned(&weighed), self.env).await?;
        lines.iter_mut().for_each(|line| line.load = working_set.load_of(line.agent));

        if self.is_shared {
            self.set_repeats_aside(transaction, lines, findings).await?;
        }
        let mut claimed = BTreeSet::new();
        for _ in 0..ROUNDS {
            let mut wanted = self.shortlist(lines);
            wanted.retain(|id| working_set.get(id).is_none() && !claimed.contains(id));
            claimed.extend(
                transaction
                    .try_lock(Lock::Tree, wanted.iter().cloned().collect(), usize::MAX)
                    .await?,
            );
            wanted.retain(|id| !claimed.contains(id));
            if wanted.is_empty() {
                break;
            }
            // The other replica may yet fail, so what is passed over is looked at again.
            findings.is_unsettled = true;
            lines
                .iter_mut()
                .for_each(|line| line.entries.retain(|entry| !wanted.contains(&entry.handoff_id)));
        }
        reading::with_ancestors(transaction, working_set, claimed.into_iter().collect()).await
    }

    fn is_limited(&self, agent: &str) -> bool {
        agent.split_once('/').is_some_and(|(namespace, name)| self.env.is_limited(namespace, name))
    }

    /// The work that would be handed out if nothing were refused.
    fn shortlist(&self, lines: &[Line<'_>]) -> BTreeSet<String> {
        let mut ids = BTreeSet::new();
        deal(&mut lines.to_vec(), self.bounds.deliveries, |_, entry| {
            ids.insert(entry.handoff_id.clone());
            Verdict::Taken
        });
        // An agent that turns out to be full still tries each handoff that its leases wait for.
        let limited = lines.iter().filter(|line| self.is_limited(line.agent));
        let awaited = limited.flat_map(|line| &line.entries).filter(|entry| entry.rank < 0);
        ids.extend(awaited.map(|entry| entry.handoff_id.clone()));
        ids
    }

    /// A call that was cut may still wait here while its repeat is served by another replica. Takes the
    /// waiters for which that may be so out of their lines, so that their requests are looked up again.
    async fn set_repeats_aside(
        &self,
        transaction: &mut impl Transaction,
        lines: &mut [Line<'_>],
        findings: &mut Findings,
    ) -> StorageResult<()> {
        let key_of = |waiter: &Waiter| {
            waiter.request_key.clone().filter(|_| !self.waiters.arrivals.contains(&waiter.id))
        };
        lines.iter_mut().for_each(|line| line.waiters.truncate(line.entries.len()));
        let keys = lines.iter().flat_map(|line| &line.waiters).filter_map(|waiter| key_of(waiter));
        let claimed = transaction.try_lock(Lock::Name, keys.collect(), usize::MAX).await?;
        let served = transaction.requests(claimed.clone()).await?;
        let fresh: BTreeSet<_> =
            claimed.into_iter().filter(|key| !served.contains_key(key)).collect();
        for line in lines {
            line.waiters.retain(|waiter| {
                let is_fresh = key_of(waiter).is_none_or(|key| fresh.contains(&key));
                findings.doubtful.extend((!is_fresh).then(|| waiter.id.clone()));
                findings.is_unsettled |= !is_fresh;
                is_fresh
            });
        }
        Ok(())
    }
}

fn owned(agents: &BTreeSet<&str>) -> Vec<String> {
    agents.iter().map(|&agent| agent.to_owned()).collect()
}
