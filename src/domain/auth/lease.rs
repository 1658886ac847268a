//! Lease tokens. One names its lease and carries a MAC, so nothing secret is stored, and a
//! repeated receive can be given the same token again. Whether the lease still holds is a matter
//! for the handoff's record.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

use super::Keyring;
use crate::{
    contract::{
        error::{Error, Result},
        proto::{LEASE_PREFIX, Word, v1::ErrorReason},
    },
    domain::stored::Record,
};

#[derive(Debug, Clone, PartialEq)]
pub struct LeaseId {
    pub namespace: String,
    pub agent: String,
    pub handoff_id: String,
    pub number: u32,
    pub nonce: u64,
    /// Its holder was given an end user's token.
    pub serves_end_user: bool,
}

impl LeaseId {
    /// The lease that is current in a record.
    pub fn of(record: &Record) -> Option<Self> {
        Some(Self {
            namespace: record.namespace.clone(),
            agent: record.holder()?.to_owned(),
            handoff_id: record.id().to_owned(),
            number: record.lease_state.as_ref()?.number,
            nonce: record.lease_state.as_ref()?.nonce,
            serves_end_user: record.serves_end_user,
        })
    }

    /// Tells it from the handoff's other leases. It is part of stored request keys.
    pub fn serial(&self) -> String {
        match self.nonce {
            0 => self.number.to_string(),
            nonce => format!("{}-{:x}", self.number, nonce as u32),
        }
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.handoff_id, self.serial())
    }

    /// A lease with this name. It has only the part of the nonce that a name shows.
    pub fn named(name: &str, namespace: &str, agent: &str) -> Option<Self> {
        let (handoff_id, serial) = name.split_once('.')?;
        let (number, nonce) = serial.split_once('-').unwrap_or((serial, "0"));
        Some(Self {
            namespace: namespace.into(),
            agent: agent.into(),
            handoff_id: handoff_id.into(),
            number: number.parse().ok()?,
            nonce: u32::from_str_radix(nonce, 16).ok()?.into(),
            serves_end_user: false,
        })
    }

    pub fn is_current(&self, record: &Record) -> bool {
        record.id() == self.handoff_id
            && record
                .lease_state
                .as_ref()
                .is_some_and(|state| (state.number, state.nonce) == (self.number, self.nonce))
    }

    /// The fence: only the current lease may act.
    pub fn require_current(&self, record: &Record) -> Result<()> {
        if self.is_current(record) {
            return Ok(());
        }
        let state = record.state().word();
        let cause = format!("this lease has ended, and the handoff is now {state}");
        Err(Error::at(ErrorReason::LeaseLost, "lease_token", cause).with("state", state))
    }

    pub fn token(&self, keyring: &Keyring) -> String {
        let (key, Self { namespace, agent, handoff_id, number, nonce, serves_end_user }) =
            (keyring.active(), self);
        let claim = format!(
            "{}/{namespace}/{agent}/{handoff_id}/{number}/{}/{nonce:x}",
            key.id,
            u8::from(*serves_end_user)
        );
        let mac = hmac::sign(&key.leases, claim.as_bytes());
        format!("{LEASE_PREFIX}{}.{}", BASE64.encode(&claim), BASE64.encode(mac))
    }

    pub fn verify(token: &str, keyring: &Keyring) -> Option<Self> {
        let (claim, mac) = token.strip_prefix(LEASE_PREFIX)?.split_once('.')?;
        let claim = String::from_utf8(BASE64.decode(claim).ok()?).ok()?;
        let [key_id, namespace, agent, handoff_id, number, serves_end_user, ref nonce @ ..] =
            claim.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        hmac::verify(&keyring.key(key_id)?.leases, claim.as_bytes(), &BASE64.decode(mac).ok()?)
            .ok()?;
        Some(Self {
            namespace: namespace.into(),
            agent: agent.into(),
            handoff_id: handoff_id.into(),
            number: number.parse().ok()?,
            nonce: u64::from_str_radix(nonce.first().unwrap_or(&"0"), 16).ok()?,
            serves_end_user: serves_end_user == "1",
        })
    }
}
