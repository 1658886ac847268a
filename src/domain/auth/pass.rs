//! What stands in for a credential in a browser. A pass holds the hash of a token and never the
//! token, and is checked at each use, so it ends with the token.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use prost::Message;

use super::{Caller, Keyring, Proof, Watching};
use crate::{
    contract::error::{Error, Result},
    domain::stored::{Pass, pass},
};

impl Pass {
    pub fn of(caller: &Caller, expires_at_ms: i64, link_id: String) -> Result<Self> {
        let proof = match caller.proof.clone() {
            Proof::Operator(hash) => pass::Proof::OperatorHash(hash),
            Proof::Token(hash) => pass::Proof::TokenHash(hash),
            Proof::Jwt(expires_at_ms) => pass::Proof::JwtExpiresAtMs(expires_at_ms),
            Proof::Spiffe(id) => pass::Proof::SpiffeId(id),
            Proof::Lease(_) | Proof::Anonymous | Proof::System => {
                return Err(Error::denied("a login or a watch token needs an agent's own token"));
            }
        };
        let Caller { namespace, name, administrator, .. } = caller.clone();
        Ok(Self {
            namespace,
            name,
            administrator,
            proof: Some(proof),
            expires_at_ms,
            link_id,
            nonce: 0,
            watched_id: String::new(),
            shows_notes: false,
        })
    }

    /// Gives the caller that the pass stands for, whose credential may have been revoked since.
    pub fn caller(self) -> Option<Caller> {
        let proof = match self.proof? {
            pass::Proof::OperatorHash(hash) => Proof::Operator(hash),
            pass::Proof::TokenHash(hash) => Proof::Token(hash),
            pass::Proof::JwtExpiresAtMs(expires_at_ms) => Proof::Jwt(expires_at_ms),
            pass::Proof::SpiffeId(id) => Proof::Spiffe(id),
        };
        let watching = Watching {
            handoff_id: self.watched_id,
            shows_notes: self.shows_notes,
            expires_at_ms: self.expires_at_ms,
        };
        Some(Caller {
            administrator: self.administrator,
            watching: Some(watching).filter(|it| !it.handoff_id.is_empty()),
            ..Caller::new(&self.namespace, &self.name, proof)
        })
    }

    pub fn sign(&self, keyring: &Keyring) -> String {
        let claim = self.encode_to_vec();
        format!(
            "{}.{}",
            BASE64.encode(&claim),
            BASE64.encode(hmac::sign(&keyring.active().passes, &claim))
        )
    }

    pub fn verify(text: &str, keyring: &Keyring) -> Option<Self> {
        let (claim, mac) = text.split_once('.')?;
        let (claim, mac) = (BASE64.decode(claim).ok()?, BASE64.decode(mac).ok()?);
        keyring.keys().find(|key| hmac::verify(&key.passes, &claim, &mac).is_ok())?;
        Self::decode(claim.as_slice()).ok()
    }
}
