//! One batch's transaction: load, apply the rules, write, commit.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::{
    dispatch,
    waiters::{WaiterId, Waiters},
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::HandoffEvent,
    },
    domain::{
        audit,
        auth::{Caller, Keyring},
        lifecycle::{Action, Appended, Command, Env, Outcome, WorkingSet},
        routing::qualified,
    },
    service::{Broker, pushing, webhooks},
    storage::{EventRow, Session},
};

/// The handoff and the event that each known request made, by request key.
type Requests = HashMap<String, (String, u32)>;

pub struct Committed {
    pub working_set: WorkingSet,
    /// Each with its stored size.
    pub events: Vec<(Arc<HandoffEvent>, usize)>,
    /// One for each command.
    pub outcomes: Vec<Result<Outcome>>,
    pub served: Vec<(WaiterId, Outcome)>,
}

pub async fn run(
    broker: &Broker,
    commands: Vec<&Command>,
    waiters: Option<&mut Waiters>,
) -> Result<Committed> {
    let newcomers = waiters
        .iter()
        .flat_map(|waiters| waiters.newcomers.iter().filter_map(|id| waiters.get(id)));
    let newcomers: Vec<_> = newcomers
        .filter_map(|waiter| Some((waiter.id.clone(), waiter.request_key.clone()?)))
        .collect();
    let keys = commands
        .iter()
        .filter_map(|command| command.request_key.as_ref())
        .chain(newcomers.iter().map(|(_, key)| key));
    let keys: Vec<_> = keys.cloned().collect();
    let tasks: Vec<_> = commands.iter().filter_map(|command| command.task_needed()).collect();

    let started = Instant::now();
    let mut session = broker.store.begin_in_place().await?;
    session.lock_names([&keys[..], &tasks].concat()).await?;
    let mut requests = session.requests(keys).await?;
    let mut working_set = load(&mut session, &commands, &requests, tasks).await?;
    let (now_ms, registry) = broker.moment(&mut session).await?;
    let breakers = broker.breakers();
    let sampler =
        broker.tracer.as_ref().map(|tracer| |trace_id, parent| tracer.samples(trace_id, parent));
    let env = Env {
        sampler: sampler.as_ref().map(|sampler| sampler as _),
        now_ms,
        resumed_at_ms: broker.health.resumed_at_ms(),
        limits: &broker.limits,
        registry: &registry,
        breakers: &breakers,
    };

    let receivers = commands
        .iter()
        .filter(|command| matches!(command.action, Action::Receive(_)))
        .map(|command| &command.caller);
    let name = |caller: &Arc<Caller>| qualified(&caller.namespace, &caller.name);
    let limited =
        receivers.clone().filter(|caller| env.is_limited(&caller.namespace, &caller.name));
    let (limited, receivers): (Vec<_>, Vec<_>) =
        (limited.map(name).collect(), receivers.map(name).collect());
    session.lock_agents(limited.clone()).await?;
    working_set.stored_loads = session.loads(limited).await?;
    working_set.stored_throttles = session.throttles(receivers).await?;

    let mut outcomes = Vec::new();
    for command in commands {
        outcomes.push(apply(&mut working_set, env, command, &mut requests));
        pass_down(&mut session, &mut working_set, env).await?;
    }
    let mut served = Vec::new();
    for (id, key) in newcomers {
        if let Some(first) = requests.get(&key) {
            served.push((id, repeat_receive(&mut working_set, env, first)?));
        }
    }
    if let Some(waiters) = waiters {
        waiters.plans.looked_up = true;
        dispatch::run(&mut session, env, &mut working_set, waiters, &mut served).await?;
        pass_down(&mut session, &mut working_set, env).await?;
    }

    let told = working_set.appended.iter().filter_map(|appended| {
        Some((&appended.event, working_set.get(&appended.event.handoff_id)?))
    });
    let pushes =
        working_set.changes().flat_map(|(before, record)| pushing::messages(before, record));
    let messages: Vec<_> = told
        .flat_map(|(event, record)| webhooks::messages(event, record, &registry))
        .chain(pushes)
        .collect();
    let has_messages = !messages.is_empty();
    session.post_messages(messages, now_ms).await?;
    let events = write(&mut session, &mut working_set, &broker.keyring, now_ms).await?;
    session.commit().await?;
    if !outcomes.is_empty() || !served.is_empty() {
        broker.metrics.batch(outcomes.len() + served.len(), started.elapsed());
    }
    if has_messages {
        broker.messages_posted.notify_one();
    }
    Ok(Committed { working_set, events, outcomes, served })
}

