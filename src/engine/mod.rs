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

use std::{collections::VecDeque, time::Duration};

use tokio::sync::oneshot;

pub use self::{
    bounds::{Bounds, MAX_JOBS},
    committed::{Committed, Hint},
    host::Host,
    storage::*,
    waiters::{Lending, Waiter, WaiterId},
};
use self::{
    dispatch::Findings,
    transaction::Batch,
    waiters::{Reply, Waiters},
};
use crate::{
    contract::error::Error,
    domain::{
        auth::Proof,
        lifecycle::{Action, Command, Outcome},
    },
};

/// The end of a longer throttle is left to the polls, until it comes this near.
const TIMER_HORIZON: Duration = Duration::from_secs(2);
/// How long another replica gets to finish with work that it has locked.
const CONTENTION_PAUSE: Duration = Duration::from_millis(5);
const FAILURE_PAUSE: Duration = Duration::from_millis(100);
/// A waiter that is withdrawn gets at most this many more batches, while those hand out work.
const LAST_TRIES: usize = 8;
/// It also outwaits this many pauses for another replica, so that a lock is not taken for an empty queue.
const LAST_PAUSES: u32 = 50;
/// A request that takes more than this may be passed by those that came later.
const LARGE_BYTES: usize = 64 << 10;

/// A request's memory, which a caller that gives up does not free while its command waits.
pub struct Reservation {
    pub bytes: usize,
    pub _permit: Box<dyn Send + Sync>,
}

pub enum Job {
    Command(Command, Reply, Option<Reservation>),
    Wait(Waiter),
    /// The waiter's time is over, and it gets its last tries at the queue.
    Withdraw {
        id: WaiterId,
        pauses: u32,
    },
    /// Takes up what the last batch left undone.
    Retry,
    /// Looks again at what can change without this engine hearing of it.
    Poll,
    /// Another replica has queued or freed work on this route.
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

    report: Report,
    /// When the waiters need another look, if they do.
    retry_in: Option<Duration>,
}

impl<S: Storage, H: Host> Engine<S, H> {
    pub fn new(storage: S, host: H, bounds: Bounds) -> Self {
        let (waiters, report) = Default::default();
        Self { storage, host, bounds, waiters, report, retry_in: None }
    }

    /// Carries the jobs out, and sends their replies.
    pub async fn take(&mut self, jobs: Vec<Job>) -> Report {
        self.waiters.follow(self.host.registry());
        let (mut batches, mut withdrawn, mut permits) = (vec![Vec::new()], Vec::new(), Vec::new());
        let (outage, mut bytes, mut large_bytes) = (self.host.outage(), 0, 0);
        for job in jobs {
            match (job, &outage) {
                // Callers hear at once of a database that is down, and do not each wait to find that out.
                (Job::Command(command, reply, _), Some(error))
                    if !matches!(command.caller.proof, Proof::System) =>
                {
                    _ = reply.send(Err(error.clone()));
                }
                (Job::Wait(waiter), Some(error)) => _ = waiter.reply.send(Err(error.clone())),
                (Job::Command(command, reply, permit), _) => {
                    let size = permit.as_ref().map_or(0, |permit| permit.bytes);
                    // Large requests go one batch at a time, so that small ones get in between.
                    if size > LARGE_BYTES {
                        large_bytes += size;
                        if large_bytes > self.bounds.request_bytes.max(size) {
                            self.report
                                .timers
                                .push((Duration::ZERO, Job::Command(command, reply, permit)));
                            continue;
                        }
                    }
                    if bytes > 0 && bytes + size > self.bounds.request_bytes {
                        batches.push(Vec::new());
                        bytes = 0;
                    }
                    bytes += size;
                    permits.extend(permit);
                    if let Some(batch) = batches.last_mut() {
                        batch.push((command, reply));
                    }
                }
                (Job::Wait(waiter), _) => self.admit(waiter),
                (Job::Withdraw { id, pauses }, _) => withdrawn.push((id, pauses)),
                (Job::Retry, _) => {}
                (Job::Poll, _) => self.waiters.unblock_all(),
                (Job::Wake(route), _) => {
                    self.waiters.unblock_on(&route);
                    self.waiters.wake(&route);
                }
                (Job::Unthrottle(agent), _) => {
                    self.waiters
                        .agents
                        .entry(agent.clone())
                        .and_modify(|own| own.has_timer = false);
                    self.waiters.unblock(&agent);
                }
            }
        }
        self.run_batches(batches, outage.is_none()).await;
        for _ in 0..LAST_TRIES {
            if self.retry_in == Some(Duration::ZERO)
                && withdrawn.iter().any(|(id, _)| self.waiters.get(id).is_some())
            {
                self.run_batches(vec![Vec::new()], true).await;
            }
        }
        let is_contended = self.retry_in == Some(CONTENTION_PAUSE);
        for (id, pauses) in withdrawn {
            if is_contended && pauses < LAST_PAUSES && self.waiters.may_have_work(&id) {
                let again = Job::Withdraw { id, pauses: pauses + 1 };
                self.report.timers.push((CONTENTION_PAUSE, again));
            } else {
                self.waiters.remove(&id);
            }
        }
        let retry_in = self.retry_in.take().filter(|_| self.waiters.has_business());
        self.report.timers.extend(retry_in.map(|delay| (delay, Job::Retry)));
        std::mem::take(&mut self.report)
    }

