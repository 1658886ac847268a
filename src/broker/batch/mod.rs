//! Group commit. The loop takes the commands that are waiting, and carries them out in one
//! transaction, in which it also hands work to the receivers that wait. No timer delays a lone
//! command, and transactions run here and not in calls, so a client that hangs up cancels nothing.

mod dispatch;
mod lobby;
mod transaction;

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

use tokio::sync::{mpsc, oneshot};

pub use self::lobby::{Ticket, Waiter};
use self::{lobby::Lobby, transaction::Committed};
use super::Broker;
use crate::{
    error::{Error, Result},
    lifecycle::{Action, Order, Outcome},
    proto::{
        storage::Record,
        v1::{EventReason, HandoffEvent},
    },
};

const MAX_JOBS: usize = 256;

type Reply = oneshot::Sender<Result<Outcome>>;

pub enum Job {
    Order(Order, Reply),
    Wait(Waiter),
    /// The waiter gets this batch's try at the queue, and no later one.
    Withdraw(Ticket),
    /// Takes up what the last batch left undone.
    Retry,
    /// Looks again at what can change without this loop hearing of it.
    Poll,
}

struct Loop {
    broker: Arc<Broker>,
    lobby: Lobby,
}

pub async fn run(broker: Arc<Broker>, mut inbox: mpsc::UnboundedReceiver<Job>) {
    let mut state = Loop { broker: broker.clone(), lobby: Lobby::default() };
    loop {
        let mut jobs = Vec::new();
        tokio::select! {
            biased;
            _ = inbox.recv_many(&mut jobs, MAX_JOBS) => state.take(jobs).await,
            () = broker.closing.cancelled() => return,
        }
    }
}

impl Broker {
    /// Keeps what this replica remembers in step with an event that was committed.
    fn heed(&self, record: &Record, event: &HandoffEvent) {
        if event.reason() == EventReason::Erased {
            self.events.forget(record);
        }
        if self.breakers.borrow().heeds(event) {
            self.breakers.send_modify(|breakers| {
                Arc::make_mut(breakers).observe(&record.namespace, event, &self.limits)
            });
        }
    }
}

impl Loop {
    async fn take(&mut self, jobs: Vec<Job>) {
        let (mut orders, mut withdrawn) = (Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Order(order, reply) => orders.push((order, reply)),
                Job::Wait(waiter) => self.lobby.admit(waiter),
                Job::Withdraw(ticket) => withdrawn.push(ticket),
                Job::Retry => {}
                Job::Poll => self.lobby.stir_where(|desk| desk.is_full),
            }
        }
        let mut batches = VecDeque::from([(orders, true)]);
        while let Some((orders, with_waiters)) = batches.pop_front() {
            if orders.is_empty() && !(with_waiters && self.lobby.has_business()) {
                continue;
            }
            let lobby = with_waiters.then_some(&mut self.lobby);
            match transaction::run(
                &self.broker,
                orders.iter().map(|(order, _)| order).collect(),
                lobby,
            )
            .await
            {
                Ok(committed) => self.announce(committed, orders),
                // One of them may be at fault, and must fail alone.
                Err(error)
                    if error.retry_after().is_none()
                        && orders.len() + usize::from(with_waiters) > 1 =>
                {
                    batches.extend(orders.into_iter().map(|order| (vec![order], false)));
                    batches.push_back((Vec::new(), with_waiters));
                }
                Err(error) => self.fail(&error, orders, with_waiters),
            }
            self.lobby.forget_plans();
        }
        for ticket in &withdrawn {
            self.lobby.remove(ticket);
        }
    }

    fn announce(&mut self, committed: Committed, orders: Vec<(Order, Reply)>) {
        let (broker, Committed { world, events, outcomes, served }) = (&self.broker, committed);
        for (event, bytes) in events {
            tracing::debug!(handoff = event.handoff_id, event.sequence, reason = ?event.reason(), "event");
            if let Some(record) = world.get(&event.handoff_id) {
                broker.heed(record, &event);
            }
            broker.events.insert(event, bytes);
        }
        broker.watchers.publish(world.changes().map(|(_, record)| record));
        if let Some(due_at_ms) = world.changes().filter_map(|(_, record)| record.due_at_ms()).min()
        {
            broker.expect_timer(due_at_ms);
        }
        self.lobby.settle(&world);
        let waiters = served.into_iter().filter_map(|(ticket, outcome)| {
            self.lobby.remove(&ticket).map(|waiter| (waiter.reply, Ok(outcome), true))
        });
        let callers = orders.into_iter().zip(outcomes).map(|((order, reply), outcome)| {
            (reply, outcome, matches!(order.action, Action::Receive(_)))
        });
        for (reply, outcome, is_delivery) in waiters.chain(callers) {
            if let (Err(Ok(unheard)), true) = (reply.send(outcome), is_delivery) {
                broker.take_back(&unheard);
            }
        }
        if self.lobby.has_business() {
            broker.enqueue(Job::Retry);
        }
    }

    fn fail(&mut self, error: &Error, orders: Vec<(Order, Reply)>, with_waiters: bool) {
        tracing::warn!(%error, commands = orders.len(), "a transaction failed");
        self.broker.vitals.is_in_doubt.store(true, Ordering::Relaxed);
        let waiters = if with_waiters { self.lobby.remove_involved() } else { Vec::new() };
        // A commit that failed may still have happened.
        self.lobby.stir_where(|_| true);
        let replies = orders
            .into_iter()
            .map(|(_, reply)| reply)
            .chain(waiters.into_iter().map(|waiter| waiter.reply));
        for reply in replies {
            _ = reply.send(Err(error.clone()));
        }
    }
}
