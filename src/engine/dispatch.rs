//! Hands queued work to the receivers that wait, within the batch's transaction.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    committed::newly_queued,
    reading::with_ancestors,
    storage::{Lock, StorageResult, Transaction},
    waiters::{AgentWaiters, Waiter, WaiterId, Waiters},
};
use crate::{
    contract::{error::Result, proto::v1::ErrorReason},
    domain::{
        lifecycle::{Action, Command, Env, Outcome, WorkingSet},
        routing::{QueueEntry, in_turn},
    },
};

/// Bounds one transaction. The rest is handed out by the next.
const MAX_PER_AGENT: usize = 256;

/// One agent's waiters, and the work in line for them.
struct Line<'a> {
    agent: String,
    waiters: VecDeque<&'a Waiter>,
    entries: VecDeque<QueueEntry>,
    is_whole_queue: bool,
    is_limited: bool,
    /// Its limit has kept it from some work.
    is_full: bool,
    last_sender: Option<String>,
    /// When it was last served, so that agents with equal loads take turns.
    turn: u64,
}

/// `served` holds the waiters that already have their outcome, and gets the others that find work.
pub async fn run(
    transaction: &mut impl Transaction,
    is_shared: bool,
    env: Env<'_>,
    working_set: &mut WorkingSet,
    waiters: &mut Waiters,
    served: &mut Vec<(WaiterId, Result<Outcome>)>,
) -> StorageResult<()> {
    let mut fresh: BTreeMap<_, Vec<QueueEntry>> =
        waiters.pending.iter().map(|agent| (agent.clone(), Vec::new())).collect();
    for (agent, entry) in newly_queued(working_set) {
        fresh.entry(agent).or_default().push(entry);
    }
    let answered: BTreeSet<_> = served.iter().map(|(id, _)| id.serial).collect();
    let mut lines = Vec::new();
    for (agent, fresh) in fresh {
        if let Some(waiting) =
            waiters.agents.get(&agent).filter(|waiting| !waiting.waiters.is_empty())
        {
            lines.push(line_up(transaction, env, agent, waiting, fresh, &answered).await?);
        }
    }
    let limited = lines.iter().filter(|line| line.is_limited && !line.entries.is_empty());
    let counted = transaction
        .try_lock(Lock::Agent, limited.map(|line| line.agent.clone()).collect(), usize::MAX)
        .await?;
    for line in lines.iter_mut().filter(|line| {
        line.is_limited && !line.entries.is_empty() && !counted.contains(&line.agent)
    }) {
        (line.entries, line.is_whole_queue) = (VecDeque::new(), false);
    }
    let with_work =
        lines.iter().filter(|line| !line.entries.is_empty()).map(|line| line.agent.clone());
    let throttles = transaction.throttles(with_work.collect()).await?;
    working_set.stored_throttles.extend(throttles);
    for line in lines.iter_mut().filter(|line| !line.entries.is_empty()) {
        if working_set.throttled_for(env, &line.agent).is_some() {
            (line.entries, line.is_full) = (VecDeque::new(), true);
        }
    }
    let doubtful =
        set_repeats_aside(transaction, is_shared, &mut lines, &waiters.newcomers).await?;
    let mut claimed = Vec::new();
    for line in &mut lines {
        claimed.extend(line.claim(transaction, working_set).await?);
    }
    with_ancestors(transaction, working_set, claimed).await?;
    let is_contested = |entry: &QueueEntry| {
        working_set.get(&entry.handoff_id).is_some_and(|record| record.queued_for.len() > 1)
    };
    let weighed = lines.iter().filter(|line| {
        !line.entries.is_empty() && (line.is_limited || line.front().any(is_contested))
    });
    let loads = transaction.loads(weighed.map(|line| line.agent.clone()).collect()).await?;
    working_set.stored_loads.extend(loads);

    while let Some(line) = lines
        .iter_mut()
        .filter(|line| line.can_move(working_set))
        .min_by_key(|line| (working_set.load_of(&line.agent), line.turn))
    {
        if let Some(delivery) = serve_next(line, env, working_set) {
            waiters.turns += 1;
            line.turn = waiters.turns;
            served.push((delivery.0, Ok(delivery.1)));
        }
    }
    let finding = |line: Line<'_>| {
        (
            line.is_whole_queue && line.entries.is_empty(),
            line.is_full,
            line.agent,
            line.last_sender,
            line.turn,
        )
    };
    let findings: Vec<_> = lines.into_iter().map(finding).collect();
    waiters.plans.doubtful = doubtful;
    waiters.plans.involved.extend(served.iter().map(|(id, _)| id.clone()));
    for (is_drained, is_full, agent, last_sender, turn) in findings {
        if let Some((waiting, last_sender)) = waiters.agents.get_mut(&agent).zip(last_sender) {
            (waiting.last_sender, waiting.turn) = (last_sender, turn);
        }
        match (is_full, is_drained) {
            (true, _) => {
                waiters.plans.throttled.extend(
                    working_set.throttled_for(env, &agent).map(|left| (agent.clone(), left)),
                );
                waiters.plans.full.push(agent);
            }
            (_, true) => waiters.plans.drained.push(agent),
            _ => {}
        }
    }
    Ok(())
}

