//! One batch's transaction: load, apply the rules, write, commit.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::{
    dispatch,
    lobby::{Lobby, Ticket},
};
use crate::{
    audit,
    auth::{Caller, Keyring},
    broker::{Broker, pushing, webhooks},
    error::{Error, Result},
    lifecycle::{Action, Appended, Env, Order, Outcome, World},
    proto::v1::HandoffEvent,
    routing::qualified,
    store::{EventRow, Session},
};

/// The handoff and the event that each known request made, by request key.
type Requests = HashMap<String, (String, u32)>;

pub struct Committed {
    pub world: World,
    /// Each with its stored size.
    pub events: Vec<(Arc<HandoffEvent>, usize)>,
    /// One for each order.
    pub outcomes: Vec<Result<Outcome>>,
    pub served: Vec<(Ticket, Outcome)>,
}

pub async fn run(
    broker: &Broker,
    orders: Vec<&Order>,
    lobby: Option<&mut Lobby>,
) -> Result<Committed> {
    let newcomers = lobby
        .iter()
        .flat_map(|lobby| lobby.newcomers.iter().filter_map(|ticket| lobby.get(ticket)));
    let newcomers: Vec<_> = newcomers
        .filter_map(|waiter| Some((waiter.ticket.clone(), waiter.request_key.clone()?)))
        .collect();
    let keys = orders
        .iter()
        .filter_map(|order| order.request_key.as_ref())
        .chain(newcomers.iter().map(|(_, key)| key));
    let keys: Vec<_> = keys.cloned().collect();
    let tasks: Vec<_> = orders.iter().filter_map(|order| order.task_needed()).collect();

    let started = Instant::now();
    let mut session = broker.store.begin_in_place().await?;
    session.lock_names([&keys[..], &tasks].concat()).await?;
    let mut requests = session.requests(keys).await?;
    let mut world = load(&mut session, &orders, &requests, tasks).await?;
    let (now_ms, directory) = broker.moment(&mut session).await?;
    let breakers = broker.breakers();
    let sampler =
        broker.tracer.as_ref().map(|tracer| |trace_id, parent| tracer.samples(trace_id, parent));
    let env = Env {
        sampler: sampler.as_ref().map(|sampler| sampler as _),
        now_ms,
        resumed_at_ms: broker.vitals.resumed_at_ms(),
        limits: &broker.limits,
        directory: &directory,
        breakers: &breakers,
    };

    let receivers = orders
        .iter()
        .filter(|order| matches!(order.action, Action::Receive(_)))
        .map(|order| &order.caller);
    let name = |caller: &Arc<Caller>| qualified(&caller.namespace, &caller.name);
    let limited =
        receivers.clone().filter(|caller| env.is_limited(&caller.namespace, &caller.name));
    let (limited, receivers): (Vec<_>, Vec<_>) =
        (limited.map(name).collect(), receivers.map(name).collect());
    session.lock_agents(limited.clone()).await?;
    world.stored_loads = session.loads(limited).await?;
    world.stored_throttles = session.throttles(receivers).await?;

    let mut outcomes = Vec::new();
    for order in orders {
        outcomes.push(apply(&mut world, env, order, &mut requests));
        pass_down(&mut session, &mut world, env).await?;
    }
    let mut served = Vec::new();
    for (ticket, key) in newcomers {
        if let Some(first) = requests.get(&key) {
            served.push((ticket, repeat_receive(&mut world, env, first)?));
        }
    }
    if let Some(lobby) = lobby {
        lobby.plans.looked_up = true;
        dispatch::run(&mut session, env, &mut world, lobby, &mut served).await?;
        pass_down(&mut session, &mut world, env).await?;
    }

    let told = world
        .appended
        .iter()
        .filter_map(|appended| Some((&appended.event, world.get(&appended.event.handoff_id)?)));
    let pushes = world.changes().flat_map(|(before, record)| pushing::letters(before, record));
    let letters: Vec<_> = told
        .flat_map(|(event, record)| webhooks::letters(event, record, &directory))
        .chain(pushes)
        .collect();
    let has_letters = !letters.is_empty();
    session.post_letters(letters, now_ms).await?;
    let events = write(&mut session, &mut world, &broker.keyring, now_ms).await?;
    session.commit().await?;
    if !outcomes.is_empty() || !served.is_empty() {
        broker.metrics.batch(outcomes.len() + served.len(), started.elapsed());
    }
    if has_letters {
        broker.letters_posted.notify_one();
    }
    Ok(Committed { world, events, outcomes, served })
}

