//! An authenticated caller, and its standing towards a handoff.

use super::{Keyring, LeaseId};
use crate::{
    directory::Directory,
    error::{Error, Result},
    proto::{SYSTEM, storage::Record},
};

/// The name under which the operator's token acts.
pub const OPERATOR: &str = "admin";

#[derive(Debug, Clone)]
pub struct Caller {
    pub namespace: String,
    /// The agent that the call is made as.
    pub name: String,
    /// The administrator behind it, if one acts as `name`.
    pub administrator: Option<String>,
    pub is_administrator: bool,
    pub proof: Proof,
}

/// How a caller proved who it is. Tokens are kept as hashes.
#[derive(Debug, Clone)]
pub enum Proof {
    Operator(Vec<u8>),
    Token(Vec<u8>),
    Lease(LeaseId),
    /// Baton's own timers and rules.
    System,
}

impl Caller {
    pub fn new(namespace: &str, name: &str, proof: Proof) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            administrator: None,
            is_administrator: matches!(proof, Proof::Operator(_)),
            proof,
        }
    }

    pub fn system() -> Self {
        Self::new("", SYSTEM, Proof::System)
    }

    pub(super) fn acting_as(self, agent: &str) -> Self {
        Self {
            administrator: Some(self.name),
            name: agent.to_owned(),
            is_administrator: false,
            ..self
        }
    }

    /// The lease whose token is the call's credential.
    pub fn lease(&self) -> Option<&LeaseId> {
        if let Proof::Lease(lease) = &self.proof { Some(lease) } else { None }
    }

    /// Fails once the caller's token has been revoked, or its agent removed.
    pub fn check_standing(&self, directory: &Directory, keyring: &Keyring) -> Result<()> {
        let is_valid = match &self.proof {
            Proof::Operator(hash) => *hash == keyring.operator_hash,
            Proof::Token(hash) => directory.token(hash).is_some(),
            Proof::Lease(_) => true,
            Proof::System => return Ok(()),
        };
        let exists = self.name == OPERATOR
            || directory.space(&self.namespace)?.agents.contains_key(&self.name);
        if is_valid && exists {
            Ok(())
        } else {
            Err(Error::unauthenticated("the token was revoked"))
        }
    }

    pub fn require_administrator(&self) -> Result<()> {
        if self.is_administrator {
            Ok(())
        } else {
            Err(Error::denied("this needs an administrator's token"))
        }
    }

    pub fn require_operator(&self) -> Result<()> {
        if self.name == OPERATOR {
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

    /// Whether it sees every handoff in its namespace.
    pub fn sees_all(&self) -> bool {
        self.is_administrator
    }

    /// To one who may not see a handoff, it does not exist.
    pub fn require_sight(&self, record: &Record) -> Result<()> {
        let sees = match &self.proof {
            Proof::System => true,
            _ if record.namespace != self.namespace => false,
            Proof::Lease(lease) => lease.handoff_id == record.id(),
            _ => {
                self.sees_all()
                    || record.handoff().sender == self.name
                    || record.viewers.contains(&self.name)
            }
        };
        if sees { Ok(()) } else { Err(Error::no_handoff(record.id())) }
    }

    /// A lease token reads only while its attempt lasts.
    pub fn require_reading(&self, record: &Record) -> Result<()> {
        self.require_sight(record)?;
        self.lease().map_or(Ok(()), |lease| lease.require_current(record))
    }

    /// For cancelling, answering and redriving.
    pub fn require_sender(&self, record: &Record) -> Result<()> {
        self.require_sight(record)?;
        if self.is_administrator || (self.lease().is_none() && record.handoff().sender == self.name)
        {
            return Ok(());
        }
        Err(Error::denied("only the handoff's sender may do this"))
    }
}