async fn load(
    session: &mut Session,
    commands: &[&Command],
    requests: &Requests,
    tasks: Vec<String>,
) -> Result<WorkingSet> {
    let mut working_set = WorkingSet::new(rand::random());
    let claims = session.task_claims(tasks).await?;
    let named = commands.iter().flat_map(|command| command.handoffs_needed());
    let repeated = requests.values().map(|(id, _)| id.as_str());
    let holders = claims.iter().map(|(_, claim)| claim.handoff_id.as_str());
    let ids: Vec<_> = named.chain(repeated).chain(holders).map(str::to_owned).collect();
    session.lock_trees(ids.clone()).await?;
    load_with_ancestors(session, &mut working_set, ids).await?;
    working_set.load_tasks(claims);
    working_set.onces = session
        .onces(commands.iter().filter_map(|command| command.once_needed()).collect())
        .await?;
    Ok(working_set)
}

/// Their trees must be locked, like that of every record in a working set.
pub async fn load_with_ancestors(
    session: &mut Session,
    working_set: &mut WorkingSet,
    ids: Vec<String>,
) -> Result<()> {
    let records = session.records(ids).await?;
    let mut ancestors: BTreeSet<_> =
        records.iter().flat_map(|record| record.family().ancestors.clone()).collect();
    working_set.load(records);
    ancestors.retain(|id| working_set.get(id).is_none());
    working_set.load(session.records(ancestors.into_iter().collect()).await?);
    Ok(())
}

/// Carries an end or a narrowing down through a tree, a generation at a time.
async fn pass_down(
    session: &mut Session,
    working_set: &mut WorkingSet,
    env: Env<'_>,
) -> Result<()> {
    loop {
        let parents = working_set.take_changed_parents();
        if parents.is_empty() {
            return Ok(());
        }
        for id in &parents {
            let children = session
                .live_children(working_set.get(id).ok_or_else(|| Error::no_handoff(id))?)
                .await?;
            working_set.load(children);
        }
        working_set.pass_down(env, &parents)?;
    }
}

fn apply(
    working_set: &mut WorkingSet,
    env: Env<'_>,
    command: &Command,
    requests: &mut Requests,
) -> Result<Outcome> {
    match (command.request_key.as_ref().and_then(|key| requests.get(key)), &command.action) {
        (Some(first), Action::Receive(_)) => return repeat_receive(working_set, env, first),
        (Some(first), _) => return repeat(working_set, first),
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

async fn write(
    session: &mut Session,
    working_set: &mut WorkingSet,
    keyring: &Keyring,
    now_ms: i64,
) -> Result<Vec<(Arc<HandoffEvent>, usize)>> {
    let changes: Vec<_> = working_set.changes().collect();
    session.put_records(&changes).await?;
    session.roll_up(&changes, now_ms).await?;
    session.put_task_claims(&working_set.claimed).await?;
    session.extend_throttles(&working_set.throttled).await?;
    session.put_onces(&working_set.changed_onces).await?;
    let (mut rows, mut events) = (Vec::new(), Vec::new());
    for Appended { event, mut sealed, request_key } in std::mem::take(&mut working_set.appended) {
        if audit::needs_signature(&event) {
            sealed.signature = Some(keyring.active().sign(&audit::statement(&sealed.link)));
        }
        let bytes = sealed.len();
        rows.push(EventRow {
            log_id: event.handoff_id.clone(),
            sequence: event.sequence,
            request_key,
            sealed,
        });
        events.push((event, bytes));
    }
    session.append(rows).await?;
    Ok(events)
}
