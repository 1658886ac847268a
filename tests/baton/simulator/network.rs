//! What lies between the actors and the replicas: delays, lost replies, crashes and retries.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    ops::Range,
    time::Duration,
};

use super::on_call::Control;
use baton::{
    Error,
    testing::simulation::{Cluster, Replica, Request},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio_util::sync::CancellationToken;

use crate::history::check::Seen;

pub struct Network {
    pub cluster: Cluster,
    /// What the actors were told, for the history checker.
    pub seen: RefCell<Vec<Seen>>,
    pub violations: RefCell<Vec<String>>,
    /// The roots whose senders have been told that they are canceled.
    pub canceled: RefCell<BTreeSet<String>>,
    /// The agent that fails all its work for now.
    pub broken: Cell<&'static str>,
    pub controls: RefCell<Vec<Control>>,
    pub crashes: Cell<u32>,
    /// Each replica that is up, with what crashes it.
    replicas: RefCell<Vec<Option<(Replica, CancellationToken)>>>,
    flags: Vec<&'static str>,
    random: RefCell<StdRng>,
    fault_rate: Cell<f64>,
    serial: Cell<u32>,
}

#[derive(Clone, Copy)]
pub enum Who<'a> {
    Agent(&'a str),
    Lease(&'a str),
}

impl Network {
    pub async fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (count, bound) = (random.random_range(1..=3), [1, 3, 128][random.random_range(0..3)]);
        Self {
            cluster: Cluster::new(random.random(), count, bound).await.unwrap(),
            seen: RefCell::default(),
            violations: RefCell::default(),
            canceled: RefCell::default(),
            broken: Cell::default(),
            controls: RefCell::default(),
            crashes: Cell::default(),
            replicas: RefCell::new(vec![None; count]),
            flags: vec!["--breaker-cooldown", "2s", "--breaker-failures", "3"],
            random: random.into(),
            fault_rate: 0.0.into(),
            serial: 0.into(),
        }
    }

    pub fn replica_count(&self) -> usize {
        self.replicas.borrow().len()
    }

    pub fn set_fault_rate(&self, rate: f64) {
        self.fault_rate.set(rate);
        self.cluster.set_fault_rate(rate);
    }

    pub fn has_faults(&self) -> bool {
        self.fault_rate.get() > 0.0
    }

    pub fn chance(&self, chance: f64) -> bool {
        self.random.borrow_mut().random_bool(chance)
    }

    pub fn draw(&self, range: Range<u64>) -> u64 {
        self.random.borrow_mut().random_range(range)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.draw(0..choices.len() as u64) as usize]
    }

    pub async fn pause(&self, range_ms: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.draw(range_ms))).await;
    }

    /// A request id.
    pub fn unique(&self) -> String {
        self.serial.replace(self.serial.get() + 1).to_string()
    }

    pub fn saw(&self, seen: Seen) {
        self.seen.borrow_mut().push(seen);
    }

    pub fn violate(&self, violation: String) {
        self.violations.borrow_mut().push(violation);
    }

    pub async fn run_replica(&self, index: usize) {
        loop {
            let (replica, running) = self.cluster.start(index, &self.flags).await.unwrap();
            let crash = CancellationToken::new();
            self.replicas.borrow_mut()[index] = Some((replica, crash.clone()));
            tokio::select! {
                biased;
                () = crash.cancelled() => self.pause(0..2000).await,
                () = Box::pin(running) => unreachable!(),
            }
        }
    }

    pub fn crash_one(&self) {
        self.crashes.update(|count| count + 1);
        let index = self.draw(0..self.replica_count() as u64) as usize;
        self.replicas.borrow_mut()[index].take().into_iter().for_each(|(_, crash)| crash.cancel());
    }

    /// Calls any replica, and repeats the call until an answer arrives that is no passing fault.
    pub async fn call<R: Request + Clone>(
        &self,
        who: Who<'_>,
        request: R,
    ) -> Result<R::Response, Error> {
        let (token, act_as) = match who {
            Who::Agent(name) => (self.cluster.operator_token(), Some(name)),
            Who::Lease(token) => (token, None),
        };
        loop {
            self.pause(0..3).await;
            let index = self.draw(0..self.replica_count() as u64) as usize;
            let Some((replica, crash)) = self.replicas.borrow()[index].clone() else {
                self.pause(50..100).await;
                continue;
            };
            let (hangs_up, is_reply_lost) =
                (self.chance(self.fault_rate.get()), self.chance(self.fault_rate.get()));
            let answer = tokio::select! {
                biased;
                () = crash.cancelled() => continue,
                () = self.pause(0..6), if hangs_up => continue,
                answer = Box::pin(replica.call(token, act_as, request.clone())) => answer,
            };
            match answer {
                Err(error) if error.retry_after().is_some() => self.pause(20..100).await,
                _ if is_reply_lost => {}
                answer => return answer,
            }
        }
    }
}
