//! The server's secrets. They live outside the database, and every replica has the same ones.

use aws_lc_rs::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};

use super::secret_hash;
use crate::error::{Error, Result};

/// The keyring as its file holds it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyringFile {
    pub operator_token: String,
    /// Oldest first. The last is used for all that is new.
    pub keys: Vec<String>,
}

impl KeyringFile {
    pub fn generate(operator_entropy: [u8; 32], key_entropy: [u8; 32]) -> Self {
        let operator_token = super::token_text(&operator_entropy);
        Self { operator_token, keys: vec![BASE64.encode(key_entropy)] }
    }
}

pub struct Keyring {
    pub(super) operator_hash: Vec<u8>,
    active: Key,
    retired: Vec<Key>,
}

/// One secret, from which a key for each purpose is derived.
pub struct Key {
    /// The start of the public key, in hex.
    pub id: String,
    pub(super) leases: hmac::Key,
    tokens: hmac::Key,
    signing: Ed25519KeyPair,
}

impl Keyring {
    pub fn new(file: &KeyringFile) -> Result<Self> {
        if file.operator_token.len() < 32 {
            return Err(Error::invalid("operator_token", "must have at least 32 characters"));
        }
        let mut keys = file.keys.iter().map(|key| Key::new(key)).collect::<Result<Vec<_>>>()?;
        let active = keys.pop().ok_or_else(|| Error::invalid("keys", "is empty"))?;
        Ok(Self { operator_hash: secret_hash(&file.operator_token), active, retired: keys })
    }

    pub fn active(&self) -> &Key {
        &self.active
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.active).chain(&self.retired)
    }

    pub fn key(&self, id: &str) -> Option<&Key> {
        self.keys().find(|key| key.id == id)
    }
}

impl Key {
    fn new(encoded: &str) -> Result<Self> {
        let secret = BASE64.decode(encoded).ok().filter(|secret| secret.len() == 32);
        let secret =
            secret.ok_or_else(|| Error::invalid("keys", "each must be 32 bytes in base64url"))?;
        let master = hmac::Key::new(hmac::HMAC_SHA256, &secret);
        let derive = |purpose: &str| hmac::sign(&master, purpose.as_bytes());
        let mac_key = |purpose| hmac::Key::new(hmac::HMAC_SHA256, derive(purpose).as_ref());
        let signing = Ed25519KeyPair::from_seed_unchecked(derive("signing").as_ref())
            .map_err(Error::internal)?;
        let id = hex::encode(&signing.public_key().as_ref()[..6]);
        Ok(Self { id, leases: mac_key("leases"), tokens: mac_key("tokens"), signing })
    }

    pub fn public_key(&self) -> &[u8] {
        self.signing.public_key().as_ref()
    }

    /// The same bearer token for the same request, so that a repeat can be answered although the
    /// database holds only the token's hash.
    pub fn token_for(&self, request: &str) -> String {
        super::token_text(hmac::sign(&self.tokens, request.as_bytes()).as_ref())
    }
}
