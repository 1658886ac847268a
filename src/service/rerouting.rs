//! Brings queued work in line with the agents and roles, when those change and at every start.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::{engine::EngineHandle, records::Records, registry::LiveRegistry};
use crate::{
    contract::{error::Result, proto::v1::HandoffState},
    domain::{
        lifecycle::{Action, Command},
        registry::NamespaceState,
        routing,
        stored::Record,
    },
    storage::Filter,
};

pub struct Rerouting {
    pub(super) draining: CancellationToken,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
}

impl Rerouting {
    pub async fn run(self: Arc<Self>) {
        let (mut registry, mut done) =
            (self.registry.subscribe(), BTreeMap::<String, Arc<NamespaceState>>::new());
        let following = async {
            loop {
                let namespaces = registry.borrow_and_update().namespaces.clone();
                for (name, state) in namespaces {
                    if done
                        .get(&name)
                        .is_some_and(|old| old.agents == state.agents && old.roles == state.roles)
                    {
                        continue;
                    }
                    while self.reroute(&name, &state).await.is_err() {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    done.insert(name, state);
                }
                _ = registry.changed().await;
            }
        };
        self.draining.run_until_cancelled(following).await;
    }

    async fn reroute(&self, namespace: &str, namespace_state: &NamespaceState) -> Result<()> {
        // Work that is being queued by the old rules must be on disk before it is looked for.
        _ = self.engine.carry_out(Command::by_system(String::new(), Action::Tick)).await;
        let mut filter = Filter {
            states: [HandoffState::Queued.into()].into(),
            ..Filter::tagged(namespace, [])
        };
        while let Some(page) = self.records.next_page(&mut filter).await? {
            let astray = page.iter().filter(|record| is_astray(record, namespace_state));
            try_join_all(astray.map(|record| {
                self.engine.carry_out(Command::by_system(record.id().to_owned(), Action::Tick))
            }))
            .await?;
        }
        Ok(())
    }
}

fn is_astray(record: &Record, namespace_state: &NamespaceState) -> bool {
    record.ready_at_ms == 0
        && !routing::candidates(record, namespace_state).iter().eq(record.queued_for.keys())
}
