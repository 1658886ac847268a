//! The state machine: (state, command, now, seed) to new state and events. It does no I/O and reads
//! no clock, so a test of a day-long deadline takes microseconds.

mod breaking;
mod contract;
mod deadline;
mod delegation;
mod descent;
mod end_user;
mod erasure;
mod failure;
mod holder;
mod offer;
mod once;
mod queue;
mod redrive;
mod relay;
mod release;
mod result;
mod review;
mod send;
mod sender;
mod telemetry;
#[cfg(test)]
mod tests;
mod timers;
mod tools;
mod transfer;
mod transition;
mod usage;
mod working_set;

use std::{collections::BTreeSet, sync::Arc};

pub use self::{
    contract::NewSchema,
    offer::{Obstacle, Terms},
    once::{OnceAct, OnceCall},
    redrive::{Inheritance, misplacement, runs_again},
    release::Release,
    result::Submitted,
    send::{NewHandoff, Origin},
    sender::{Answer, Input, check_push_targets},
    telemetry::Sampler,
    tools::AskedCall,
    transfer::NewRoutes,
    transition::MAX_FAILURES_KEPT,
    working_set::{Appended, Outcome, TaskClaim, WorkingSet},
};
use crate::{
    contract::{
        error::Error,
        files::References,
        limits::Limits,
        proto::v1::{Acknowledgment, Agent, EventContent, ModelUsage, Review},
    },
    domain::{
        auth::{Caller, LeaseId},
        registry::Registry,
        routing::{Outlooks, qualified},
        stored::{EndUser, PushTarget},
    },
};

/// All that a rule knows besides the handoffs themselves.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub now_ms: i64,
    /// When this server last came back from an outage, its start included.
    pub resumed_at_ms: i64,
    pub limits: &'a Limits,
    /// The key with which this server signs lease tokens.
    pub key_id: &'a str,
    pub registry: &'a Registry,
    pub outlooks: &'a Outlooks,
    /// Set if this server exports traces.
    pub sampler: Option<&'a dyn Sampler>,
}

impl Env<'_> {
    fn agent(&self, namespace: &str, name: &str) -> Option<&Agent> {
        self.registry.namespaces.get(namespace)?.agents.get(name).map(Arc::as_ref)
    }

    /// Whether what it may be given depends on what other replicas give it.
    pub fn is_limited(&self, namespace: &str, agent: &str) -> bool {
        self.lease_limit(namespace, agent).is_some() || self.has_rate(namespace, agent)
    }

    /// The agent's name comes with its namespace.
    pub fn is_paused(&self, agent: &str) -> bool {
        agent.split_once('/').is_some_and(|(namespace, name)| {
            self.registry
                .namespaces
                .get(namespace)
                .is_some_and(|state| state.pauses.contains_key(name))
        })
    }

    fn has_rate(&self, namespace: &str, agent: &str) -> bool {
        self.agent(namespace, agent).is_some_and(|agent| agent.max_rate.is_some())
    }

    /// How many leases an agent may hold, if that is bounded.
    pub fn lease_limit(&self, namespace: &str, agent: &str) -> Option<u32> {
        Some(self.agent(namespace, agent)?.max_concurrent).filter(|limit| *limit > 0)
    }
}

/// The digests of files that the caller has been found to have the right to read.
pub type Digests = BTreeSet<String>;

/// Something to be done to one handoff.
#[derive(Debug, Clone)]
pub struct Command {
    pub caller: Arc<Caller>,
    pub handoff_id: String,
    /// Stored with the command's event, so that a repeat finds it.
    pub request_key: Option<String>,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Send(Box<NewHandoff>),
    /// A send that failed its checks. It comes this far in case it is a repeat.
    Refuse(Error),
    ProvideInput(Box<Answer>),
    /// An answer that was given to its parent, which had passed its question up.
    RelayedInput(Box<Answer>),
    Cancel {
        note: String,
    },
    Redrive(Box<NewHandoff>),
    ChangeSchema(Box<NewSchema>),
    Dismiss {
        note: String,
    },
    Decide {
        approval: u32,
        approve: bool,
        note: String,
    },
    Erase,
    /// Sets or removes the push target with this id.
    Push(String, Option<PushTarget>),
    Receive(Terms),
    /// An act of a lease's holder, and the files that it refers to.
    Held(LeaseId, Box<HolderAction>, Digests),
    /// The delivery of this lease never left the server.
    Undelivered {
        lease: u32,
    },
    /// A repeated receive is given this lease again.
    Redelivered {
        lease: u32,
    },
    /// Fires whichever timers are due, and brings the queue up to date.
    Tick,
    /// What one handoff's change leads to in another.
    Follow(Consequence),
}

