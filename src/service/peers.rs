//! Other replicas' changes. Hints bring them at once, and polling brings whatever hints miss.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    engine::EngineHandle, entropy::Entropy, hints::Hints, presence::Presence,
    registry::LiveRegistry, watchers::Watchers,
};
use crate::{
    contract::error::Result,
    domain::routing::registered_routes,
    engine::{Hint, Job},
    storage::{Postgres, Store},
};

const POLL: Duration = Duration::from_secs(1);
/// A replica that is idle still speaks this often, so a listener that hears nothing for much
/// longer has a half-open connection.
const PULSE: Duration = Duration::from_secs(3);
/// The hints of several commits go together, which spares the database's lock on notifications.
const GATHERING: Duration = Duration::from_millis(2);

pub struct Peers {
    pub(super) closing: CancellationToken,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) entropy: Arc<dyn Entropy>,
    pub hints: Arc<Hints>,
    pub(super) presence: Arc<Presence>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
    pub(super) trees: Watchers,
    pub(super) watchers: Watchers,
}

impl Peers {
    pub async fn run(self: Arc<Self>) {
        let Some(database) = self.store.as_postgres() else { return };
        let name = self.entropy.new_id();
        let all = async {
            tokio::join!(self.speak(database, &name), self.listen(database, &name), self.poll())
        };
        self.closing.run_until_cancelled(all).await;
        _ = tokio::time::timeout(
            Duration::from_millis(200),
            database.tell(&name, self.hints.take()),
        )
        .await;
    }

    pub async fn poll(&self) {
        loop {
            sleep(POLL).await;
            _ = self.look_for_work(self.presence.seen_within(Duration::ZERO)).await;
            _ = self.look_for_changes(self.watchers.watched()).await;
            self.trees.nudge_all();
        }
    }

    async fn speak(&self, database: &Postgres, name: &str) {
        loop {
            let is_idle = tokio::time::timeout(PULSE, self.hints.filled()).await.is_err();
            let mut hints = self.hints.take();
            hints.extend(is_idle.then_some(Hint::Registry));
            if !hints.is_empty() && database.tell(name, hints).await.is_err() {
                sleep(POLL).await;
            }
            sleep(GATHERING).await;
        }
    }

    async fn listen(&self, database: &Postgres, name: &str) {
        loop {
            match database.listen().await {
                Ok(None) => return,
                Ok(Some(mut listener)) => {
                    while let Ok(Some((from, hints))) =
                        tokio::time::timeout(3 * PULSE, listener.next()).await
                    {
                        if from != name {
                            _ = self.take_hints(hints).await;
                        }
                    }
                }
                Err(error) => tracing::debug!(%error, "cannot listen for other replicas"),
            }
            sleep(POLL / 4).await;
        }
    }

    pub async fn take_hints(&self, hints: Vec<Hint>) -> Result<()> {
        let mut changed = Vec::new();
        for hint in hints {
            match hint {
                Hint::Registry => self.registry.catch_up().await?,
                Hint::Work(route) => self.engine.enqueue(Job::Wake(route)),
                Hint::Tree(id) => self.trees.nudge([id.as_str()]),
                Hint::Changed(id) => {
                    self.trees.nudge([id.as_str()]);
                    changed.extend(self.watchers.has(&id).then_some(id));
                }
            }
        }
        self.publish_stored(changed).await
    }

    async fn look_for_work(&self, waiting: Vec<String>) -> Result<()> {
        let registry = self.registry.current();
        let routes = waiting.iter().filter_map(|agent| registered_routes(&registry, agent));
        let routes: BTreeSet<_> = routes.flatten().collect();
        if !routes.is_empty() {
            let with_work =
                self.store.reader().await?.routes_with_work(routes.into_iter().collect()).await?;
            with_work.into_iter().for_each(|route| self.engine.enqueue(Job::Wake(route)));
        }
        Ok(())
    }

    /// `watched` has the last sequence number that was published for each handoff.
    async fn look_for_changes(&self, watched: Vec<(String, u32)>) -> Result<()> {
        for chunk in watched.chunks(1000) {
            let known: HashMap<_, _> = chunk.iter().cloned().collect();
            let stored =
                self.store.reader().await?.last_sequences(known.keys().cloned().collect()).await?;
            let changed = stored.into_iter().filter(|(id, last)| known.get(id) < Some(last));
            self.publish_stored(changed.map(|(id, _)| id).collect()).await?;
        }
        Ok(())
    }

    async fn publish_stored(&self, ids: Vec<String>) -> Result<()> {
        if !ids.is_empty() {
            let records: Vec<_> =
                self.store.reader().await?.records(ids).await?.into_iter().map(Arc::new).collect();
            self.watchers.publish(&records);
        }
        Ok(())
    }
}
