//! Which queue a handoff waits in, and which queues an agent may take from.

use std::collections::BTreeSet;

use prost::Message;

use super::{
    candidates::{Needs, addressed, capabilities},
    qualified,
};
use crate::{
    contract::proto::v1::{Agent, StringList},
    domain::{
        audit,
        registry::{NamespaceState, Registry},
        stored::{Audience, Record},
    },
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    /// An agent's name, or `#` and one capability that the work needs, after the namespace.
    pub route: String,
    /// A digest of the audience.
    pub audience: String,
}

/// The routes on which work for an agent can wait.
pub fn routes_of(namespace: &str, agent: &Agent) -> Vec<String> {
    let capable =
        agent.usable_capabilities().into_iter().map(|name| format!("{namespace}/#{name}"));
    capable.chain([qualified(namespace, &agent.name)]).collect()
}

/// The routes of the agent with this qualified name, if it is registered.
pub fn registered_routes(registry: &Registry, agent: &str) -> Option<Vec<String>> {
    let (namespace, name) = agent.split_once('/')?;
    Some(routes_of(namespace, registry.namespaces.get(namespace)?.agents.get(name)?))
}

impl Audience {
    /// Who may take a handoff now. The ancestors that agents hold are for the caller to add.
    pub fn of(record: &Record, state: &NamespaceState) -> Self {
        let (needs, position) = (Needs::of(record), record.position());
        let Some(route) = record.route() else { return Self::default() };
        let wanted: BTreeSet<_> = capabilities(route, needs.task_type).iter().cloned().collect();
        let mut audience = Self {
            agent: route.agent.clone(),
            capabilities: rarest_first(wanted, record, state),
            classification: needs.policy.classification,
            only: needs.reachable.clone(),
            ..Self::default()
        };
        let lacking = addressed(route, needs.task_type, state)
            .filter(|(agent, _)| {
                audience.clears(agent, state) && needs.lack(agent, state).is_some()
            })
            .flat_map(|(_, names)| names);
        let held =
            position.holds.iter().filter(|(_, hold)| hold.until_ms.is_some()).map(|(name, _)| name);
        let out =
            [&position.rejected_by, &needs.plan.excluded, &needs.plan.barred].into_iter().flatten();
        let except = out.chain(held).filter(|name| audience.admits(name, state)).chain(lacking);
        audience.except = except.cloned().collect::<BTreeSet<_>>().into_iter().collect();
        audience
    }

    pub fn admits(&self, name: &str, state: &NamespaceState) -> bool {
        let is_named =
            (self.agent.is_empty() || self.agent == name) && StringList::allows(&self.only, name);
        is_named
            && self.except.binary_search_by(|other| other.as_str().cmp(name)).is_err()
            && state.agents.get(name).is_some_and(|agent| {
                self.capabilities.iter().all(|capability| agent.can(capability))
                    && self.clears(agent, state)
            })
    }

    fn clears(&self, agent: &Agent, state: &NamespaceState) -> bool {
        state.role(&agent.role, "").is_ok_and(|role| role.is_cleared_for(self.classification()))
    }

    pub fn route(&self, namespace: &str) -> String {
        match self.capabilities.first().filter(|_| self.agent.is_empty()) {
            Some(capability) => format!("{namespace}/#{capability}"),
            None => qualified(namespace, &self.agent),
        }
    }

    pub fn queue(&self, namespace: &str) -> QueueId {
        let digest: Vec<_> = audit::hash(&self.encode_to_vec()).into_iter().take(8).collect();
        QueueId { route: self.route(namespace), audience: hex::encode(digest) }
    }
}

/// The first capability is the route, and the rarest has the fewest agents that wait there in vain.
/// Work that is queued keeps its route, so that an agent that joins moves nothing.
fn rarest_first(wanted: BTreeSet<String>, record: &Record, state: &NamespaceState) -> Vec<String> {
    let queued = record.audience.as_ref().map(|audience| &audience.capabilities);
    if let Some(kept) = queued.filter(|kept| BTreeSet::from_iter(*kept).into_iter().eq(&wanted)) {
        return kept.clone();
    }
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort_by_cached_key(|capability| {
        state.kinds_with(capability).map(|kind| kind.names.len()).sum::<usize>()
    });
    wanted
}

/// A handoff's ancestors as short text, which starts with that of any ancestor followed by its own.
pub fn ancestry<'a>(ancestors: impl Iterator<Item = &'a String>) -> String {
    // An id ends in its random part. The bound keeps the text within what an index can hold.
    let tail = |id: &'a String| id.get(id.len().saturating_sub(12)..).unwrap_or_default();
    ancestors.take(150).map(tail).collect()
}
