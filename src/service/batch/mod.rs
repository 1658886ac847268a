//! Group commit. The loop takes the commands that are waiting, and carries them out in one
//! transaction, in which it also hands work to the receivers that wait. No timer delays a lone
//! command, and transactions run here and not in calls, so a client that hangs up cancels nothing.

mod dispatch;
mod transaction;
mod waiters;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
};

pub use self::waiters::{Waiter, WaiterId};
use self::{transaction::Committed, waiters::Waiters};
use super::Broker;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{EventReason, HandoffEvent, HandoffState},
    },
    domain::{
        auth::Proof,
        lifecycle::{Action, Command, Outcome, WorkingSet},
        stored::Record,
    },
    storage::Hint,
};

const MAX_JOBS: usize = 256;
/// The end of a longer throttle is left to the polls, until it comes this near.
const TIMER_HORIZON: Duration = Duration::from_secs(2);

type Reply = oneshot::Sender<Result<Outcome>>;

pub enum Job {
    /// With the room that its request takes, which a caller that gives up does not free.
    Command(Command, Reply, Option<OwnedSemaphorePermit>),
    Wait(Waiter),
    /// The waiter gets this batch's try at the queue, and no later one.
    Withdraw(WaiterId),
    /// Takes up what the last batch left undone.
    Retry,
    /// Looks again at what can change without this loop hearing of it.
    Poll,
    /// Another replica has queued work for this agent.
    Wake(String),
    /// This agent's throttle should be over.
    Unthrottle(String),
}

struct Loop {
    broker: Arc<Broker>,
    waiters: Waiters,
}

/// SQLite works in the caller's thread, so there the loop gets one of its own.
pub fn start(broker: &Arc<Broker>, inbox: mpsc::UnboundedReceiver<Job>) -> Result<()> {
    let running = broker.tasks.track_future(run(broker.clone(), inbox));
    if broker.store.shared().is_some() {
        tokio::spawn(running);
        return Ok(());
    }
    // A runtime that is dropped takes its tasks with it, and must end this thread too.
    let (runtime, closing) = (Handle::current(), broker.closing.clone());
    let guard = closing.clone().drop_guard();
    runtime.spawn(async move { (closing.cancelled().await, guard) });
    let thread = std::thread::Builder::new().name("baton-writer".into());
    thread.spawn(move || runtime.block_on(running)).map(drop).map_err(Error::internal)
}

async fn run(broker: Arc<Broker>, mut inbox: mpsc::UnboundedReceiver<Job>) {
    let mut state = Loop { broker: broker.clone(), waiters: Waiters::default() };
    loop {
        let mut jobs = Vec::new();
        tokio::select! {
            biased;
            _ = inbox.recv_many(&mut jobs, MAX_JOBS) => state.take(jobs).await,
            () = broker.closing.cancelled() => return,
        }
    }
}

fn enqueue_after(broker: &Arc<Broker>, delay: Duration, job: Job) {
    let broker = broker.clone();
    tokio::spawn(async move {
        tokio::time::sleep(delay).await;
        broker.enqueue(job);
    });
}

/// What other replicas may be waiting to hear of.
fn hints<'a>(working_set: &'a WorkingSet, broker: &'a Broker) -> impl Iterator<Item = Hint> {
    let changed = working_set
        .changes()
        .filter(|(before, record)| before.is_some_and(|before| record.is_after(before)));
    let is_limited = |agent: &String| {
        let limit = |(namespace, name)| {
            Some(broker.registry().namespaces.get(namespace)?.agents.get(name)?.max_concurrent)
        };
        agent.split_once('/').and_then(limit) > Some(0)
    };
    let agents = waiters::newly_queued(working_set)
        .map(|(agent, _)| agent)
        .chain(working_set.relieved().filter(is_limited));
    changed.map(|(_, record)| Hint::Changed(record.id().to_owned())).chain(agents.map(Hint::Work))
}

impl Broker {
    /// Keeps what this replica remembers in step with an event that was committed.
    fn on_committed(&self, record: &Record, event: &HandoffEvent) {
        if event.reason() == EventReason::Erased {
            self.events.forget(record);
        } else if event.state() == HandoffState::Completed {
            self.events.forget_envelope(record);
        }
        if self.breakers.borrow().is_affected_by(event) {
            self.breakers.send_modify(|breakers| {
                Arc::make_mut(breakers).observe(&record.namespace, event, &self.limits)
            });
        }
    }
}

