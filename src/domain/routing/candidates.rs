//! Matches a route and a handoff's needs against the registered agents.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            Word,
            v1::{Agent, ErrorReason, Policy, Route, StringList},
        },
    },
    domain::{
        registry::{NamespaceState, unknown},
        stored::{Plan, Record},
    },
};

/// The agents whose input schema a payload does not fit, and why.
pub type InputViolations = BTreeMap<String, Error>;

/// What a handoff asks of whoever takes it, besides what its route says.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub task_type: &'a String,
    pub policy: &'a Policy,
    pub plan: &'a Plan,
    pub reachable: &'a Option<StringList>,
}

fn capabilities<'a>(route: &'a Route, task_type: &'a String) -> &'a [String] {
    let is_unstated = route.agent.is_empty() && route.capabilities.is_empty();
    if is_unstated { std::slice::from_ref(task_type) } else { &route.capabilities }
}

/// The agents that a route names, by name or by capability.
pub fn addressed<'a>(
    route: &'a Route,
    task_type: &'a String,
    namespace_state: &'a NamespaceState,
) -> impl Iterator<Item = &'a Agent> {
    let everyone =
        namespace_state.agents.values().take(if route.agent.is_empty() { usize::MAX } else { 0 });
    let agents =
        namespace_state.agents.get(&route.agent).into_iter().chain(everyone).map(AsRef::as_ref);
    agents.filter(|agent: &&Agent| {
        capabilities(route, task_type).iter().all(|capability| agent.can(capability))
    })
}

/// The agents that could take a handoff on its current route.
pub fn candidates(record: &Record, namespace_state: &NamespaceState) -> Vec<String> {
    let (needs, Some(route)) = (Needs::of(record), record.route()) else { return Vec::new() };
    let is_out = |agent: &Agent| {
        record.position().rejected_by.contains(&agent.name)
            || needs.plan.excluded.contains(&agent.name)
            || needs.lack(agent, namespace_state).is_some()
    };
    addressed(route, needs.task_type, namespace_state)
        .filter(|agent| !is_out(agent))
        .map(|agent| agent.name.clone())
        .collect()
}

impl<'a> Needs<'a> {
    pub fn of(record: &'a Record) -> Self {
        let (handoff, plan) = (record.handoff(), record.plan());
        Self {
            task_type: &handoff.task_type,
            policy: handoff.policy(),
            plan,
            reachable: &plan.reachable,
        }
    }

    /// Why the agent cannot take the work, if it cannot.
    fn lack(&self, agent: &Agent, namespace_state: &NamespaceState) -> Option<String> {
        let Ok(role) = namespace_state.role(&agent.role, "") else {
            return Some("has a role that does not exist".into());
        };
        let (description, classification) = (agent.description(), self.policy.classification());
        let scopes = StringList::entries(&self.policy.scopes);
        if !StringList::allows(self.reachable, &agent.name) {
            Some("is not among those that the caller's role may send to".into())
        } else if self.plan.barred.contains(&agent.name) {
            Some("cannot both do the work and review it".into())
        } else if !role.is_cleared_for(classification) {
            Some(format!("lacks the clearance for {}", classification.word()))
        } else if let Some(tool) =
            self.plan.required_tools.iter().find(|tool| !agent.may_use(tool, role))
        {
            Some(format!("lacks the tool {tool:?}"))
        } else if let Some(scope) =
            description.required_scopes.iter().find(|scope| !scopes.contains(scope))
        {
            Some(format!("needs the scope {scope:?}, which the policy does not give"))
        } else {
            let (room, size) = (description.max_context_tokens, self.plan.context_tokens);
            (room > 0 && size > room).then(|| {
                format!("has a context of {room} tokens, and the envelope has about {size}")
            })
        }
    }

    /// The agent that alone could serve a route, if there is exactly one.
    pub fn sole_candidate(
        &self,
        route: &Route,
        namespace_state: &NamespaceState,
    ) -> Option<String> {
        let mut able = addressed(route, self.task_type, namespace_state)
            .filter(|agent| self.lack(agent, namespace_state).is_none());
        able.next().filter(|_| able.next().is_none()).map(|agent| agent.name.clone())
    }

    /// Refuses a route that no registered agent could serve, and says what is missing.
    pub fn check(
        &self,
        route: &Route,
        path: &str,
        namespace_state: &NamespaceState,
        input_violations: &InputViolations,
    ) -> Result<()> {
        let mut lacks = Vec::new();
        let mut violation = None;
        for agent in addressed(route, self.task_type, namespace_state) {
            match (self.lack(agent, namespace_state), input_violations.get(&agent.name)) {
                (None, None) => return Ok(()),
                (None, Some(error)) => violation = violation.or(Some(error)),
                (Some(lack), _) => lacks.push(format!("{} {lack}", agent.name)),
            }
        }
        lacks.truncate(5);
        match violation {
            Some(error) => Err(error.clone()),
            None if lacks.is_empty() => Err(self.nobody_addressed(route, path, namespace_state)),
            None => Err(Error::at(
                ErrorReason::NoCandidate,
                path,
                format!("no agent can take it: {}", lacks.join("; ")),
            )),
        }
    }

    fn nobody_addressed(
        &self,
        route: &Route,
        path: &str,
        namespace_state: &NamespaceState,
    ) -> Error {
        let wanted = capabilities(route, self.task_type);
        let missing =
            |cause| Error::at(ErrorReason::NoCandidate, &format!("{path}.capabilities"), cause);
        if !route.agent.is_empty() {
            return namespace_state.agent(&route.agent, &format!("{path}.agent")).map_or_else(
                |unknown| unknown,
                |agent| {
                    missing(format!(
                        "{} lacks {:?}",
                        agent.name,
                        wanted.iter().filter(|name| !agent.can(name)).collect::<Vec<_>>()
                    ))
                },
            );
        }
        if wanted == [""] {
            return Error::invalid(
                &format!("{path}.agent"),
                "a receiver is required: name an agent, a capability or a task type",
            );
        }
        let agents = namespace_state.agents.values();
        let known: BTreeSet<_> = agents
            .flat_map(|agent| agent.capabilities.iter().filter(|name| agent.can(name)))
            .map(String::as_str)
            .collect();
        match wanted.iter().find(|name| !known.contains(name.as_str())) {
            Some(name) => {
                unknown(ErrorReason::NoCandidate, path, "agent with the capability", name, known)
            }
            None => missing(format!("no one agent has all of {wanted:?}")),
        }
    }
}
