//! Finds a namespace's agents by capability and by identity, without a look at the others.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use prost::Message;

use crate::contract::proto::v1::Agent;

/// Agents that routing cannot tell apart, so that it judges a thousand of them as one.
#[derive(Debug, Clone)]
pub struct AgentKind {
    pub profile: Arc<Agent>,
    pub names: OrdSet<String>,
}

#[derive(Debug, Clone, Default)]
pub struct AgentIndex {
    /// By capability, and then by encoded profile.
    kinds: OrdMap<String, OrdMap<Arc<[u8]>, AgentKind>>,
    /// The names of the agents that have a subject or a SPIFFE id.
    identities: OrdMap<String, OrdSet<String>>,
}

impl AgentIndex {
    pub fn kinds_with(&self, capability: &str) -> impl Iterator<Item = &AgentKind> + use<'_> {
        self.kinds.get(capability).into_iter().flat_map(OrdMap::values)
    }

    pub fn names_with(&self, identity: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.identities.get(identity).into_iter().flatten()
    }

    pub fn insert(&mut self, agent: &Agent) {
        self.edit(agent, |names| _ = names.insert(agent.name.clone()));
    }

    pub fn remove(&mut self, agent: &Agent) {
        self.edit(agent, |names| _ = names.remove(&agent.name));
    }

    /// Changes each set of names in which the agent belongs, and keeps none that is empty.
    fn edit(&mut self, agent: &Agent, change: impl Fn(&mut OrdSet<String>)) {
        let profile = Arc::new(agent.profile());
        let key: Arc<[u8]> = profile.encode_to_vec().into();
        for capability in agent.usable_capabilities() {
            let kinds = self.kinds.entry(capability.clone()).or_default();
            let new = || AgentKind { profile: profile.clone(), names: OrdSet::new() };
            let names = &mut kinds.entry(key.clone()).or_insert_with(new).names;
            change(names);
            if names.is_empty() {
                kinds.remove(&key);
            }
            if kinds.is_empty() {
                self.kinds.remove(capability);
            }
        }
        for identity in [&agent.subject, &agent.spiffe_id].into_iter().filter(|it| !it.is_empty()) {
            let names = self.identities.entry(identity.clone()).or_default();
            change(names);
            if names.is_empty() {
                self.identities.remove(identity);
            }
        }
    }
}
