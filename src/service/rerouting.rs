//! Brings queued work in line with the agents and roles, when those change and at every start.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;

use super::Broker;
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

pub async fn run(broker: Arc<Broker>) {
    let (mut registry, mut done) =
        (broker.registry.subscribe(), BTreeMap::<String, Arc<NamespaceState>>::new());
    let following = async {
        loop {
            let namespaces = registry.borrow_and_update().namespaces.clone();
            for (name, namespace_state) in namespaces {
                if done.get(&name).is_some_and(|old| {
                    old.agents == namespace_state.agents && old.roles == namespace_state.roles
                }) {
                    continue;
                }
                while broker.reroute(&name, &namespace_state).await.is_err() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                done.insert(name, namespace_state);
            }
            _ = registry.changed().await;
        }
    };
    broker.draining.run_until_cancelled(following).await;
}

impl Broker {
    async fn reroute(&self, namespace: &str, namespace_state: &NamespaceState) -> Result<()> {
        // Work that is being queued by the old rules must be on disk before it is looked for.
        _ = self.carry_out(Command::by_system(String::new(), Action::Tick)).await;
        let mut filter = Filter {
            states: [HandoffState::Queued.into()].into(),
            ..Filter::tagged(namespace, [])
        };
        while let Some(page) = self.next_page(&mut filter).await? {
            let astray = page.iter().filter(|record| is_astray(record, namespace_state));
            try_join_all(astray.map(|record| {
                self.carry_out(Command::by_system(record.id().to_owned(), Action::Tick))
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
