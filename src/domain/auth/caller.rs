//! An authenticated caller, and its standing towards a handoff.

use std::sync::Arc;

use super::{Keyring, LeaseId};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            SYSTEM,
            v1::{ErrorReason, HandoffState, Right, Role},
        },
    },
    domain::{registry::Registry, stored::Record},
};

/// The name under which the operator's token acts.
pub const OPERATOR: &str = "admin";

#[derive(Debug, Clone)]
pub struct Caller {
    pub namespace: String,
    /// The agent that the call is made as.
    pub name: String,
    /// Tells that agent from removed ones with the same name.
    pub generation: i64,
    /// The administrator behind it, if one acts as `name`.
    pub administrator: Option<String>,
    /// As it was when the call began. The operator has none, and needs none.
    pub role: Arc<Role>,
    pub proof: Proof,
    /// Set if this is not the agent itself, but someone with a watch token that it made.
    pub watching: Option<Watching>,
}

#[derive(Debug, Clone)]
pub struct Watching {
    pub shows_notes: bool,
    pub handoff_id: String,
    pub expires_at_ms: i64,
}

/// How a caller proved who it is. Tokens are kept as hashes.
#[derive(Debug, Clone)]
pub enum Proof {
    Operator(Vec<u8>),
    Token(Vec<u8>),
    /// A JWT, with the time at which it expires.
    Jwt(i64),
    Spiffe(String),
    Lease(LeaseId),
    /// None: the operator lets calls from this machine act as one agent.
    Anonymous,
    /// Baton's own timers and rules.
    System,
}

