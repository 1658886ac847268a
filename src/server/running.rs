//! Runs what the services need beside their calls, on real threads, and stops it.

use std::sync::Arc;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    contract::error::{Error, Result},
    domain::auth::Keyring,
    engine::Bounds,
    service::{self, Background, Services, Settings, telemetry::Tracer},
    storage::Store,
};

pub struct Running {
    store: Arc<Store>,
    tracer: Option<Arc<Tracer>>,
    draining: CancellationToken,
    closing: CancellationToken,
    tasks: TaskTracker,
}

impl Running {
    pub async fn start(
        store: Store,
        keyring: Keyring,
        settings: Settings,
    ) -> Result<(Arc<Services>, Self)> {
        let (store, tracer) = (Arc::new(store), settings.tracer.clone());
        let (services, background) = service::assemble(store.clone(), keyring, settings).await?;
        let Background {
            engine,
            sweeper,
            rerouting,
            lookout,
            indexer,
            peers,
            draining,
            closing,
            tasks,
        } = background;
        let storage = store.clone();
        let engine = tasks.track_future(async move {
            engine.run(storage.clone(), Bounds::default()).await;
            if let Some(database) = storage.as_postgres() {
                database.close_for_engine().await;
            }
        });
        on_own_thread(engine, closing.clone())?;
        tasks.spawn(sweeper.run());
        tasks.spawn(rerouting.run());
        tasks.spawn(lookout.run());
        tasks.spawn(indexer.run());
        tasks.spawn(peers.run());
        tasks.spawn(services.files.clone().run());
        tasks.spawn(services.outbox.clone().run());
        Ok((services, Self { store, tracer, draining, closing, tasks }))
    }

    /// Ends every wait and stream, and starts no more.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Finishes the commands that were taken, and closes the database.
    pub async fn close(self) {
        self.drain();
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.store.close().await;
        if let Some(tracer) = self.tracer {
            _ = tokio::task::spawn_blocking(move || tracer.close()).await;
        }
    }
}

/// Every call waits for the engine, so it must not wait its turn behind them. SQLite also works in its
/// caller's thread.
fn on_own_thread(
    engine: impl Future<Output = ()> + Send + 'static,
    closing: CancellationToken,
) -> Result<()> {
    // A runtime that is dropped takes its tasks with it, and must end this thread too.
    let guard = closing.clone().drop_guard();
    tokio::spawn(async move { (closing.cancelled().await, guard) });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::internal)?;
    let thread = std::thread::Builder::new().name("baton-writer".into());
    thread.spawn(move || runtime.block_on(engine)).map(drop).map_err(Error::internal)
}
