//! Other replicas' changes. Hints bring them at once, and polling brings whatever hints miss.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::sleep};

use super::{Broker, batch::Job, requests::new_id};
use crate::{
    contract::error::Result,
    storage::{Hint, Postgres},
};

const POLL: Duration = Duration::from_secs(1);
/// A replica that is idle still speaks this often, so a listener that hears nothing for much
/// longer has a half-open connection.
const PULSE: Duration = Duration::from_secs(3);
/// The hints of several commits go together, which spares the database's lock on notifications.
const GATHERING: Duration = Duration::from_millis(2);
const MAX_UNSENT: usize = 20_000;

#[derive(Default)]
pub struct Unsent {
    hints: Mutex<BTreeSet<Hint>>,
    filled: Notify,
}

impl Unsent {
    fn hints(&self) -> MutexGuard<'_, BTreeSet<Hint>> {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn run(broker: Arc<Broker>) {
    let Some(database) = broker.store.shared() else { return };
    let name = new_id();
    let polling = async {
        loop {
            sleep(POLL).await;
            _ = broker.look_for_work(broker.presence.waiting()).await;
            _ = broker.look_for_changes(broker.watchers.watched()).await;
        }
    };
    let all = async {
        tokio::join!(broker.speak(database, &name), broker.listen(database, &name), polling)
    };
    broker.closing.run_until_cancelled(all).await;
    let last = std::mem::take(&mut *broker.unsent.hints());
    _ = tokio::time::timeout(Duration::from_millis(200), database.tell(&name, last)).await;
}

impl Broker {
    /// Tells the other replicas, if there can be any.
    pub(super) fn hint(&self, hints: impl Iterator<Item = Hint>) {
        if self.store.shared().is_some() {
            let mut unsent = self.unsent.hints();
            let permit = MAX_UNSENT.saturating_sub(unsent.len());
            unsent.extend(hints.take(permit));
            if !unsent.is_empty() {
                self.unsent.filled.notify_one();
            }
        }
    }

    /// Learns what another replica may have stored a moment ago.
    pub(super) async fn catch_up(&self) -> Result<()> {
        if self.store.shared().is_some() {
            self.refresh_registry(&mut self.store.reader().await?).await?;
        }
        Ok(())
    }

    async fn speak(&self, database: &Postgres, name: &str) {
        loop {
            let is_idle = tokio::time::timeout(PULSE, self.unsent.filled.notified()).await.is_err();
            let mut hints = std::mem::take(&mut *self.unsent.hints());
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

    async fn take_hints(&self, hints: Vec<Hint>) -> Result<()> {
        let mut changed = Vec::new();
        for hint in hints {
            match hint {
                Hint::Registry => self.catch_up().await?,
                Hint::Work(agent) => self.enqueue(Job::Wake(agent)),
                Hint::Changed(id) => changed.extend(self.watchers.has(&id).then_some(id)),
            }
        }
        self.publish_stored(changed).await
    }

    async fn look_for_work(&self, waiting: Vec<String>) -> Result<()> {
        if !waiting.is_empty() {
            self.store
                .reader()
                .await?
                .agents_with_work(waiting)
                .await?
                .into_iter()
                .for_each(|agent| self.enqueue(Job::Wake(agent)));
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