    fn admit(&mut self, waiter: Waiter) {
        let agent = waiter.id.agent.clone();
        self.waiters.admit(waiter);
        // Another replica may have queued work a moment ago, and its hint be on its way.
        let own = self.waiters.agents.get(&agent).filter(|_| self.storage.is_shared());
        for route in own.into_iter().flat_map(|own| &own.routes) {
            self.waiters.empty_routes.remove(route);
        }
    }

    async fn run_batches(&mut self, batches: Vec<Vec<(Command, Reply)>>, with_waiters: bool) {
        let mut batches: VecDeque<_> =
            batches.into_iter().map(|batch| (batch, with_waiters)).collect();
        while let Some((commands, with_waiters)) = batches.pop_front() {
            if commands.is_empty() && !(with_waiters && self.waiters.has_business()) {
                continue;
            }
            let mut involved = Vec::new();
            let batch = Batch {
                commands: commands.iter().map(|(command, _)| command).collect(),
                waiters: with_waiters.then_some(&self.waiters),

                bounds: self.bounds,
                involved: &mut involved,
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
                    involved.extend(self.waiters.arrivals.iter().filter(|_| with_waiters).cloned());
                    self.fail(&error.into(), commands, &involved);
                }
            }
        }
    }

    fn announce(&mut self, done: transaction::Done, commands: Vec<(Command, Reply)>) {
        let transaction::Done { committed, outcomes, served, findings } = done;

        self.host.on_committed(&committed);
        self.report.committed += outcomes.len() + served.len();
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
        let is_stuck = findings.as_ref().is_some_and(|findings| !findings.has_progress());
        if let Some(findings) = findings {
            self.set_throttle_timers(&findings);
            findings.settle(&mut self.waiters);
        }
        let working_set = &committed.working_set;
        for (record, audience) in working_set.newly_queued() {
            self.waiters.wake_for(&audience.route(&record.namespace), record);
        }
        working_set.relieved().for_each(|agent| self.waiters.unblock(&agent));
        let has_moved = !is_stuck || working_set.changes().next().is_some();
        self.retry_in = self.waiters.has_business().then_some(if has_moved {
            Duration::ZERO
        } else {
            CONTENTION_PAUSE
        });
    }

    fn set_throttle_timers(&mut self, findings: &Findings) {
        for (agent, left) in &findings.blocked {
            if let Some((own, left)) = self.waiters.agents.get_mut(agent).zip(*left)
                && left < TIMER_HORIZON
                && !std::mem::replace(&mut own.has_timer, true)
            {
                self.report.timers.push((left, Job::Unthrottle(agent.clone())));
            }
        }
    }

    fn fail(&mut self, error: &Error, commands: Vec<(Command, Reply)>, involved: &[WaiterId]) {
        let waiters =
            involved.iter().filter_map(|id| self.waiters.remove(id)).map(|waiter| waiter.reply);
        for reply in commands.into_iter().map(|(_, reply)| reply).chain(waiters) {
            _ = reply.send(Err(error.clone()));
        }
        // A commit that failed may still have happened.
        self.waiters.wake_all();
        self.retry_in = Some(FAILURE_PAUSE);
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
