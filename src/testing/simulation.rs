//! Replicas of the real services and engine, over one SQLite database in memory. They start no
//! thread, and take their time from tokio's clock, which a simulation pauses.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, sleep};

use super::faults::{Faults, FaultyStorage};
pub use crate::service::Request;
use crate::{
    contract::{
        error::Result,
        proto::v1::{AuditEntry, audit_entry::Entry},
    },
    domain::{
        audit::Verifier,
        auth::{Keyring, KeyringFile, Presented},
    },
    engine::{Bounds, Hint},
    service::{self, Background, Clock, Entropy, Services, Settings},
    storage::Store,
};

const EPOCH_MS: i64 = 1_800_000_000_000;

pub struct Cluster {
    store: Arc<Store>,
    keys: KeyringFile,
    faults: Arc<Faults>,
    bounds: Bounds,
    world: Arc<World>,
    /// The hints that are on their way to each replica.
    mailboxes: Mutex<Vec<Vec<Hint>>>,
}

/// The time and the randomness that all replicas share.
struct World {
    started: Instant,
    step_ms: AtomicI64,
    /// With the time and the count of the last id.
    random: Mutex<(StdRng, u64, u32)>,
}

#[derive(Clone)]
pub struct Replica(Arc<Services>);

impl Cluster {
    /// A small `bound` has the engine slice even small trees, and hand out little at a time.
    pub async fn new(seed: u64, replicas: usize, bound: usize) -> Result<Self> {
        let random = Mutex::new((StdRng::seed_from_u64(seed), 0, 0));
        Ok(Self {
            store: Arc::new(Store::in_memory(replicas > 1).await?),
            keys: KeyringFile::generate([1; 32], [2; 32]),
            faults: Arc::new(Faults::new(!seed)),
            bounds: Bounds { slice_records: bound, deliveries: bound, ..Bounds::default() },
            world: Arc::new(World { started: Instant::now(), step_ms: 0.into(), random }),
            mailboxes: Mutex::new(vec![Vec::new(); replicas]),
        })
    }

    pub fn operator_token(&self) -> &str {
        &self.keys.operator_token
    }

    /// Sets the chance of each storage fault, and of each hint being lost.
    pub fn set_fault_rate(&self, rate: f64) {
        self.faults.state().rate = rate;
    }

    /// Moves the wall clock, forward or back. Timers go on as before.
    pub fn step_clock(&self, by_ms: i64) {
        self.world.step_ms.fetch_add(by_ms, Relaxed);
    }

    /// Every event by its log and sequence number, in the order of the commits.
    pub fn commit_order(&self) -> Vec<(String, u32)> {
        self.faults.state().committed.clone()
    }

    /// The transactions that went past their bounds.
    pub fn excesses(&self) -> Vec<String> {
        self.faults.state().excesses.clone()
    }

    /// Starts a replica with the limits in `flags`. It runs while the future is polled, and
    /// dropping that is a crash.
    pub async fn start(
        &self,
        index: usize,
        flags: &[&str],
    ) -> Result<(Replica, impl Future<Output = ()> + use<'_>)> {
        let world = self.world.clone();
        let settings = Settings {
            limits: super::options(flags)?.limits,
            destinations: Vec::new(),
            http_port: 0,
            file_store: None,
            backup_lock: None,
            tracer: None,
            clock: Clock::reading(Arc::new(move || world.now_ms())),
            entropy: self.world.clone(),
            has_threads: false,
        };
        let (services, background) =
            service::assemble(self.store.clone(), Keyring::new(&self.keys)?, settings).await?;
        Ok((Replica(services), self.run(index, background)))
    }

    async fn run(
        &self,
        index: usize,
        Background { engine, sweeper, rerouting, lookout, indexer, peers, .. }: Background,
    ) {
        let mailboxes = || self.mailboxes.lock().unwrap_or_else(PoisonError::into_inner);
        let speaking = async {
            loop {
                peers.hints.filled().await;
                let kept: Vec<_> = peers
                    .hints
                    .take()
                    .into_iter()
                    .filter(|_| !(0..8).any(|_| self.faults.strikes()))
                    .collect();
                for (_, mailbox) in
                    mailboxes().iter_mut().enumerate().filter(|(other, _)| *other != index)
                {
                    mailbox.extend(kept.clone());
                }
            }
        };
        let listening = async {
            loop {
                sleep(Duration::from_millis(200)).await;
                let hints = mailboxes().get_mut(index).map(std::mem::take).unwrap_or_default();
                _ = peers.take_hints(hints).await;
            }
        };
        let with_peers = async {
            if self.store.is_shared() {
                futures_util::join!(speaking, listening, peers.poll());
            }
        };
        let storage = FaultyStorage(self.store.clone(), self.faults.clone(), self.bounds);
        futures_util::join!(
            engine.run(storage, self.bounds),
            sweeper.run(),
            rerouting.run(),
            lookout.run(),
            indexer.run(),
            with_peers
        );
    }
}

impl Replica {
    pub async fn call<R: Request>(
        &self,
        token: &str,
        act_as: Option<&str>,
        request: R,
    ) -> Result<R::Response> {
        let presented = Presented { bearer: Some(token), act_as, ..Presented::default() };
        request.handle(&self.0, &self.0.identity.authenticate(presented).await?).await
    }
}

/// Whether the chains and signatures of an export hold.
pub fn verifies(export: &[AuditEntry]) -> bool {
    let entries = export.iter().filter_map(|entry| entry.entry.clone());
    Verifier::unsealed(entries.filter(|entry| !matches!(entry, Entry::Seal(_))).collect()).is_ok()
}

impl World {
    fn now_ms(&self) -> i64 {
        EPOCH_MS + self.started.elapsed().as_millis() as i64 + self.step_ms.load(Relaxed)
    }
}

impl Entropy for World {
    fn new_id(&self) -> String {
        let (random, last_ms, count) =
            &mut *self.random.lock().unwrap_or_else(PoisonError::into_inner);
        (*last_ms, *count) = (self.now_ms().unsigned_abs().max(*last_ms), *count + 1);
        // The version and the variant take bits of the first three bytes.
        let ([a, b, c, d], [e, f, g]) = (count.to_be_bytes(), random.random::<[u8; 3]>());
        let rest = [0, 0, 0, a, b, c, d, e, f, g];
        uuid::Builder::from_unix_timestamp_millis(*last_ms, &rest).into_uuid().to_string()
    }

    fn seed(&self) -> [u8; 32] {
        self.random.lock().unwrap_or_else(PoisonError::into_inner).0.random()
    }
}
