//! Authority, and how it narrows along a chain of delegation.

pub mod budget;

use std::collections::BTreeSet;

use prost::Message;

use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            Word,
            v1::{Agent, Classification, DenialReason, ErrorReason, Policy, Role, StringList},
        },
        text::clip,
    },
    domain::audit,
};

pub fn exceeded(path: &str, cause: impl std::fmt::Display) -> Error {
    Error::at(ErrorReason::AuthorityExceeded, path, cause)
}

/// The policy in force for a handoff that has no parent.
pub fn at_root(asked: &Policy) -> Policy {
    let mut policy = asked.clone();
    if policy.classification() == Classification::Unspecified {
        policy.set_classification(Classification::Internal);
    }
    policy
}

/// The policy in force where `asked`, at `path`, is laid over `held`. Asking for more is refused.
pub fn narrow(held: &Policy, asked: &Policy, path: &str) -> Result<Policy> {
    let lists = [
        ("allowed_tools", "tool", &held.allowed_tools, &asked.allowed_tools),
        ("scopes", "scope", &held.scopes, &asked.scopes),
    ];
    for (field, what, held, asked) in lists {
        let held = set(StringList::entries(held));
        if let Some(more) = StringList::entries(asked).iter().find(|name| !held.contains(name)) {
            let cause = format!(
                "asks for the {what} {:?}, which the handoff that is held does not have",
                clip(more, 64)
            );
            return Err(exceeded(&format!("{path}.{field}"), cause));
        }
    }
    let (floor, stated) = (held.classification(), asked.classification());
    if stated != Classification::Unspecified && stated < floor {
        let cause =
            format!("is {}, but the handoff that is held is {}", stated.word(), floor.word());
        return Err(exceeded(&format!("{path}.classification"), cause));
    }
    Ok(meet(held, asked))
}

/// The most that both allow. What `own` leaves unset, it takes from `held`.
pub fn meet(held: &Policy, own: &Policy) -> Policy {
    let both = |held: &Option<StringList>, own: &Option<StringList>| match own {
        None => held.clone(),
        Some(own) => {
            let held = set(StringList::entries(held));
            let values = own.values.iter().filter(|name| held.contains(name));
            Some(StringList { values: values.cloned().collect() })
        }
    };
    let either = |held: &[String], own: &[String]| {
        let known = set(own);
        own.iter().chain(held.iter().filter(|name| !known.contains(name))).cloned().collect()
    };
    Policy {
        classification: held.classification.max(own.classification),
        allowed_tools: both(&held.allowed_tools, &own.allowed_tools),
        scopes: both(&held.scopes, &own.scopes),
        disallowed_actions: either(&held.disallowed_actions, &own.disallowed_actions),
        approval_required: either(&held.approval_required, &own.approval_required),
    }
}

fn set(names: &[String]) -> BTreeSet<&String> {
    names.iter().collect()
}

pub fn checksum(policy: &Policy) -> String {
    let mut sorted = policy.clone();
    let Policy { allowed_tools, scopes, disallowed_actions, approval_required, classification: _ } =
        &mut sorted;
    let optional = allowed_tools.iter_mut().chain(scopes).map(|list| &mut list.values);
    for list in optional.chain([disallowed_actions, approval_required]) {
        list.sort_unstable();
        list.dedup();
    }
    hex::encode(audit::hash(&sorted.encode_to_vec()))
}

/// Why the agent may not call the tool at all, if it may not.
pub fn denial(tool: &String, policy: &Policy, agent: &Agent, role: &Role) -> Option<DenialReason> {
    if policy.disallowed_actions.contains(tool) {
        Some(DenialReason::Disallowed)
    } else if !StringList::entries(&policy.allowed_tools).contains(tool) {
        Some(DenialReason::NotInPolicy)
    } else {
        (!agent.may_use(tool, role)).then_some(DenialReason::NotInRole)
    }
}