async fn load(
    session: &mut Session,
    orders: &[&Order],
    requests: &Requests,
    tasks: Vec<String>,
) -> Result<World> {
    let mut world = World::new(rand::random());
    let claims = session.task_claims(tasks).await?;
    let named = orders.iter().flat_map(|order| order.handoffs_needed());
    let repeated = requests.values().map(|(id, _)| id.as_str());
    let holders = claims.iter().map(|(_, claim)| claim.handoff_id.as_str());
    let ids: Vec<_> = named.chain(repeated).chain(holders).map(str::to_owned).collect();
    session.lock_trees(ids.clone()).await?;
    load_with_ancestors(session, &mut world, ids).await?;
    world.load_tasks(claims);
    world.onces =
        session.onces(orders.iter().filter_map(|order| order.once_needed()).collect()).await?;
    Ok(world)
}

/// Their trees must be locked, like that of every record in a world.
pub async fn load_with_ancestors(
    session: &mut Session,
    world: &mut World,
    ids: Vec<String>,
) -> Result<()> {
    let records = session.records(ids).await?;
    let mut ancestors: BTreeSet<_> =
        records.iter().flat_map(|record| record.family().ancestors.clone()).collect();
    world.load(records);
    ancestors.retain(|id| world.get(id).is_none());
    world.load(session.records(ancestors.into_iter().collect()).await?);
    Ok(())
}

/// Carries an end or a narrowing down through a tree, a generation at a time.
async fn pass_down(session: &mut Session, world: &mut World, env: Env<'_>) -> Result<()> {
    loop {
        let parents = world.take_changed_parents();
        if parents.is_empty() {
            return Ok(());
        }
        for id in &parents {
            let children =
                session.live_children(world.get(id).ok_or_else(|| Error::no_handoff(id))?).await?;
            world.load(children);
        }
        world.pass_down(env, &parents)?;
    }
}

fn apply(
    world: &mut World,
    env: Env<'_>,
    order: &Order,
    requests: &mut Requests,
) -> Result<Outcome> {
    match (order.request_key.as_ref().and_then(|key| requests.get(key)), &order.action) {
        (Some(first), Action::Receive(_)) => return repeat_receive(world, env, first),
        (Some(first), _) => return repeat(world, first),
        (None, _) => {}
    }
    let outcome = world.apply(env, order)?;
    if let Some((key, sequence)) = order.request_key.clone().zip(outcome.sequence) {
        requests.insert(key, (outcome.record.id().to_owned(), sequence));
    }
    Ok(outcome)
}

fn repeat(world: &World, (id, sequence): &(String, u32)) -> Result<Outcome> {
    Ok(Outcome { is_repeat: true, ..world.outcome(id, Some(*sequence))? })
}

fn repeat_receive(world: &mut World, env: Env<'_>, first: &(String, u32)) -> Result<Outcome> {
    world.apply(env, &Order::by_system(first.0.clone(), Action::Redelivered { lease: first.1 }))?;
    repeat(world, first)
}

async fn write(
    session: &mut Session,
    world: &mut World,
    keyring: &Keyring,
    now_ms: i64,
) -> Result<Vec<(Arc<HandoffEvent>, usize)>> {
    let changes: Vec<_> = world.changes().collect();
    session.put_records(&changes).await?;
    session.roll_up(&changes, now_ms).await?;
    session.put_task_claims(&world.claimed).await?;
    session.extend_throttles(&world.throttled).await?;
    session.put_onces(&world.changed_onces).await?;
    let (mut rows, mut events) = (Vec::new(), Vec::new());
    for Appended { event, mut sealed, request_key } in std::mem::take(&mut world.appended) {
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
