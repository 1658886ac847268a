//! The state machine: (state, order, now, seed) to new state and events. It does no I/O and reads
//! no clock, so a test of a day-long deadline takes microseconds.

mod failure;
mod holder;
mod offer;
mod result;
mod send;
mod sender;
mod step;
#[cfg(test)]
mod tests;
mod timers;
mod world;

use std::sync::Arc;

pub use self::{
    offer::Terms,
    send::{Inheritance, NewHandoff},
    sender::Input,
    step::MAX_FAILURES_KEPT,
    world::{Appended, Outcome, TaskClaim, World},
};
use crate::{
    auth::{Caller, LeaseId},
    directory::Directory,
    error::Error,
    limits::Limits,
    proto::v1::{Acknowledgment, EventContent},
    results::Judged,
};

/// All that a rule knows besides the handoffs themselves.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    pub now_ms: i64,
    /// When this server last came back from an outage, its start included.
    pub resumed_at_ms: i64,
    pub limits: &'a Limits,
    pub directory: &'a Directory,
}

/// Something to be done to one handoff.
#[derive(Debug, Clone)]
pub struct Order {
    pub caller: Arc<Caller>,
    pub handoff_id: String,
    /// Stored with the order's event, so that a repeat finds it.
    pub request_key: Option<String>,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    Send(Box<NewHandoff>),
    /// A send that failed its checks. It comes this far in case it is a repeat.
    Refuse(Error),
    ProvideInput {
        question: u32,
        input: Input,
    },
    Cancel {
        note: String,
    },
    Redrive {
        new_id: String,
        new: Box<NewHandoff>,
    },
    Dismiss {
        note: String,
    },
    Receive(Terms),
    /// An act of a lease's holder.
    Held(LeaseId, Box<HolderAction>),
    /// The delivery of this lease never left the server.
    Undelivered {
        lease: u32,
    },
    /// A repeated receive is given this lease again.
    Redelivered {
        lease: u32,
    },
    /// Fires whichever timers are due.
    Tick,
}

#[derive(Debug, Clone)]
pub enum HolderAction {
    Acknowledge(Acknowledgment),
    Report { content: Box<EventContent>, period_ms: Option<i64> },
    Submit { judged: Box<Judged>, checkpoint: String },
    Release { note: String, checkpoint: String },
}

impl HolderAction {
    /// Part of stored request keys, so it never changes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Acknowledge(_) => "acknowledge",
            Self::Report { .. } => "report",
            Self::Submit { .. } => "submit",
            Self::Release { .. } => "release",
        }
    }
}

impl Order {
    pub fn by_system(handoff_id: String, action: Action) -> Self {
        Self { caller: Arc::new(Caller::system()), handoff_id, request_key: None, action }
    }

    /// The stored handoffs that must be in the world before this is applied.
    pub fn handoffs_needed(&self) -> impl Iterator<Item = &str> {
        (!matches!(self.action, Action::Send(_) | Action::Refuse(_)))
            .then_some(self.handoff_id.as_str())
            .into_iter()
    }

    /// The task whose claim must be in the world before this is applied.
    pub fn task_needed(&self) -> Option<String> {
        match &self.action {
            Action::Send(new) | Action::Redrive { new, .. } => new.task_key(&self.caller.namespace),
            _ => None,
        }
    }
}
