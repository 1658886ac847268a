//! Fills a working set with what its commands need.

use std::collections::BTreeSet;

use super::{
    bounds::MAX_JOBS,
    storage::{Lock, Requests, StorageResult, Transaction, lock_on_file},
};
use crate::domain::{
    lifecycle::{Action, Command, Env, WorkingSet},
    routing::qualified,
};

/// How long a breaker that another replica has locked is taken to hold.
const CONTENTION_MS: i64 = 50;

/// Locks and loads the handoffs that the commands name or repeat. Gives the requests that are known.
pub async fn for_commands(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    commands: &[&Command],
    mut keys: Vec<String>,
) -> StorageResult<Requests> {
    keys.extend(commands.iter().filter_map(|command| command.request_key.clone()));
    let tasks: Vec<_> = commands.iter().filter_map(|command| command.task_needed()).collect();
    let files: Vec<_> = commands.iter().flat_map(|command| command.files_needed()).collect();
    let file_locks: Vec<_> = files.iter().map(|file| lock_on_file(file)).collect();
    transaction.lock(Lock::Name, [&keys[..], &tasks, &file_locks].concat()).await?;
    working_set.stored_files = transaction.stored_files(files).await?;
    let requests = transaction.requests(keys).await?;
    let claims = transaction.task_claims(tasks).await?;
    let named = commands.iter().flat_map(|command| command.handoffs_needed());
    let repeated = requests.values().map(|(id, _)| id.as_str());
    let holders = claims.iter().map(|(_, claim)| claim.handoff_id.as_str());
    let ids: Vec<_> = named.chain(repeated).chain(holders).map(str::to_owned).collect();
    transaction.lock(Lock::Tree, ids.clone()).await?;
    with_ancestors(transaction, working_set, ids).await?;
    working_set.load_tasks(claims);
    let names = commands.iter().filter_map(|command| command.once_needed()).collect();
    working_set.onces = transaction.onces(names).await?;
    Ok(requests)
}

/// Reads what limits the agents that ask for a handoff by its id, or send at a bounded rate.
pub async fn for_callers(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    commands: &[&Command],
    env: Env<'_>,
) -> StorageResult<()> {
    let (mut receivers, mut limited) = (Vec::new(), Vec::new());
    for Command { caller, .. } in
        commands.iter().filter(|it| matches!(it.action, Action::Receive(_)))
    {
        let agent = qualified(&caller.namespace, &caller.name);
        limited.extend(env.is_limited(&caller.namespace, &caller.name).then(|| agent.clone()));
        receivers.push(agent);
    }
    let rated = commands.iter().filter(|command| command.counts_as_send());
    let senders: Vec<_> =
        rated.map(|it| qualified(&it.caller.namespace, &it.caller.name)).collect();
    transaction.lock(Lock::Agent, [&limited[..], &senders].concat()).await?;
    loads(transaction, working_set, limited, env).await?;
    receivers.extend(senders);
    restraints(transaction, working_set, receivers, env).await
}

/// Reads what may keep work from agents. Only one replica at a time may send an agent's probe.
pub async fn restraints(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    agents: Vec<String>,
    env: Env<'_>,
) -> StorageResult<()> {
    // What a limited agent's lock guards is read again, now that the lock is held.
    let is_limited = |agent: &str| {
        agent.split_once('/').is_some_and(|(namespace, name)| env.is_limited(namespace, name))
    };
    let unread = agents
        .iter()
        .filter(|agent| is_limited(agent) || !working_set.restraints_read.contains(*agent));
    read_restraints(transaction, working_set, unread.cloned().collect(), env).await?;
    let wants_probe =
        |agent: &String| working_set.breaker(agent).is_some_and(|it| it.wants_probe(env.now_ms));
    let probed: Vec<_> = agents.into_iter().filter(wants_probe).collect();
    let locked = transaction.try_lock(Lock::Breaker, probed.clone(), usize::MAX).await?;
    for agent in probed.iter().filter(|agent| !locked.contains(agent)) {
        working_set.stored_breakers.entry(agent.clone()).and_modify(|breaker| {
            (breaker.changed_at_ms, breaker.open_until_ms) =
                (env.now_ms, env.now_ms + CONTENTION_MS);
        });
    }
    read_restraints(transaction, working_set, locked, env).await
}

/// Locks and reads the breakers that the attempts which have ended will change.
pub async fn for_verdicts(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    env: Env<'_>,
) -> StorageResult<()> {
    let mut judged = working_set.judged_agents();
    read_restraints(transaction, working_set, judged.keys().cloned().collect(), env).await?;
    // An agent that keeps succeeding has no breaker, and takes no lock.
    judged.retain(|agent, has_failed| *has_failed || working_set.breaker(agent).is_some());
    transaction.lock(Lock::Breaker, judged.keys().cloned().collect()).await?;
    read_restraints(transaction, working_set, judged.into_keys().collect(), env).await
}

async fn read_restraints(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    agents: Vec<String>,
    env: Env<'_>,
) -> StorageResult<()> {
    agents.iter().for_each(|agent| _ = working_set.stored_breakers.remove(agent));
    working_set.restraints_read.extend(agents.clone());
    let stored = transaction.restraints(agents).await?;
    working_set.stored_throttles.extend(stored.throttles);
    if env.limits.has_breakers() {
        working_set.stored_breakers.extend(stored.breakers);
    }
    Ok(())
}

/// Counts agents' leases as far as any limit needs, and far enough to compare them.
pub async fn loads(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    agents: Vec<String>,
    env: Env<'_>,
) -> StorageResult<()> {
    // The margin is for the leases that this transaction ends, and the ancestors that do not count.
    let margin = 4 * MAX_JOBS + env.limits.max_depth as usize;
    let limits = agents
        .iter()
        .filter_map(|agent| agent.split_once('/'))
        .filter_map(|(namespace, name)| env.lease_limit(namespace, name));
    let at_most = limits.max().unwrap_or(0) as usize + margin;
    working_set.stored_loads.extend(transaction.loads(agents, at_most).await?);
    Ok(())
}

/// Loads these handoffs and their ancestors. The caller must have locked their trees.
pub async fn with_ancestors(
    transaction: &mut impl Transaction,
    working_set: &mut WorkingSet,
    ids: Vec<String>,
) -> StorageResult<()> {
    let records = transaction.records(ids).await?;
    let mut ancestors: BTreeSet<_> =
        records.iter().flat_map(|record| record.family().ancestors.clone()).collect();
    working_set.load(records);
    ancestors.retain(|id| working_set.get(id).is_none());
    working_set.load(transaction.records(ancestors.into_iter().collect()).await?);
    Ok(())
}