#[derive(Debug, Clone)]
pub enum Consequence {
    Delegated {
        child_id: String,
    },
    Reviewed {
        review_id: String,
        verdict: Option<Review>,
    },
    /// A fresh end user's token, which goes to the handoff that stores it for the tree.
    UserRenewed(EndUser),
    /// Its parent has ended or narrowed, or its tree has a fresh user token.
    ParentChanged {
        /// Its own children are told too, even if it stays as it is.
        is_passed_on: bool,
    },
}

#[derive(Debug, Clone)]
pub enum HolderAction {
    Acknowledge(Acknowledgment),
    Report {
        content: Box<EventContent>,
        period_ms: Option<i64>,
    },
    Submit(Box<Submitted>),
    Release(Release),
    Transfer(Box<NewRoutes>),
    Authorize(AskedCall),
    /// Withdraws the request for approval of the tool call with this digest.
    WithdrawApproval(Vec<u8>),
    AddUsage(ModelUsage),
    Once(OnceCall),
}

impl HolderAction {
    pub fn references(&self) -> References {
        let none = References::default();
        match self {
            Self::Report { content, .. } => none.content(content),
            Self::Submit(it) => none.result(it.judged.packet()).checkpoint(&it.checkpoint),
            Self::Release(release) => none.checkpoint(&release.checkpoint),
            Self::Transfer(new) => none.transfer(&new.transfer).checkpoint(&new.checkpoint),
            Self::Once(OnceCall { act: OnceAct::Save { value_json }, .. }) => {
                none.json("value_json", value_json)
            }
            Self::Acknowledge(_)
            | Self::Authorize(_)
            | Self::WithdrawApproval(_)
            | Self::AddUsage(_)
            | Self::Once(_) => none,
        }
    }

    /// Part of stored request keys, so it never changes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Acknowledge(_) => "acknowledge",
            Self::Report { .. } => "report",
            Self::Submit { .. } => "submit",
            Self::Release { .. } => "release",
            Self::Transfer(_) => "transfer",
            Self::Authorize(_) => "authorize",
            Self::WithdrawApproval(_) => "withdraw",
            Self::AddUsage(_) => "usage",
            Self::Once(_) => "once",
        }
    }
}

impl Command {
    pub fn by_system(handoff_id: String, action: Action) -> Self {
        Self { caller: Arc::new(Caller::system()), handoff_id, request_key: None, action }
    }

    /// The stored handoffs that must be in the working set, with their ancestors, before this is applied.
    pub fn handoffs_needed(&self) -> Vec<&str> {
        let others = match &self.action {
            Action::Send(new) => return new.parent_id().into_iter().collect(),
            Action::Refuse(_) => return Vec::new(),
            Action::Redrive(new) => new.parent_id(),
            // The handoffs between the asker and this one are loaded as the asker's ancestors.
            Action::ProvideInput(answer) => answer.askers.last().map(String::as_str),
            Action::Held(_, action, _) => match action.as_ref() {
                HolderAction::Release(release) => {
                    release.question.as_ref().map(|asked| asked.child_id.as_str())
                }
                _ => None,
            },
            _ => None,
        };
        others.into_iter().chain([self.handoff_id.as_str()]).collect()
    }

    /// The files that its handoff will refer to, which must still be stored. Each comes with its namespace.
    pub fn files_needed(&self) -> impl Iterator<Item = String> {
        self.files().map(|sha256| qualified(&self.caller.namespace, sha256))
    }

    fn files(&self) -> impl Iterator<Item = &String> {
        let files = match &self.action {
            Action::Send(new) | Action::Redrive(new) => Some(&new.files),
            Action::ProvideInput(answer) | Action::RelayedInput(answer) => Some(&answer.files),
            Action::Held(.., files) => Some(files),
            _ => None,
        };
        files.into_iter().flatten()
    }

    /// Whether it is held to its caller's rate of sends, whose throttle must then be in the working set.
    pub fn counts_as_send(&self) -> bool {
        matches!(self.action, Action::Send(_) | Action::Redrive(_))
            && self.caller.role.max_send_rate.is_some()
    }

    /// The name whose standing must be in the working set before this is applied.
    pub fn once_needed(&self) -> Option<String> {
        let Action::Held(_, action, _) = &self.action else { return None };
        if let HolderAction::Once(call) = action.as_ref() { Some(call.key.clone()) } else { None }
    }

    /// The task whose claim must be in the working set before this is applied.
    pub fn task_needed(&self) -> Option<String> {
        match &self.action {
            Action::Send(new) | Action::Redrive(new) => new.task_key(&self.caller.namespace),
            _ => None,
        }
    }
}
