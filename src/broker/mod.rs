//! The service behind every door: who may call, what is checked before a transaction, the batch
//! loop, waiting and timers. Each RPC is a method of [`Broker`] with the RPC's name.

mod admin;
mod agents;
mod batch;
mod checker;
mod clock;
mod holding;
mod log;
mod paging;
mod reading;
mod receiving;
mod registry;
mod requests;
mod schemas;
mod sending;
mod streaming;
mod sweeper;
mod views;
mod watchers;

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::clock::Clock;
use self::{batch::Job, checker::Checker, log::EventCache, sweeper::Vitals, watchers::Watchers};
use crate::{
    auth::{self, Caller, Keyring, Presented},
    directory::{Directory, Space},
    error::{Error, Result},
    lifecycle::{Order, Outcome},
    limits::Limits,
    store::Store,
};

pub struct Broker {
    store: Store,
    pub limits: Arc<Limits>,
    keyring: Keyring,
    clock: Clock,
    directory: watch::Sender<Arc<Directory>>,
    jobs: mpsc::UnboundedSender<Job>,
    checker: Checker,
    events: EventCache,
    watchers: Watchers,
    vitals: Vitals,
    /// Ends waits and streams. Changes still go through.
    draining: CancellationToken,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Broker {
    pub async fn start(
        store: Store,
        keyring: Keyring,
        limits: Limits,
        clock: Clock,
    ) -> Result<Arc<Self>> {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let now_ms = clock.adjust(store.reader().await?.now_ms().await?);
        let limits = Arc::new(limits);
        let broker = Arc::new(Self {
            store,
            checker: Checker::new(limits.clone()),
            limits,
            keyring,
            clock,
            directory: watch::Sender::default(),
            jobs,
            events: EventCache::new(),
            watchers: Watchers::default(),
            vitals: Vitals::new(now_ms),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        broker.register_keys().await?;
        broker.tasks.spawn(batch::run(broker.clone(), inbox));
        broker.tasks.spawn(sweeper::run(broker.clone()));
        Ok(broker)
    }

    pub fn authenticate(&self, presented: Presented<'_>) -> Result<Arc<Caller>> {
        auth::authenticate(presented, &self.directory(), &self.keyring).map(Arc::new)
    }

    /// Whether the database takes writes, now and as that changes.
    pub fn health(&self) -> watch::Receiver<bool> {
        self.vitals.healthy.subscribe()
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
    }

    fn directory(&self) -> Arc<Directory> {
        self.directory.borrow().clone()
    }

    fn space(&self, caller: &Caller) -> Result<Arc<Space>> {
        self.directory.borrow().space(&caller.namespace).cloned()
    }

    /// Has the batch loop carry an order out. The outcome is on disk.
    async fn carry_out(&self, order: Order) -> Result<Outcome> {
        self.post(order).await.map_err(|_| stopping())?
    }

    /// The order is carried out whether or not anyone waits for its outcome.
    fn post(&self, order: Order) -> oneshot::Receiver<Result<Outcome>> {
        let (reply, outcome) = oneshot::channel();
        self.enqueue(Job::Order(order, reply));
        outcome
    }

    fn enqueue(&self, job: Job) {
        // Once the loop has stopped the job is dropped, which its caller hears.
        _ = self.jobs.send(job);
    }

    /// Resolves when a wait must end early: plainly at a drain, and with an error at a revocation.
    async fn interruption(&self, caller: &Caller) -> Result<()> {
        let mut directory = self.directory.subscribe();
        loop {
            caller.check_standing(&directory.borrow_and_update(), &self.keyring)?;
            tokio::select! {
                () = self.draining.cancelled() => return Ok(()),
                _ = directory.changed() => {}
            }
        }
    }
}

fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}
