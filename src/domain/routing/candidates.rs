//! Matches a route and a handoff's needs against the registered agents.

use std::collections::{BTreeMap, BTreeSet};

use imbl::OrdSet;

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

const MAX_NAMED: usize = 5;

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

pub(super) fn capabilities<'a>(route: &'a Route, task_type: &'a String) -> &'a [String] {
    let is_unstated = route.agent.is_empty() && route.capabilities.is_empty();
    if is_unstated { std::slice::from_ref(task_type) } else { &route.capabilities }
}

/// The agents that a route names, by name or by capability: one of each kind, with all its names.
pub fn addressed<'a>(
    route: &'a Route,
    task_type: &'a String,
    state: &'a NamespaceState,
) -> impl Iterator<Item = (&'a Agent, impl Iterator<Item = &'a String>)> {
    let wanted = capabilities(route, task_type);
    let names = |one: Option<&'a String>, many: Option<&'a OrdSet<String>>| {
        one.into_iter().chain(many.into_iter().flatten())
    };
    let named = state
        .agents
        .get(&route.agent)
        .map(|agent| (agent.as_ref(), names(Some(&agent.name), None)));
    let first = wanted.first().filter(|_| route.agent.is_empty());
    let kinds = first.into_iter().flat_map(|capability| state.kinds_with(capability));
    let all = named
        .into_iter()
        .chain(kinds.map(move |kind| (kind.profile.as_ref(), names(None, Some(&kind.names)))));
    all.filter(|(agent, _)| wanted.iter().all(|capability| agent.can(capability)))
}

/// The agents that could take a handoff on its current route.
pub fn candidates<'a>(
    record: &'a Record,
    state: &'a NamespaceState,
) -> impl Iterator<Item = &'a String> {
    let needs = Needs::of(record);
    let able = record.route().into_iter().flat_map(move |route| needs.able(route, state));
    able.filter(move |name| !has_refused(record, name))
}

/// The same for one agent, without a look at the others.
pub fn is_candidate(record: &Record, name: &String, state: &NamespaceState) -> bool {
    let (needs, Some((route, agent))) =
        (Needs::of(record), record.route().zip(state.agents.get(name)))
    else {
        return false;
    };
    (route.agent.is_empty() || route.agent == *name)
        && capabilities(route, needs.task_type).iter().all(|capability| agent.can(capability))
        && needs.bar(name).is_none()
        && needs.lack(agent, state).is_none()
        && !has_refused(record, name)
}

/// Whether the agent, or its input schema, has turned the work down.
fn has_refused(record: &Record, name: &String) -> bool {
    record.position().rejected_by.contains(name) || record.plan().excluded.contains(name)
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

    pub(super) fn able(
        self,
        route: &'a Route,
        state: &'a NamespaceState,
    ) -> impl Iterator<Item = &'a String> {
        let kinds = addressed(route, self.task_type, state);
        let fit = kinds.filter(move |(agent, _)| self.lack(agent, state).is_none());
        fit.flat_map(|(_, names)| names).filter(move |name| self.bar(name).is_none())
    }

    /// Why the agent with this name may not take the work, whatever it has.
    fn bar(&self, name: &String) -> Option<&'static str> {
        if !StringList::allows(self.reachable, name) {
            return Some("is not among those that the caller's role may send to");
        }
        self.plan.barred.contains(name).then_some("cannot both do the work and review it")
    }

    /// What agents of this one's kind lack for the work, if anything.
    pub(super) fn lack(&self, agent: &Agent, state: &NamespaceState) -> Option<String> {
        let Ok(role) = state.role(&agent.role, "") else {
            return Some("has a role that does not exist".into());
        };
        let (description, classification) = (agent.description(), self.policy.classification());
        let scopes = StringList::entries(&self.policy.scopes);
        if !role.is_cleared_for(classification) {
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
    pub fn sole_candidate(&self, route: &Route, state: &NamespaceState) -> Option<String> {
        let mut able = self.able(route, state);
        able.next().filter(|_| able.next().is_none()).cloned()
    }

    /// Refuses a route that no registered agent could serve, and says what is missing.
    pub fn check(
        &self,
        route: &Route,
        path: &str,
        state: &NamespaceState,
        input_violations: &InputViolations,
    ) -> Result<()> {
        let mut lacks = Vec::new();
        let mut violation = None;
        for (agent, names) in addressed(route, self.task_type, state) {
            let lack = self.lack(agent, state);
            // Of a kind that lacks something, a few are enough for the message.
            for name in names.take(if lack.is_some() { MAX_NAMED } else { usize::MAX }) {
                match (self.bar(name).or(lack.as_deref()), input_violations.get(name)) {
                    (None, None) => return Ok(()),
                    (None, Some(error)) => violation = violation.or(Some(error)),
                    (Some(lack), _) => lacks.push(format!("{name} {lack}")),
                }
            }
        }
        lacks.sort_unstable();
        lacks.truncate(MAX_NAMED);
        match violation {
            Some(error) => Err(error.clone()),
            None if lacks.is_empty() => Err(self.nobody_addressed(route, path, state)),
            None => Err(Error::at(
                ErrorReason::NoCandidate,
                path,
                format!("no agent can take it: {}", lacks.join("; ")),
            )),
        }
    }

    fn nobody_addressed(&self, route: &Route, path: &str, state: &NamespaceState) -> Error {
        let wanted = capabilities(route, self.task_type);
        let missing =
            |cause| Error::at(ErrorReason::NoCandidate, &format!("{path}.capabilities"), cause);
        if !route.agent.is_empty() {
            return state.agent(&route.agent, &format!("{path}.agent")).map_or_else(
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
        let agents = state.agents.values();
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
