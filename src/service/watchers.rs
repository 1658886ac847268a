//! Tells those who wait on a handoff that it has changed. Each sees only the latest record, so a
//! slow one costs no memory and holds up no one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;

use crate::domain::stored::Record;

type Channels = HashMap<String, watch::Sender<Option<Arc<Record>>>>;

#[derive(Default, Clone)]
pub struct Watchers(Arc<Mutex<Channels>>);

pub struct Watch {
    watchers: Watchers,
    id: String,
    latest: watch::Receiver<Option<Arc<Record>>>,
}

impl Watchers {
    /// Subscribe before reading the record, so that no change falls between the two.
    pub fn subscribe(&self, id: &str) -> Watch {
        let latest = self.lock().entry(id.to_owned()).or_default().subscribe();
        Watch { watchers: self.clone(), id: id.to_owned(), latest }
    }

    pub fn publish<'a>(&self, records: impl IntoIterator<Item = &'a Arc<Record>>) {
        let channels = self.lock();
        for record in records {
            let Some(channel) = channels.get(record.id()) else { continue };
            channel.send_if_modified(|latest| {
                let is_news = latest.as_ref().is_none_or(|latest| record.is_after(latest));
                if is_news {
                    *latest = Some(record.clone());
                }
                is_news
            });
        }
    }

    /// Wakes those who wait with [`Watch::nudged`], and read for themselves what is new.
    pub fn nudge<'a>(&self, ids: impl IntoIterator<Item = &'a str>) {
        let channels = self.lock();
        ids.into_iter()
            .filter_map(|id| channels.get(id))
            .for_each(|channel| channel.send_modify(|_| ()));
    }

    pub fn nudge_all(&self) {
        self.lock().values().for_each(|channel| channel.send_modify(|_| ()));
    }

    pub fn has(&self, id: &str) -> bool {
        self.lock().contains_key(id)
    }

    /// Every handoff that is watched, with the last sequence number that was published for it.
    pub fn watched(&self) -> Vec<(String, u32)> {
        let last = |channel: &watch::Sender<Option<Arc<Record>>>| {
            channel.borrow().as_ref().map_or(0, |record| record.handoff().last_sequence)
        };
        self.lock().iter().map(|(id, channel)| (id.clone(), last(channel))).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Channels> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    /// The first record to be published that is later than `known`.
    pub async fn after(&mut self, known: &Record) -> Arc<Record> {
        let is_later =
            |latest: &Option<Arc<Record>>| latest.as_ref().is_some_and(|r| r.is_after(known));
        let later = self.latest.wait_for(is_later).await.ok().and_then(|latest| latest.clone());
        match later {
            Some(record) => record,
            // The channel lives as long as this watch does.
            None => std::future::pending().await,
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut channels = self.watchers.lock();
        // The receiver must go while the lock is held, or two last ones could each count the other.
        self.latest = watch::channel(None).1;
        if channels.get(&self.id).is_some_and(|channel| channel.receiver_count() == 0) {
            channels.remove(&self.id);
        }
    }
}

impl Watch {
    /// Waits for a nudge, unless one has come since the last wait.
    pub async fn nudged(&mut self) {
        // The channel lives as long as this watch does.
        _ = self.latest.changed().await;
    }

    /// Waits for an end or a question that comes after the event `known`.
    pub async fn id_when_ready(&mut self, known: u32) -> String {
        let is_ready = |latest: &Option<Arc<Record>>| {
            latest
                .as_ref()
                .is_some_and(|it| it.handoff().last_sequence > known && it.state().is_ready())
        };
        // The channel lives as long as this watch does.
        _ = self.latest.wait_for(is_ready).await;
        self.id.clone()
    }

    /// Keeps `record` current until it has ended or has a question.
    pub async fn until_ready(&mut self, record: &mut Arc<Record>) {
        while !record.state().is_ready() {
            *record = self.after(record).await;
        }
    }
}