/// A call that was cut may still wait here while its repeat is served by another replica. Takes the
/// waiters for which that may be so out of their lines, so that their requests are looked up again.
async fn set_repeats_aside(
    transaction: &mut impl Transaction,
    is_shared: bool,
    lines: &mut [Line<'_>],
    looked_up: &[WaiterId],
) -> StorageResult<Vec<WaiterId>> {
    if !is_shared {
        return Ok(Vec::new());
    }
    let looked_up: BTreeSet<_> = looked_up.iter().map(|id| id.serial).collect();
    let key_of = |waiter: &Waiter| {
        waiter.request_key.clone().filter(|_| !looked_up.contains(&waiter.id.serial))
    };
    lines.iter_mut().for_each(|line| line.waiters.truncate(line.entries.len()));
    let keys =
        lines.iter().flat_map(|line| &line.waiters).filter_map(|waiter| key_of(waiter)).collect();
    let claimed = transaction.try_lock(Lock::Name, keys, usize::MAX).await?;
    let served = transaction.requests(claimed.clone()).await?;
    let fresh: BTreeSet<_> = claimed.into_iter().filter(|key| !served.contains_key(key)).collect();
    let mut doubtful = Vec::new();
    for line in lines {
        line.waiters.retain(|waiter| {
            let is_fresh = key_of(waiter).is_none_or(|key| fresh.contains(&key));
            doubtful.extend((!is_fresh).then(|| waiter.id.clone()));
            is_fresh
        });
    }
    Ok(doubtful)
}

impl Line<'_> {
    /// The work that it may come to. A limit can make it pass over some of what its own leases wait for.
    fn front(&self) -> impl Iterator<Item = &QueueEntry> {
        let is_near = |(index, entry): &(usize, &QueueEntry)| {
            *index < self.waiters.len() || (self.is_limited && entry.rank < 0)
        };
        self.entries.iter().enumerate().take_while(is_near).map(|(_, entry)| entry)
    }

    /// Locks the work at its front, passing over what another replica is handing out. Gives the ids
    /// that are to be loaded.
    async fn claim(
        &mut self,
        transaction: &mut impl Transaction,
        working_set: &WorkingSet,
    ) -> StorageResult<Vec<String>> {
        let is_unloaded = |entry: &&QueueEntry| working_set.get(&entry.handoff_id).is_none();
        let wanted = self.front().filter(is_unloaded).count();
        let ids =
            self.entries.iter().filter(is_unloaded).map(|entry| entry.handoff_id.clone()).collect();
        let claimed = transaction.try_lock(Lock::Tree, ids, wanted).await?;
        let (mut left, count) = (claimed.iter().peekable(), self.entries.len());
        let is_short = claimed.len() < wanted;
        self.entries.retain(|entry| {
            let is_untried = left.peek().is_none() && !is_short;
            !is_unloaded(&entry)
                || is_untried
                || left.next_if(|id| **id == entry.handoff_id).is_some()
        });
        // The other replica may yet fail, so what was passed over is looked at again.
        self.is_whole_queue &= self.entries.len() == count;
        Ok(claimed)
    }

    fn can_move(&self, working_set: &WorkingSet) -> bool {
        let is_open = |entry: &QueueEntry| {
            working_set.get(&entry.handoff_id).is_some() && (!self.is_full || entry.rank < 0)
        };
        !self.waiters.is_empty() && self.entries.front().is_some_and(is_open)
    }
}

async fn line_up<'a>(
    transaction: &mut impl Transaction,
    env: Env<'_>,
    agent: String,
    waiting: &'a AgentWaiters,
    fresh: Vec<QueueEntry>,
    answered: &BTreeSet<u64>,
) -> StorageResult<Line<'a>> {
    let is_waiting =
        |waiter: &&Waiter| !waiter.reply.is_closed() && !answered.contains(&waiter.id.serial);
    let waiters: VecDeque<_> =
        waiting.waiters.values().filter(is_waiting).take(MAX_PER_AGENT).collect();
    let (mut entries, mut is_whole_queue) = (Vec::new(), true);
    if !waiting.is_drained {
        let front = transaction.front(&agent, waiters.len(), &waiting.last_sender).await?;
        (entries, is_whole_queue) = (front.entries, front.is_whole_queue);
    }
    // Behind a long queue, what this batch added must wait for its turn like the rest.
    if is_whole_queue {
        entries.extend(fresh);
    }
    let is_limited = waiters
        .front()
        .is_some_and(|waiter| env.is_limited(&waiter.caller.namespace, &waiter.caller.name));
    Ok(Line {
        is_limited,
        is_full: false,
        turn: waiting.turn,
        agent,
        waiters,
        entries: in_turn(entries, &waiting.last_sender).into(),
        is_whole_queue,
        last_sender: None,
    })
}

/// Takes the first work off a line, and gives it to the first waiter if it may have it.
fn serve_next(
    line: &mut Line<'_>,
    env: Env<'_>,
    working_set: &mut WorkingSet,
) -> Option<(WaiterId, Outcome)> {
    let (entry, waiter) = (line.entries.pop_front()?, *line.waiters.front()?);
    // Another agent, or another replica, may have taken it just now.
    working_set.get(&entry.handoff_id)?.queued_for.get(&waiter.caller.name)?;
    let command = Command {
        caller: waiter.caller.clone(),
        handoff_id: entry.handoff_id,
        request_key: waiter.request_key.clone(),
        action: Action::Receive(waiter.terms),
    };
    match working_set.apply(env, &command) {
        Ok(outcome) => {
            line.waiters.pop_front();
            line.last_sender = Some(entry.sender);
            return Some((waiter.id.clone(), outcome));
        }
        Err(error) if error.reason() == ErrorReason::Overloaded => line.is_full = true,
        // Its time may have run out. A tick takes it off the queue, so it blocks nothing behind it.
        Err(_) => _ = working_set.apply(env, &Command::by_system(command.handoff_id, Action::Tick)),
    }
    None
}
