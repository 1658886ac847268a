//! Reads the queues that are worth a look, and lines their work up for some of the agents that wait.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Dispatch, Findings, fairness::Line};
use crate::{
    domain::{
        lifecycle::WorkingSet,
        routing::{QueueEntry, ancestry, in_turn},
    },
    engine::{
        bounds::MAX_JOBS,
        storage::{Front, Queue, StorageResult, Transaction},
        waiters::{Lending, Waiter, WaiterId},
    },
};

/// Queues up to this much longer than what is wanted are read whole.
const SHORT: usize = 64;
/// Besides an agent for each handoff, this many more are weighed for it, in the order of their turns.
const MORE_AGENTS: usize = 16;
/// A line is this much longer than its waiters, for the work that others take first.
const MORE_ENTRIES: usize = 32;
/// Of an agent's long queues, this many are read: those with the most urgent and oldest work.
const MAX_LONG_QUEUES: usize = 32;

impl<'a> Dispatch<'a> {
    pub(super) async fn read_lines(
        &self,
        transaction: &mut impl Transaction,
        working_set: &WorkingSet,
        findings: &mut Findings,
    ) -> StorageResult<(Vec<Queue>, Vec<Line<'a>>)> {
        let waiters = self.waiters;
        let is_lender = |id: &&WaiterId| waiters.get(id).is_some_and(|it| it.lending.is_some());
        let (new_lenders, arrivals): (Vec<_>, Vec<_>) =
            waiters.arrivals.iter().partition(is_lender);
        let lenders: BTreeSet<_> =
            new_lenders.into_iter().chain(waiters.woken_lenders.iter().take(MAX_JOBS)).collect();
        let mut woken: Vec<_> =
            waiters.woken_routes.iter().map(|(route, since)| (since, route.clone())).collect();
        woken.sort_unstable();
        let queued =
            working_set.newly_queued().map(|(record, audience)| audience.route(&record.namespace));
        let woken = woken.into_iter().take(MAX_JOBS).map(|(_, route)| route);
        let woken: BTreeSet<_> =
            woken.chain(queued.filter(|route| waiters.by_route.contains_key(route))).collect();
        let asking = arrivals.iter().chain(&lenders).filter_map(|id| waiters.agents.get(&id.agent));
        let routes: BTreeSet<_> =
            asking.flat_map(|own| &own.routes).chain(&woken).cloned().collect();

        let unknown = routes.iter().filter(|route| !waiters.empty_routes.contains(*route));
        let mut queues =
            transaction.queues(unknown.cloned().collect(), arrivals.len() + SHORT).await?;
        let mut lines = self.lend(transaction, &queues, &lenders, findings).await?;
        add_changes(&mut queues, working_set, &routes);
        findings.routes = routes.into_iter().map(|route| (route, false)).collect();

        let mut agents: BTreeSet<_> = arrivals.iter().map(|id| id.agent.as_str()).collect();
        for queue in queues.iter().filter(|queue| woken.contains(&queue.id.route)) {
            if agents.len() >= 2 * MAX_JOBS {
                findings.is_unsettled = true;
                break;
            }
            agents.extend(self.next_in_turn(queue));
        }
        let mut own_lines: Vec<_> =
            agents.into_iter().filter_map(|agent| self.empty_line(agent)).collect();
        let (all_waiters, mut fronts) =
            (own_lines.iter().map(|line| line.waiters.len()).sum::<usize>(), BTreeMap::new());
        for line in &mut own_lines {
            let others = all_waiters - line.waiters.len()
                + if self.is_shared { line.waiters.len() } else { 0 };
            let wanted = line.waiters.len() + others.min(MORE_ENTRIES);
            self.fill(line, wanted, transaction, &queues, &mut fronts).await?;
        }
        // An ordinary waiter goes before a lent slot of the same agent.
        own_lines.append(&mut lines);
        own_lines.retain(|line| !line.entries.is_empty());
        Ok((queues, own_lines))
    }

