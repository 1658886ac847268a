//! One batch's transaction: read, apply the rules, and commit one write set.

use std::sync::Arc;

use super::{
    bounds::Bounds,
    committed::Committed,
    dispatch::{Dispatch, Findings},
    host::Host,
    reading,
    slices::Slice,
    storage::{EventRow, Requests, Storage, StorageResult, Transaction, WriteSet},
    waiters::{WaiterId, Waiters},
};
use crate::{
    contract::error::Result,
    domain::{
        audit,
        auth::Keyring,
        lifecycle::{Action, Appended, Command, Env, Outcome, WorkingSet},
        outbox,
        registry::Registry,
    },
};

pub struct Batch<'a> {
    pub commands: Vec<&'a Command>,
    /// Set if the batch also hands out work.
    pub waiters: Option<&'a Waiters>,

    pub bounds: Bounds,
    /// Gets the waiters that may have been served, if the commit fails.
    pub involved: &'a mut Vec<WaiterId>,
}

pub struct Done {
    pub committed: Committed,
    /// There is one outcome for each command.
    pub outcomes: Vec<Result<Outcome>>,
    /// The waiters that have their outcome.
    pub served: Vec<(WaiterId, Result<Outcome>)>,
    pub findings: Option<Findings>,
}

impl Batch<'_> {
    pub async fn run(self, storage: &impl Storage, host: &impl Host) -> StorageResult<Done> {
        let Self { commands, waiters, bounds, involved } = self;
        let outlooks = host.outlooks();
        let arrivals =
            waiters.iter().flat_map(|all| all.arrivals.iter().filter_map(|id| all.get(id)));
        let arrivals: Vec<_> = arrivals
            .filter_map(|waiter| Some((waiter.id.clone(), waiter.request_key.clone()?)))
            .collect();

        let (mut transaction, mut working_set) =
            (storage.begin().await?, WorkingSet::new(host.seed()));
        let keys = arrivals.iter().map(|(_, key)| key.clone()).collect();
        let mut requests =
            reading::for_commands(&mut transaction, &mut working_set, &commands, keys).await?;
        let (now_ms, registry) = moment(&mut transaction, host).await?;
        let env = Env {
            sampler: host.sampler(),
            now_ms,
            resumed_at_ms: host.resumed_at_ms(),
            limits: host.limits(),
            key_id: &host.keyring().active().id,
            registry: &registry,
            outlooks: &outlooks,
        };
        reading::for_callers(&mut transaction, &mut working_set, &commands, env).await?;

        let mut outcomes = Vec::new();
        for command in &commands {
            outcomes.push(apply(&mut working_set, env, command, &mut requests));
        }
        let mut slice = Slice::new(bounds);
        slice.run(&mut transaction, &mut working_set, env).await?;
        // These have a slice of their own, so that a wide tree leaves room for small ones.
        let ticked = commands.iter().filter(|command| matches!(command.action, Action::Tick));
        working_set.changed_parents.extend(ticked.map(|command| command.handoff_id.clone()));
        Slice::new(bounds).run(&mut transaction, &mut working_set, env).await?;
        if env.limits.has_breakers() {
            reading::for_verdicts(&mut transaction, &mut working_set, env).await?;
            working_set.update_breakers(env);
        }
        let mut served = Vec::new();
        for (id, key) in arrivals {
            if let Some(first) = requests.get(&key) {
                served.push((id, repeat_receive(&mut working_set, env, first)));
            }
        }
        let mut findings = None;
        if let Some(waiters) = waiters {
            let answered = served.iter().map(|(id, _)| id.serial).collect();
            let dispatch =
                Dispatch { waiters, answered, env, bounds, is_shared: storage.is_shared() };
            let found = findings.insert(dispatch.run(&mut transaction, &mut working_set).await?);
            involved.extend(found.served.iter().map(|(id, _)| id.clone()));
            served
                .extend(found.served.iter().map(|(id, outcome)| (id.clone(), Ok(outcome.clone()))));
            slice.run(&mut transaction, &mut working_set, env).await?;
        }

        let appended = std::mem::take(&mut working_set.appended);
        let events: Vec<_> =
            appended.iter().map(|it| (it.event.clone(), it.sealed.len())).collect();
        let writes = write_set(&working_set, appended, env, host.keyring());
        let has_messages = !writes.messages.is_empty();
        transaction.commit(writes).await?;

        let committed = Committed { working_set, events, registry, has_messages };
        Ok(Done { committed, outcomes, served, findings })
    }
}

/// The time, and the registry as it is stored at that time.
async fn moment(
    transaction: &mut impl Transaction,
    host: &impl Host,
) -> StorageResult<(i64, Arc<Registry>)> {
    let (moment, mut registry) = (transaction.moment().await?, host.registry());
    if moment.revision > registry.revision {
        registry = host.learn(transaction.entries_after(registry.revision).await?)?;
    }
    Ok((host.now_ms(moment.database_ms), registry))
}

fn apply(
    working_set: &mut WorkingSet,
    env: Env<'_>,
    command: &Command,
    requests: &mut Requests,
) -> Result<Outcome> {
    match (command.request_key.as_ref().and_then(|key| requests.get(key)), &command.action) {
        (Some(first), Action::Receive(_)) => return repeat_receive(working_set, env, first),
        (Some(first), _) => {
            working_set.catch_up(env, &first.0);
            return repeat(working_set, first);
        }
        (None, _) => {}
    }
    let outcome = working_set.apply(env, command)?;
    if let Some((key, sequence)) = command.request_key.clone().zip(outcome.sequence) {
        requests.insert(key, (outcome.record.id().to_owned(), sequence));
    }
    Ok(outcome)
}

fn repeat(working_set: &WorkingSet, (id, sequence): &(String, u32)) -> Result<Outcome> {
    Ok(Outcome { is_repeat: true, ..working_set.outcome(id, Some(*sequence))? })
}

fn repeat_receive(
    working_set: &mut WorkingSet,
    env: Env<'_>,
    first: &(String, u32),
) -> Result<Outcome> {
    working_set
        .apply(env, &Command::by_system(first.0.clone(), Action::Redelivered { lease: first.1 }))?;
    repeat(working_set, first)
}

fn write_set<'a>(
    working_set: &'a WorkingSet,
    appended: Vec<Appended>,
    env: Env<'_>,
    keyring: &Keyring,
) -> WriteSet<'a> {
    let (mut events, mut messages) = (Vec::new(), Vec::new());
    for Appended { event, mut sealed, request_key, root } in appended {
        if let Some(record) = working_set.get(&event.handoff_id) {
            messages.extend(outbox::webhooks(&event, record, env.registry));
        }
        if audit::needs_signature(&event) {
            sealed.signature = Some(keyring.active().sign(&audit::statement(&sealed.link)));
        }
        events.push(EventRow {
            log_id: event.handoff_id.clone(),
            sequence: event.sequence,
            request_key,
            sealed,
            root,
        });
    }
    messages
        .extend(working_set.changes().flat_map(|(before, record)| outbox::pushes(before, record)));
    WriteSet {
        now_ms: env.now_ms,
        records: working_set.changes().collect(),
        events,
        task_claims: &working_set.claimed,
        throttles: &working_set.throttled,
        breakers: &working_set.changed_breakers,
        onces: &working_set.changed_onces,
        file_links: &working_set.file_links,
        messages,
    }
}