impl Loop {
    async fn take(&mut self, jobs: Vec<Job>) {
        let (mut commands, mut withdrawn, mut permits) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Command(command, reply, permit) => {
                    commands.push((command, reply));
                    permits.extend(permit);
                }
                Job::Wait(waiter) => {
                    // Another replica may have queued work a moment ago, and its hint be on its way.
                    if self.broker.store.shared().is_some() {
                        self.waiters.wake(&waiter.id.agent);
                    }
                    self.waiters.admit(waiter);
                }
                Job::Withdraw(id) => withdrawn.push(id),
                Job::Retry => {}
                Job::Poll => self.waiters.wake_where(|waiting| waiting.is_full),
                Job::Wake(agent) => self.waiters.wake(&agent),
                Job::Unthrottle(agent) => {
                    self.waiters.agents.entry(agent.clone()).or_default().has_timer = false;
                    self.waiters.wake(&agent);
                }
            }
        }
        // Callers hear at once of a database that is down, and do not each wait to find that out.
        let outage = self.broker.health.outage.borrow().clone();
        if let Some(error) = outage {
            let callers = commands
                .extract_if(.., |(command, _)| !matches!(command.caller.proof, Proof::System));
            self.fail(&error, callers.collect(), true);
        }
        let mut batches = VecDeque::from([(commands, true)]);
        while let Some((commands, with_waiters)) = batches.pop_front() {
            if commands.is_empty() && !(with_waiters && self.waiters.has_business()) {
                continue;
            }
            let waiters = with_waiters.then_some(&mut self.waiters);
            match transaction::run(
                &self.broker,
                commands.iter().map(|(command, _)| command).collect(),
                waiters,
            )
            .await
            {
                Ok(committed) => self.announce(committed, commands),
                // One of them may be at fault, and must fail alone.
                Err(error)
                    if error.retry_after().is_none()
                        && commands.len() + usize::from(with_waiters) > 1 =>
                {
                    batches.extend(commands.into_iter().map(|command| (vec![command], false)));
                    batches.push_back((Vec::new(), with_waiters));
                }
                Err(error) => {
                    tracing::warn!(%error, commands = commands.len(), "a transaction failed");
                    self.broker.doubt_database();
                    self.fail(&error, commands, with_waiters);
                }
            }
            self.waiters.forget_plans();
        }
        for id in &withdrawn {
            self.waiters.remove(id);
        }
    }

    fn announce(&mut self, committed: Committed, commands: Vec<(Command, Reply)>) {
        let (broker, Committed { working_set, events, outcomes, served }) =
            (&self.broker, committed);
        broker.observe(&working_set, events.iter().map(|(event, _)| event.as_ref()));
        for (event, bytes) in events {
            if let Some(record) = working_set.get(&event.handoff_id) {
                broker.on_committed(record, &event);
            }
            broker.events.insert(event, bytes);
        }
        broker.watchers.publish(working_set.changes().map(|(_, record)| record));
        if let Some(due_at_ms) =
            working_set.changes().filter_map(|(_, record)| record.due_at_ms()).min()
        {
            broker.expect_timer(due_at_ms);
        }
        broker.hint(hints(&working_set, broker));
        self.waiters.settle(&working_set);
        for (agent, left) in std::mem::take(&mut self.waiters.plans.throttled) {
            let waiting = self.waiters.agents.entry(agent.clone()).or_default();
            if left < TIMER_HORIZON && !std::mem::replace(&mut waiting.has_timer, true) {
                enqueue_after(broker, left, Job::Unthrottle(agent));
            }
        }
        let has_moved = working_set.changes().next().is_some();
        let receivers = served.into_iter().filter_map(|(id, outcome)| {
            self.waiters.remove(&id).map(|waiter| (waiter.reply, Ok(outcome), true))
        });
        let callers = commands.into_iter().zip(outcomes).map(|((command, reply), outcome)| {
            (reply, outcome, matches!(command.action, Action::Receive(_)))
        });
        for (reply, outcome, is_delivery) in receivers.chain(callers) {
            if let (Err(Ok(unheard)), true) = (reply.send(outcome), is_delivery) {
                broker.take_back(&unheard);
            }
        }
        if self.waiters.has_business() && has_moved {
            broker.enqueue(Job::Retry);
        } else if self.waiters.has_business() {
            // Another replica has the work locked, and gets a moment to finish with it.
            enqueue_after(broker, Duration::from_millis(5), Job::Retry);
        }
    }

    fn fail(&mut self, error: &Error, commands: Vec<(Command, Reply)>, with_waiters: bool) {
        let waiters = if with_waiters { self.waiters.remove_involved() } else { Vec::new() };
        // A commit that failed may still have happened.
        self.waiters.wake_where(|_| true);
        let replies = commands
            .into_iter()
            .map(|(_, reply)| reply)
            .chain(waiters.into_iter().map(|waiter| waiter.reply));
        for reply in replies {
            _ = reply.send(Err(error.clone()));
        }
    }
}
