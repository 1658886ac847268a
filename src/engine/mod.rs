//! Group commit. The engine takes the commands that are waiting and carries them out in one
//! transaction, in which it also hands work to the receivers that wait.
//!
//! It is deterministic: its host gives it the time and its seeds, and it reaches the database
//! through [`Storage`]. The simulator runs this same code.

mod bounds;
mod committed;
mod dispatch;
mod host;
mod reading;
mod slices;
mod storage;
mod transaction;
mod waiters;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

pub use self::{
    bounds::{Bounds, MAX_JOBS},
    committed::{Committed, Hint},
    host::Host,
    storage::*,
    waiters::{Waiter, WaiterId},
};
use self::{transaction::Batch, waiters::Waiters};
use crate::{
    contract::error::{Error, Result},
    domain::{
        auth::Proof,
        lifecycle::{Action, Command, Outcome},
        routing::Breakers,
    },
};

/// The end of a longer throttle is left to the polls, until it comes this near.
const TIMER_HORIZON: Duration = Duration::from_secs(2);
/// How long another replica gets to finish with work that it has locked.
const CONTENTION_PAUSE: Duration = Duration::from_millis(5);

type Reply = oneshot::Sender<Result<Outcome>>;

pub enum Job {
    /// The permit is for the request's memory, which a caller that gives up does not free.
    Command(Command, Reply, Option<OwnedSemaphorePermit>),
    Wait(Waiter),
    /// The waiter gets this batch's try at the queue, and no later one.
    Withdraw(WaiterId),
    /// Takes up what the last batch left undone.
    Retry,
    /// Looks again at what can change without this engine hearing of it.
    Poll,
    /// Another replica has queued work for this agent.
    Wake(String),
    /// This agent's throttle should be over.
    Unthrottle(String),
}

/// What the host is to do after the engine has taken some jobs.
#[derive(Default)]
pub struct Report {
    /// Jobs to give back to the engine, each after its delay.
    pub timers: Vec<(Duration, Job)>,
    /// How many commands and deliveries were committed.
    pub committed: usize,
}

pub struct Engine<S, H> {
    storage: S,
    host: H,
    bounds: Bounds,
    waiters: Waiters,
    breakers: Arc<Breakers>,
    report: Report,
}

impl<S: Storage, H: Host> Engine<S, H> {
    pub fn new(storage: S, host: H, bounds: Bounds) -> Self {
        let (waiters, breakers, report) = Default::default();
        Self { storage, host, bounds, waiters, breakers, report }
    }

    /// Carries the jobs out, and sends their replies.
    pub async fn take(&mut self, jobs: Vec<Job>) -> Report {
        let (mut commands, mut withdrawn, mut permits) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Command(command, reply, permit) => {
                    commands.push((command, reply));
                    permits.extend(permit);
                }
                Job::Wait(waiter) => {
                    // Another replica may have queued work a moment ago, and its hint be on its way.
                    if self.storage.is_shared() {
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
        if let Some(error) = self.host.outage() {
            let callers = commands
                .extract_if(.., |(command, _)| !matches!(command.caller.proof, Proof::System));
            self.fail(&error, callers.collect(), true);
        }
        self.run_batches(commands).await;
        for id in &withdrawn {
            self.waiters.remove(id);
        }
        std::mem::take(&mut self.report)
    }

    async fn run_batches(&mut self, commands: Vec<(Command, Reply)>) {
        let mut batches = VecDeque::from([(commands, true)]);
        while let Some((commands, with_waiters)) = batches.pop_front() {
            if commands.is_empty() && !(with_waiters && self.waiters.has_business()) {
                continue;
            }
            let batch = Batch {
                commands: commands.iter().map(|(command, _)| command).collect(),
                waiters: with_waiters.then_some(&mut self.waiters),
                breakers: &self.breakers,
                bounds: self.bounds,
            };
            match batch.run(&self.storage, &self.host).await {
                Ok(done) => self.announce(done, commands),
                // One of them may be at fault, and must fail alone.
                Err(StorageError::Rejected(_))
                    if commands.len() + usize::from(with_waiters) > 1 =>
                {
                    batches.extend(commands.into_iter().map(|command| (vec![command], false)));
                    batches.push_back((Vec::new(), with_waiters));
                }
                Err(error) => {
                    self.host.on_failed(&error, commands.len());
                    self.fail(&error.into(), commands, with_waiters);
                }
            }
            self.waiters.forget_plans();
        }
    }

    fn announce(&mut self, done: transaction::Done, commands: Vec<(Command, Reply)>) {
        let transaction::Done { committed, outcomes, served } = done;
        self.breakers = committed.breakers.clone();
        self.host.on_committed(&committed);
        self.report.committed += outcomes.len() + served.len();
        self.waiters.settle(&committed.working_set);
        for (agent, left) in std::mem::take(&mut self.waiters.plans.throttled) {
            let waiting = self.waiters.agents.entry(agent.clone()).or_default();
            if left < TIMER_HORIZON && !std::mem::replace(&mut waiting.has_timer, true) {
                self.report.timers.push((left, Job::Unthrottle(agent)));
            }
        }
        let receivers = served.into_iter().filter_map(|(id, outcome)| {
            self.waiters.remove(&id).map(|waiter| (waiter.reply, outcome, true))
        });
        let callers = commands.into_iter().zip(outcomes).map(|((command, reply), outcome)| {
            (reply, outcome, matches!(command.action, Action::Receive(_)))
        });
        for (reply, outcome, is_delivery) in receivers.chain(callers) {
            if let (Err(Ok(unheard)), true) = (reply.send(outcome), is_delivery) {
                self.report
                    .timers
                    .extend(Job::take_back(&unheard).map(|job| (Duration::ZERO, job)));
            }
        }
        if self.waiters.has_business() {
            let has_moved = committed.working_set.changes().next().is_some();
            self.report
                .timers
                .push((if has_moved { Duration::ZERO } else { CONTENTION_PAUSE }, Job::Retry));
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

impl Job {
    /// Requeues work whose delivery never left the server.
    pub fn take_back(delivery: &Outcome) -> Option<Self> {
        let lease = delivery.sequence.filter(|_| delivery.holds_its_lease())?;
        let command =
            Command::by_system(delivery.record.id().to_owned(), Action::Undelivered { lease });
        Some(Self::Command(command, oneshot::channel().0, None))
    }
}
