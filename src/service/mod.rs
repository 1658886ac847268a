//! The service behind every door: who may call, what is checked before a transaction, the batch
//! loop, waiting and timers. Each RPC is a method of [`Broker`] with the RPC's name.

mod admin;
mod admission;
mod agents;
mod answering;
mod approvals;
mod attaching;
mod auditing;
mod batch;
mod checker;
mod clock;
mod holding;
mod identity;
mod inspecting;
mod log;
mod logins;
mod observing;
mod once;
pub mod outbound;
mod paging;
mod peers;
mod preparing;
mod pushing;
mod reading;
mod receiving;
mod redriving;
mod registry;
mod releasing;
mod requests;
mod rerouting;
mod roles;
mod schemas;
mod sending;
mod streaming;
mod sweeper;
mod tasks;
pub mod telemetry;
mod updating;
mod usage;
mod views;
mod watchers;
mod webhooks;

use std::sync::Arc;

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    agents::Presence, batch::Job, checker::Checker, identity::KeySets, log::EventCache,
    sweeper::Health, watchers::Watchers,
};
pub use self::{clock::Clock, holding::check_acknowledgment, inspecting::Inspection};
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
    },
    domain::{
        auth::{Caller, Keyring, Proof},
        lifecycle::{Command, Outcome},
        registry::{NamespaceState, Registry},
        routing::Breakers,
    },
    service::{
        outbound::Destination,
        telemetry::{Metrics, Tracer},
    },
    storage::Store,
};

pub struct Settings {
    pub limits: Limits,
    /// Where webhooks may go.
    pub destinations: Vec<Destination>,
    pub http_port: u16,
    pub tracer: Option<Tracer>,
    pub clock: Clock,
}

pub struct Broker {
    pub metrics: Metrics,
    tracer: Option<Arc<Tracer>>,
    http_port: u16,
    store: Store,
    pub limits: Arc<Limits>,
    keyring: Keyring,
    clock: Clock,
    registry: watch::Sender<Arc<Registry>>,
    jobs: mpsc::UnboundedSender<Job>,
    breakers: watch::Sender<Arc<Breakers>>,
    admission: admission::Admission,
    unsent: peers::Unsent,
    destinations: Vec<Destination>,
    messages_posted: Notify,
    key_sets: KeySets,
    presence: Presence,
    checker: Checker,
    events: EventCache,
    watchers: Watchers,
    health: Health,
    /// Ends waits and streams. Changes still go through.
    draining: CancellationToken,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Broker {
    pub async fn start(
        store: Store,
        keyring: Keyring,
        Settings { limits, destinations, http_port, tracer, clock }: Settings,
    ) -> Result<Arc<Self>> {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let now_ms = clock.adjust(store.reader().await?.moment().await?.0);
        let limits = Arc::new(limits);
        let broker = Arc::new(Self {
            metrics: Metrics::default(),
            tracer: tracer.map(Arc::new),
            http_port,
            store,
            checker: Checker::new(limits.clone()),
            admission: admission::Admission::new(&limits),
            unsent: peers::Unsent::default(),
            limits,
            keyring,
            clock,
            registry: watch::Sender::default(),
            jobs,
            destinations,
            messages_posted: Notify::new(),
            breakers: watch::Sender::default(),
            key_sets: KeySets::default(),
            presence: Presence::default(),
            events: EventCache::new(),
            watchers: Watchers::default(),
            health: Health::new(now_ms),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        broker.register_keys().await?;
        batch::start(&broker, inbox)?;
        broker.tasks.spawn(sweeper::run(broker.clone()));
        broker.tasks.spawn(rerouting::run(broker.clone()));
        broker.tasks.spawn(peers::run(broker.clone()));
        broker.tasks.spawn(webhooks::run(broker.clone()));
        Ok(broker)
    }

    /// Whether this replica should be sent calls, now and as that changes.
    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.health.is_ready.subscribe()
    }

    /// Says that it is not ready, for good, and goes on serving.
    pub fn retire(&self) {
        self.health.retire();
    }

    /// Ends every wait and stream, and starts no more.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Finishes the commands that were taken, and closes the database.
    pub async fn close(&self) {
        self.drain();
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.store.close().await;
        if let Some(tracer) = self.tracer.clone() {
            _ = tokio::task::spawn_blocking(move || tracer.close()).await;
        }
    }

    fn registry(&self) -> Arc<Registry> {
        self.registry.borrow().clone()
    }

    fn breakers(&self) -> Arc<Breakers> {
        self.breakers.borrow().clone()
    }

    /// This machine's time, for what no transaction depends on.
    pub fn now_ms(&self) -> i64 {
        self.clock.adjust(jiff::Timestamp::now().as_millisecond())
    }

    fn check_standing(&self, caller: &Caller) -> Result<()> {
        caller.check_standing(&self.registry(), &self.keyring, self.now_ms())
    }

    fn namespace(&self, caller: &Caller) -> Result<Arc<NamespaceState>> {
        self.registry.borrow().namespace(&caller.namespace).cloned()
    }

    /// Has the batch loop carry a command out. The outcome is on disk.
    async fn carry_out(&self, command: Command) -> Result<Outcome> {
        self.post(command).await.map_err(|_| stopping())?
    }

    /// The command is carried out whether or not anyone waits for its outcome.
    fn post(&self, command: Command) -> oneshot::Receiver<Result<Outcome>> {
        let (reply, outcome) = oneshot::channel();
        self.enqueue(Job::Command(command, reply, admission::take_permit()));
        outcome
    }

    fn enqueue(&self, job: Job) {
        // Once the loop has stopped the job is dropped, which its caller hears.
        _ = self.jobs.send(job);
    }

    /// Resolves when a wait must end early: plainly at a drain, and with an error at a revocation.
    async fn interruption(&self, caller: &Caller) -> Result<()> {
        let mut registry = self.registry.subscribe();
        loop {
            registry.mark_unchanged();
            self.check_standing(caller)?;
            tokio::select! {
                () = self.draining.cancelled() => return Ok(()),
                _ = registry.changed() => {}
                () = expiry_check(caller) => {}
            }
        }
    }
}

fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}

/// A JWT ends by itself, with no change to wait for.
async fn expiry_check(caller: &Caller) {
    match caller.proof {
        Proof::Jwt(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
        _ => std::future::pending().await,
    }
}
