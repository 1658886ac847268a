//! Brings queued work in line with the agents and roles. When those change, it reads the routes of
//! the agents concerned, and rewrites only the handoffs whose audience has other exceptions now.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::{engine::EngineHandle, registry::LiveRegistry};
use crate::{
    contract::error::Result,
    domain::{
        lifecycle::{Action, Command},
        registry::NamespaceState,
        routing::{self, QueueId, routes_of},
        stored::{Audience, Record},
    },
    service::paging::RECORDS_PER_READ,
    storage::Store,
};

pub struct Rerouting {
    pub(super) draining: CancellationToken,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

impl Rerouting {
    pub async fn run(self: Arc<Self>) {
        let (mut registry, mut done) =
            (self.registry.subscribe(), BTreeMap::<String, Arc<NamespaceState>>::new());
        let following = async {
            loop {
                let namespaces = registry.borrow_and_update().namespaces.clone();
                for (name, state) in namespaces {
                    let routes = done.get(&name).map(|old| changed_routes(&name, old, &state));
                    let astray = |record: &Record| is_astray(record, &state);
                    while self.reroute(&name, routes.clone(), &astray).await.is_err() {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    done.insert(name, state);
                }
                _ = registry.changed().await;
            }
        };
        self.draining.run_until_cancelled(following).await;
    }

    /// At a start there are no `routes` and all are read, since the last run may not have finished.
    pub(super) async fn reroute(
        &self,
        namespace: &str,
        routes: Option<Vec<String>>,
        is_astray: &(impl Fn(&Record) -> bool + Sync),
    ) -> Result<()> {
        if routes.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        // Work that is being queued by the old rules must be on disk before it is looked for.
        _ = self.engine.carry_out(Command::by_system(String::new(), Action::Tick)).await;
        let routes = match routes {
            Some(routes) => routes,
            None => self.store.reader().await?.routes_in(namespace).await?,
        };
        let queues = self.store.reader().await?.queues(routes, 0).await?;
        for queue in queues {
            self.reroute_queue(&queue.id, is_astray).await?;
        }
        Ok(())
    }

    async fn reroute_queue(
        &self,
        queue: &QueueId,
        is_astray: &(impl Fn(&Record) -> bool + Sync),
    ) -> Result<()> {
        let mut last = None;
        loop {
            let mut reader = self.store.reader().await?;
            let entries = reader.entries_behind(queue, last, RECORDS_PER_READ).await?;
            let records = reader
                .records(entries.iter().map(|entry| entry.handoff_id.clone()).collect())
                .await?;
            drop(reader);
            let astray = records.iter().filter(|record| is_astray(record));
            let tick = |record: &Record| {
                self.engine.carry_out(Command::by_system(record.id().to_owned(), Action::Tick))
            };
            try_join_all(astray.map(tick)).await?;
            last = entries.into_iter().nth(RECORDS_PER_READ - 1);
            if last.is_none() {
                return Ok(());
            }
        }
    }
}

/// The routes, old and new, of each agent that may now take other work than before.
fn changed_routes(namespace: &str, old: &NamespaceState, new: &NamespaceState) -> Vec<String> {
    let mut routes = BTreeSet::new();
    for name in new.changed_agents(old) {
        let [before, after] = [old, new].map(|state| {
            state.agents.get(name).map(|agent| (agent.profile(), state.role(&agent.role, "")))
        });
        if before != after {
            let agents = [old, new].into_iter().filter_map(|state| state.agents.get(name));
            routes.extend(agents.flat_map(|agent| routes_of(namespace, agent)));
        }
    }
    routes.into_iter().collect()
}

fn is_astray(record: &Record, state: &NamespaceState) -> bool {
    record.audience.as_ref().is_some_and(|audience| {
        audience.except != Audience::of(record, state).except
            || (record.has_next_route() && routing::candidates(record, state).next().is_none())
    })
}
