//! While a breaker is tripped, finds out who is listening on any replica, and moves the work that
//! the breaker holds to later routes that can take it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{clock::Clock, presence::Presence, registry::LiveRegistry, rerouting::Rerouting};
use crate::{
    contract::{error::Result, limits::Limits, proto::v1::BreakerState},
    domain::{
        routing::{Outlooks, qualified, routes_of},
        stored::Record,
    },
    storage::Store,
};

const POLL: Duration = Duration::from_millis(500);
/// A receiver that polls may leave this long between its calls, and still be listening.
const SILENCE: Duration = Duration::from_secs(10);
/// How often a listener is stored again, and for how long that is believed.
const RENEWAL_MS: u64 = 3_000;
const LISTENING_MS: u64 = 10_000;

pub struct Lookout {
    pub(super) clock: Clock,
    pub(super) draining: CancellationToken,
    pub(super) limits: Arc<Limits>,
    pub(super) outlooks: watch::Sender<Arc<Outlooks>>,
    pub(super) presence: Arc<Presence>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) rerouting: Arc<Rerouting>,
    pub(super) store: Arc<Store>,
}

impl Lookout {
    pub async fn run(self: Arc<Self>) {
        if !self.limits.has_breakers() {
            return;
        }
        let looking = async {
            loop {
                if let Ok(seen) = self.look().await {
                    self.outlooks.send_if_modified(|known| {
                        *std::mem::replace(known, Arc::new(seen)) != **known
                    });
                }
                sleep(POLL).await;
            }
        };
        let moving = async {
            let mut outlooks = self.outlooks.subscribe();
            loop {
                let (current, started) = (outlooks.borrow_and_update().clone(), Instant::now());
                let moved = self.move_held_work(&current).await;
                // Long queues are read whole, so this takes only a share of the time.
                sleep(POLL.max(4 * started.elapsed())).await;
                if moved.is_ok() {
                    _ = outlooks.changed().await;
                }
            }
        };
        self.draining.run_until_cancelled(async { futures_util::join!(looking, moving) }).await;
    }

    async fn look(&self) -> Result<Outlooks> {
        let (mut reader, mut outlooks) = (self.store.reader().await?, Outlooks::new());
        let (breakers, now_ms) = (reader.breakers().await?, self.clock.now_ms());
        for (agent, breaker) in
            breakers.iter().filter(|(_, it)| it.state(now_ms) != BreakerState::Closed)
        {
            let (namespace, name) = agent.split_once('/').unwrap_or_default();
            outlooks
                .entry(namespace.to_owned())
                .or_default()
                .tripped
                .insert(name.to_owned(), breaker.open_until_ms);
        }
        if outlooks.is_empty() {
            return Ok(outlooks);
        }
        let (listeners, registry) = (reader.listeners().await?, self.registry.current());
        let is_seen_within =
            |agent: &String, ms| listeners.get(agent).is_some_and(|at| at.abs_diff(now_ms) < ms);
        for (namespace, outlook) in &mut outlooks {
            let Some(state) = registry.namespaces.get(namespace) else { continue };
            let unpaused = state.agents.keys().filter(|name| !state.pauses.contains_key(*name));
            let loads =
                reader.loads(unpaused.map(|name| qualified(namespace, name)).collect(), 1).await?;
            let listening = loads
                .iter()
                .filter(|(agent, load)| **load > 0 || is_seen_within(agent, LISTENING_MS));
            outlook.listening = listening
                .filter_map(|(agent, _)| Some(agent.split_once('/')?.1.to_owned()))
                .collect();
        }
        drop(reader);
        let mut own = self.presence.seen_within(SILENCE);
        own.retain(|agent| {
            let is_of_concern = agent
                .split_once('/')
                .is_some_and(|(namespace, _)| outlooks.contains_key(namespace));
            is_of_concern && !is_seen_within(agent, RENEWAL_MS)
        });
        if !own.is_empty() {
            let mut session = self.store.begin().await?;
            session.note_listeners(own, now_ms).await?;
            session.commit().await?;
        }
        Ok(outlooks)
    }

    async fn move_held_work(&self, outlooks: &Outlooks) -> Result<()> {
        let registry = self.registry.current();
        for (namespace, outlook) in outlooks {
            let Some(state) = registry.namespaces.get(namespace) else { continue };
            let tripped = outlook.tripped.keys().filter_map(|name| state.agents.get(name));
            let mut routes: Vec<_> =
                tripped.flat_map(|agent| routes_of(namespace, agent)).collect();
            routes.sort_unstable();
            routes.dedup();
            let is_held =
                |record: &Record| outlook.way_round(record, state, self.clock.now_ms()).is_some();
            self.rerouting.reroute(namespace, Some(routes), &is_held).await?;
        }
        Ok(())
    }
}