    fn is_waiting(&self, waiter: &Waiter) -> bool {
        !waiter.reply.is_closed() && !self.answered.contains(&waiter.id.serial)
    }

    /// How many ancestors of a queue's work an agent holds, if it may take that work.
    pub(super) fn standing(&self, agent: &str, queue: &Queue) -> Option<u32> {
        let (namespace, name) = agent.split_once('/')?;
        let state = self.env.registry.namespaces.get(namespace)?;
        let is_own = queue.id.route.split_once('/')?.0 == namespace;
        let held = queue.audience.held_ancestors.get(name).copied().unwrap_or(0);
        (is_own && queue.audience.admits(name, state)).then_some(held)
    }

    /// The agents that are weighed for a queue's work. Their number does not grow with those that wait.
    fn next_in_turn(&self, queue: &Queue) -> Vec<&'a str> {
        let waiters = self.waiters;
        let is_open = |agent: &&str| {
            let own = waiters.agents.get(*agent).filter(|_| self.standing(agent, queue).is_some());
            own.is_some_and(|own| own.waiters.values().any(|waiter| self.is_waiting(waiter)))
        };
        let waiting = waiters.by_route.get(&queue.id.route).into_iter().flatten();
        let ready =
            waiting.take_while(|(is_blocked, ..)| !is_blocked).map(|(.., agent)| agent.as_str());
        let count = if queue.is_whole { queue.entries.len().min(MAX_JOBS) } else { MORE_ENTRIES };
        let (namespace, _) = queue.id.route.split_once('/').unwrap_or_default();
        let holders = queue.audience.held_ancestors.keys();
        let holders =
            holders.filter_map(|name| waiters.agents.get_key_value(&format!("{namespace}/{name}")));
        let holders = holders.map(|(agent, _)| agent.as_str()).filter(is_open);
        ready.filter(is_open).take(count + MORE_AGENTS).chain(holders).collect()
    }

    fn empty_line(&self, agent: &'a str) -> Option<Line<'a>> {
        let own = self.waiters.agents.get(agent)?;
        let waiters = own.waiters.values().filter(|waiter| self.is_waiting(waiter));
        let waiters: VecDeque<_> = waiters.take(self.bounds.deliveries).collect();
        let line = Line {
            agent,
            waiters,
            entries: VecDeque::new(),
            load: 0,
            turn: own.turn,
            is_full: false,
        };
        (!line.waiters.is_empty()).then_some(line)
    }

    /// Merges the queues that the line's agent may take from, as if they were one.
    async fn fill(
        &self,
        line: &mut Line<'a>,
        wanted: usize,
        transaction: &mut impl Transaction,
        queues: &[Queue],
        fronts: &mut BTreeMap<Front, Vec<QueueEntry>>,
    ) -> StorageResult<()> {
        let Some(own) = self.waiters.agents.get(line.agent) else { return Ok(()) };
        let (mut entries, mut long) = (Vec::new(), Vec::new());
        for queue in queues.iter().filter(|queue| own.routes.contains(&queue.id.route)) {
            let Some(held) = self.standing(line.agent, queue) else { continue };
            let mut known = queue.entries.iter().map(|entry| entry.clone().for_holder_of(held));
            match queue.is_whole {
                true => entries.extend(known),
                false => long
                    .extend(known.next().map(|first| (first.rank, first.handoff_id, queue, held))),
            }
        }
        long.sort_unstable_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        for (_, _, queue, held) in long.into_iter().take(MAX_LONG_QUEUES) {
            let front = Front {
                queue: queue.id.clone(),
                wanted,
                turns: own.turns.clone(),
                first_rank: queue.entries.first().map_or(0, |first| first.rank),
                is_of_each_rank: held > 0,
            };
            if !fronts.contains_key(&front) {
                fronts.insert(front.clone(), transaction.front(&front).await?);
            }
            entries.extend(
                fronts
                    .get(&front)
                    .into_iter()
                    .flatten()
                    .map(|entry| entry.clone().for_holder_of(held)),
            );
        }
        line.entries = in_turn(entries, &own.turns).into_iter().take(wanted).collect();
        Ok(())
    }

    /// A line for each lent slot: its own descendants first, and then deeper work.
    async fn lend(
        &self,
        transaction: &mut impl Transaction,
        queues: &[Queue],
        ids: &BTreeSet<&'a WaiterId>,
        findings: &mut Findings,
    ) -> StorageResult<Vec<Line<'a>>> {
        let lenders =
            ids.iter().filter_map(|id| self.waiters.get(id)).filter(|it| self.is_waiting(it));
        let lenders: Vec<(&Waiter, &Lending)> =
            lenders.filter_map(|it| Some((it, it.lending.as_ref()?))).collect();
        let ancestry_of = |lending: &Lending| {
            ancestry(lending.held.family().ancestors.iter().chain([&lending.held.handoff().id]))
        };
        let mut found = BTreeMap::<&WaiterId, BTreeSet<(bool, String)>>::new();
        for queue in queues {
            let admitted: Vec<_> = lenders
                .iter()
                .filter(|(it, _)| self.standing(&it.id.agent, queue).is_some())
                .collect();
            if admitted.is_empty() {
                continue;
            }
            let own = transaction
                .descendants_in(&queue.id, admitted.iter().map(|(_, it)| ancestry_of(it)).collect())
                .await?;
            let depths: BTreeSet<_> = admitted
                .iter()
                .filter(|(_, it)| it.include_deeper)
                .map(|(_, it)| it.depth() as i64)
                .collect();
            let deeper = transaction.deeper_in(&queue.id, depths.into_iter().collect()).await?;
            for (waiter, lending) in admitted {
                let deeper =
                    deeper.get(&(lending.depth() as i64)).filter(|_| lending.include_deeper);
                let own = own.get(&ancestry_of(lending)).map(|id| (false, id.clone()));
                found
                    .entry(&waiter.id)
                    .or_default()
                    .extend(own.into_iter().chain(deeper.map(|id| (true, id.clone()))));
            }
        }
        findings.lenders = ids
            .iter()
            .map(|&id| (id.clone(), found.get(id).is_some_and(|it| !it.is_empty())))
            .collect();
        let line = |(waiter, _): (&'a Waiter, _)| {
            let entry =
                |(_, handoff_id)| QueueEntry { rank: -1, handoff_id, ..QueueEntry::default() };
            let entries = found.remove(&waiter.id)?.into_iter().map(entry).collect();
            let turn = self.waiters.agents.get(&waiter.id.agent)?.turn;
            Some(Line {
                agent: &waiter.id.agent,
                waiters: [waiter].into(),
                entries,
                load: 0,
                turn,
                is_full: false,
            })
        };
        Ok(lenders.into_iter().filter_map(line).collect())
    }
}

/// Brings the stored queues in line with what this transaction has done so far.
fn add_changes(queues: &mut Vec<Queue>, working_set: &WorkingSet, routes: &BTreeSet<String>) {
    for Queue { entries, audience, .. } in queues.iter_mut().filter(|queue| queue.is_whole) {
        entries.retain(|entry| {
            working_set
                .get(&entry.handoff_id)
                .is_none_or(|it| it.audience.as_ref() == Some(audience))
        });
    }
    // Behind a long queue, what this batch added must wait for its turn like the rest.
    if queues.iter().any(|queue| !queue.is_whole) {
        return;
    }
    for (record, audience) in working_set.newly_queued() {
        let (id, entry) = (audience.queue(&record.namespace), QueueEntry::of(record));
        match queues.iter_mut().find(|queue| queue.id == id) {
            Some(queue) => queue.entries.push(entry),
            None if routes.contains(&id.route) => {
                queues.push(Queue {
                    id,
                    audience: audience.clone(),
                    entries: vec![entry],
                    is_whole: true,
                });
            }
            None => {}
        }
    }
    queues.retain(|queue| !queue.entries.is_empty());
}