impl Caller {
    pub fn new(namespace: &str, name: &str, proof: Proof) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            generation: 0,
            administrator: None,
            role: Arc::default(),
            proof,
            watching: None,
        }
    }

    pub fn system() -> Self {
        Self::new("", SYSTEM, Proof::System)
    }

    /// The same caller, with the role that its agent has now.
    pub fn with_role(self, registry: &Registry) -> Result<Self> {
        let generation = registry.namespace(&self.namespace)?.generation(&self.name);
        Ok(Self { role: self.current_role(registry)?.unwrap_or_default(), generation, ..self })
    }

    fn current_role(&self, registry: &Registry) -> Result<Option<Arc<Role>>> {
        let namespace_state = registry.namespace(&self.namespace)?;
        match namespace_state.agents.get(&self.name) {
            Some(agent) => namespace_state.role(&agent.role, "").cloned().map(Some),
            None if self.is_operator() => Ok(None),
            None if matches!(self.proof, Proof::Anonymous) => {
                Err(Error::unauthenticated("the agent in --anonymous is not registered"))
            }
            None => Err(Error::unauthenticated("the token's agent is not registered")),
        }
    }

    pub(super) fn acting_as(self, agent: &str) -> Self {
        Self { administrator: Some(self.name), name: agent.to_owned(), ..self }
    }

    pub fn is_operator(&self) -> bool {
        self.name == OPERATOR && matches!(self.proof, Proof::Operator(_))
    }

    /// A lease token carries none of its agent's rights.
    pub fn has(&self, right: Right) -> bool {
        self.is_operator()
            || (self.lease().is_none()
                && (self.role.has(right) || self.role.has(Right::Administer)))
    }

    pub fn is_administrator(&self) -> bool {
        self.has(Right::Administer)
    }

    /// Whether it acts as this agent, or is this agent acting as another.
    pub fn is_behind(&self, agent: &str) -> bool {
        self.name == agent || self.administrator.as_deref() == Some(agent)
    }

    /// The lease whose token is the call's credential.
    pub fn lease(&self) -> Option<&LeaseId> {
        if let Proof::Lease(lease) = &self.proof { Some(lease) } else { None }
    }

    /// Fails once the caller's token has been revoked or has expired, or its role has changed.
    pub fn check_standing(
        &self,
        registry: &Registry,
        keyring: &Keyring,
        now_ms: i64,
    ) -> Result<()> {
        let is_valid = match &self.proof {
            Proof::Operator(hash) => *hash == keyring.operator_hash,
            Proof::Token(hash) => registry.token(hash).is_some(),
            Proof::Jwt(expires_at_ms) => now_ms < *expires_at_ms,
            Proof::Spiffe(id) => {
                let agent = registry
                    .namespace(&self.namespace)?
                    .agents
                    .get(self.administrator.as_ref().unwrap_or(&self.name));
                agent.is_some_and(|agent| agent.spiffe_id == *id)
            }
            Proof::Lease(_) | Proof::Anonymous => true,
            Proof::System => return Ok(()),
        };
        let is_valid =
            is_valid && self.watching.as_ref().is_none_or(|it| now_ms < it.expires_at_ms);
        let role = self.current_role(registry).ok().filter(|_| is_valid);
        let role =
            role.ok_or_else(|| Error::unauthenticated("the token was revoked, or has expired"))?;
        let administers = |name| {
            let namespace_state = registry.namespace(&self.namespace).ok()?;
            Some(
                namespace_state
                    .role(&namespace_state.agents.get(name)?.role, "")
                    .ok()?
                    .has(Right::Administer),
            )
        };
        let may_act = self
            .administrator
            .as_ref()
            .is_none_or(|name| name == OPERATOR || administers(name) == Some(true));
        if may_act && role.is_none_or(|role| role == self.role) {
            Ok(())
        } else {
            Err(Error::unavailable("the caller's role has changed: call again"))
        }
    }

    pub fn require(&self, right: Right) -> Result<()> {
        let missing = || {
            Error::denied(format!(
                "this needs a role with the right `{}`",
                crate::contract::proto::Word::word(&right)
            ))
        };
        self.has(right).then_some(()).ok_or_else(missing)
    }

    pub fn require_administrator(&self) -> Result<()> {
        if self.is_administrator() {
            Ok(())
        } else {
            Err(Error::denied("this needs an administrator's token"))
        }
    }

    pub fn require_operator(&self) -> Result<()> {
        if self.is_operator() {
            Ok(())
        } else {
            Err(Error::denied("this needs the operator's token"))
        }
    }

    /// A lease token serves its one attempt, and none of the agent's other business.
    pub fn require_own_token(&self) -> Result<()> {
        match self.lease() {
            None => Ok(()),
            Some(_) => {
                Err(Error::denied("a lease token cannot do this: use the agent's own token"))
            }
        }
    }

    /// Whether it sees a handoff without having had a part in it.
    fn oversees(&self, record: &Record) -> bool {
        let has_cause =
            self.has(Right::Observe) || (self.has(Right::Approve) && !record.approvals.is_empty());
        self.is_administrator()
            || (has_cause && self.role.is_cleared_for(record.handoff().policy().classification()))
    }

    /// Whether its name in a record means this agent, and not one that was removed.
    pub fn is_meant_in(&self, record: &Record) -> bool {
        record.generation_of(&self.name) == self.generation
    }

    /// The fence for a write. A removed agent's lease does not come back with its name.
    pub fn require_lease(&self, lease: &LeaseId, record: &Record) -> Result<()> {
        lease.require_current(record)?;
        let removed = || Error::at(ErrorReason::LeaseLost, "lease_token", "its agent was removed");
        self.is_meant_in(record).then_some(()).ok_or_else(removed)
    }

    /// Whether it is at work on a handoff.
    pub fn holds(&self, record: &Record) -> bool {
        record.namespace == self.namespace
            && record.state() == HandoffState::Working
            && record.holder() == Some(&self.name)
            && self.is_meant_in(record)
            && self.lease().is_none_or(|lease| lease.is_current(record))
    }

    /// To one who may not see a handoff, it does not exist. `parent` is what stands for the
    /// handoff's parent now, if it has one: a redrive of that, or an ancestor if it has ended.
    pub fn require_sight(&self, record: &Record, parent: Option<&Record>) -> Result<()> {
        // An ancestor stands in for a parent only so that its holder can redrive.
        let is_above =
            |it: &Record| it.family().ancestors.len() + 1 < record.family().ancestors.len();
        let is_its_concern = (record.state() != HandoffState::Completed
            || !record.handoff().redrive_of.is_empty())
            && self.role.is_cleared_for(record.handoff().policy().classification());
        let parent = parent.filter(|parent| is_its_concern || !is_above(parent));
        let sees = match &self.proof {
            Proof::System => true,
            _ if record.namespace != self.namespace => false,
            Proof::Lease(lease) => {
                let held = [Some(record), parent]
                    .into_iter()
                    .flatten()
                    .find(|it| it.id() == lease.handoff_id);
                [Some(record.id()), record.parent_id(), parent.map(Record::id)]
                    .contains(&Some(&lease.handoff_id))
                    && held.is_none_or(|held| self.is_meant_in(held))
            }
            _ => {
                (record.viewers().any(|name| *name == self.name) && self.is_meant_in(record))
                    || self.oversees(record)
                    || parent.is_some_and(|parent| self.holds(parent))
            }
        };
        if sees { Ok(()) } else { Err(Error::no_handoff(record.id())) }
    }

    /// A lease token reads only while its attempt lasts.
    pub fn require_reading(&self, record: &Record, parent: Option<&Record>) -> Result<()> {
        self.require_sight(record, parent)?;
        let Some(lease) = self.lease() else { return Ok(()) };
        lease.require_current(
            parent.filter(|parent| parent.id() == lease.handoff_id).unwrap_or(record),
        )
    }

    /// For cancelling, answering and redriving. A child's sender is whoever holds its parent.
    pub fn require_sender(&self, record: &Record, parent: Option<&Record>) -> Result<()> {
        self.require_reading(record, parent)?;
        let has_sent = |root: &Record| {
            self.lease().is_none() && root.handoff().sender == self.name && self.is_meant_in(root)
        };
        let (is_sender, who) = match parent {
            None => (has_sent(record), "the handoff's sender"),
            Some(root) if root.is_final() => {
                (has_sent(root), "the first sender of a tree that has ended")
            }
            Some(parent) => (
                self.holds(parent) && !record.handoff().is_review,
                "the current holder of the handoff's parent",
            ),
        };
        if is_sender || self.is_administrator() {
            Ok(())
        } else {
            Err(Error::denied(format!("only {who} may do this")))
        }
    }
}
