//! Hands queued work to the receivers that wait, within the batch's transaction.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::lobby::{Desk, Lobby, Ticket, Waiter, newly_queued};
use crate::{
    error::Result,
    lifecycle::{Action, Env, Order, Outcome, World},
    routing::{Head, in_turn},
    store::Session,
};

/// Bounds one transaction. The rest is handed out by the next.
const MAX_PER_AGENT: usize = 256;

/// One agent's waiters, and the work in line for them.
struct Line<'a> {
    agent: String,
    waiters: VecDeque<&'a Waiter>,
    heads: VecDeque<Head>,
    is_whole_queue: bool,
    last_sender: Option<String>,
}

/// `served` holds the waiters that already have their outcome, and gets the others that find work.
pub async fn run(
    session: &mut Session,
    env: Env<'_>,
    world: &mut World,
    lobby: &mut Lobby,
    served: &mut Vec<(Ticket, Outcome)>,
) -> Result<()> {
    let mut fresh: BTreeMap<_, Vec<Head>> =
        lobby.pending.iter().map(|agent| (agent.clone(), Vec::new())).collect();
    for (agent, record) in newly_queued(world) {
        fresh.entry(agent).or_default().push(Head::of(record));
    }
    let answered: HashSet<_> = served.iter().map(|(ticket, _)| ticket.serial).collect();
    let mut lines = Vec::new();
    for (agent, fresh) in fresh {
        if let Some(desk) = lobby.desks.get(&agent).filter(|desk| !desk.waiters.is_empty()) {
            lines.push(line_up(session, agent, desk, fresh, &answered).await?);
        }
    }
    let fronts = lines.iter().flat_map(|line| line.heads.iter().take(line.waiters.len()));
    let unloaded = fronts.filter(|head| world.get(&head.handoff_id).is_none());
    let ids = unloaded.map(|head| head.handoff_id.clone()).collect();
    world.load(session.records(ids).await?);

    let mut findings = Vec::new();
    for mut line in lines {
        while serve_next(&mut line, env, world, served) {}
        findings.push((line.agent, line.is_whole_queue && line.heads.is_empty(), line.last_sender));
    }
    lobby.plans.involved.extend(served.iter().map(|(ticket, _)| ticket.clone()));
    for (agent, is_drained, last_sender) in findings {
        if let Some((desk, last_sender)) = lobby.desks.get_mut(&agent).zip(last_sender) {
            desk.last_sender = last_sender;
        }
        lobby.plans.drained.extend(is_drained.then_some(agent));
    }
    Ok(())
}

async fn line_up<'a>(
    session: &mut Session,
    agent: String,
    desk: &'a Desk,
    fresh: Vec<Head>,
    answered: &HashSet<u64>,
) -> Result<Line<'a>> {
    let is_waiting =
        |waiter: &&Waiter| !waiter.reply.is_closed() && !answered.contains(&waiter.ticket.serial);
    let waiters: VecDeque<_> =
        desk.waiters.values().filter(is_waiting).take(MAX_PER_AGENT).collect();
    let (mut heads, mut is_whole_queue) = (Vec::new(), true);
    if !desk.is_drained {
        let front = session.front(&agent, waiters.len(), &desk.last_sender).await?;
        (heads, is_whole_queue) = (front.heads, front.is_whole_queue);
    }
    // Behind a long queue, what this batch added must wait for its turn like the rest.
    if is_whole_queue {
        heads.extend(fresh);
    }
    Ok(Line {
        agent,
        waiters,
        heads: in_turn(heads, &desk.last_sender).into(),
        is_whole_queue,
        last_sender: None,
    })
}

/// Returns whether the line can move further.
fn serve_next(
    line: &mut Line<'_>,
    env: Env<'_>,
    world: &mut World,
    served: &mut Vec<(Ticket, Outcome)>,
) -> bool {
    let Some(waiter) = line.waiters.front() else { return false };
    let Some(head) = line.heads.pop_front_if(|head| world.get(&head.handoff_id).is_some()) else {
        return false;
    };
    let order = Order {
        caller: waiter.caller.clone(),
        handoff_id: head.handoff_id,
        request_key: waiter.request_key.clone(),
        action: Action::Receive(waiter.terms),
    };
    match world.apply(env, &order) {
        Ok(outcome) => {
            served.push((waiter.ticket.clone(), outcome));
            line.waiters.pop_front();
            line.last_sender = Some(head.sender);
        }
        // Its time may have run out. A tick takes it off the queue, so it blocks nothing behind it.
        Err(_) => _ = world.apply(env, &Order::by_system(order.handoff_id, Action::Tick)),
    }
    true
}
