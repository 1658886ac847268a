//! The server's secrets. They live outside the database, and every replica has the same ones.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};

use super::secret_hash;
use crate::contract::{
    error::{Error, Result},
    proto::v1::{PublicKey, Signature},
};

/// A key's id is the start of its public key.
const ID_BYTES: usize = 6;

/// The keyring as its file holds it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyringFile {
    pub operator_token: String,
    /// Oldest first. The last is used for all that is new.
    pub keys: Vec<String>,
    /// Accepted, and not yet used, so that replicas can learn of a key before any signs with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged_key: Option<String>,
    /// The public halves of keys that were retired, in hex.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired_keys: Vec<String>,
}

impl KeyringFile {
    pub fn generate(operator_entropy: [u8; 32], key_entropy: [u8; 32]) -> Self {
        let operator_token = super::token_text(&operator_entropy);
        Self {
            operator_token,
            keys: vec![BASE64.encode(key_entropy)],
            staged_key: None,
            retired_keys: Vec::new(),
        }
    }

    pub fn replace_operator_token(&mut self, entropy: [u8; 32]) {
        self.operator_token = super::token_text(&entropy);
    }

    /// Stages a new key, unless one is staged.
    pub fn stage(&mut self, entropy: [u8; 32]) {
        self.staged_key.get_or_insert_with(|| BASE64.encode(entropy));
    }

    /// Drops a key's secret. Nothing changes if it was retired before.
    pub fn retire(&mut self, id: &str) -> Result<()> {
        let public_key = |secret: &String| {
            Key::new(secret)
                .ok()
                .filter(|key| key.id == id)
                .map(|key| hex::encode(key.public_key()))
        };
        if self
            .keys
            .last()
            .into_iter()
            .chain(&self.staged_key)
            .any(|secret| public_key(secret).is_some())
        {
            return Err(Error::invalid(
                "",
                format!("{id} is the keyring's newest key: rotate first, and restart the servers"),
            ));
        }
        self.retired_keys.extend(self.keys.iter().find_map(public_key));
        self.keys.retain(|secret| public_key(secret).is_none());
        match self.retired_keys.iter().any(|public_key| public_key.get(..2 * ID_BYTES) == Some(id))
        {
            true => Ok(()),
            false => Err(Error::invalid(
                "",
                format!("this keyring has no key {id}: name the servers' with --keyring"),
            )),
        }
    }

    pub fn use_staged(&mut self) {
        self.keys.extend(self.staged_key.take());
    }
}

pub struct Keyring {
    pub(super) operator_hash: Vec<u8>,
    active: Key,
    others: Vec<Key>,
    retired: Vec<PublicKey>,
}

/// One secret, from which a key for each purpose is derived.
pub struct Key {
    /// The start of the public key, in hex.
    pub id: String,
    pub(super) leases: hmac::Key,
    pub(super) passes: hmac::Key,
    tokens: hmac::Key,
    webhooks: hmac::Key,
    signing: Ed25519KeyPair,
    cipher: LessSafeKey,
}

impl Keyring {
    pub fn new(file: &KeyringFile) -> Result<Self> {
        if file.operator_token.len() < 32 {
            return Err(Error::invalid("operator_token", "must have at least 32 characters"));
        }
        let mut keys = file.keys.iter().map(|key| Key::new(key)).collect::<Result<Vec<_>>>()?;
        let active = keys.pop().ok_or_else(|| Error::invalid("keys", "is empty"))?;
        keys.extend(file.staged_key.as_deref().map(Key::new).transpose()?);
        let retired = file.retired_keys.iter().map(|text| {
            let ed25519 = hex::decode(text)
                .map_err(|_| Error::invalid("retired_keys", "each must be in hex"))?;
            Ok(PublicKey { id: text.chars().take(active.id.len()).collect(), ed25519 })
        });
        let retired = retired.collect::<Result<_>>()?;
        Ok(Self { operator_hash: secret_hash(&file.operator_token), active, others: keys, retired })
    }

    pub fn active(&self) -> &Key {
        &self.active
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.active).chain(&self.others)
    }

    /// All that may have signed an event.
    pub fn public_keys(&self) -> impl Iterator<Item = PublicKey> {
        let own = self
            .keys()
            .map(|key| PublicKey { id: key.id.clone(), ed25519: key.public_key().into() });
        own.chain(self.retired.clone())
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
        let id = hex::encode(&signing.public_key().as_ref()[..ID_BYTES]);
        let cipher = UnboundKey::new(&AES_256_GCM, derive("encryption").as_ref())
            .map_err(Error::internal)?;
        Ok(Self {
            id,
            leases: mac_key("leases"),
            passes: mac_key("passes"),
            tokens: mac_key("tokens"),
            webhooks: mac_key("webhooks"),
            signing,
            cipher: LessSafeKey::new(cipher),
        })
    }

    pub fn public_key(&self) -> &[u8] {
        self.signing.public_key().as_ref()
    }

    /// Each owner has its own, so that none can sign in another's name.
    pub fn webhook_secret(&self, owner: &str) -> Vec<u8> {
        hmac::sign(&self.webhooks, owner.as_bytes()).as_ref().to_vec()
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature { key_id: self.id.clone(), value: self.signing.sign(message).as_ref().to_vec() }
    }

    /// The nonce, which must be random, and then the encrypted secret.
    pub fn encrypt(&self, secret: &str, nonce: [u8; NONCE_LEN]) -> Result<Vec<u8>> {
        let mut bytes = secret.as_bytes().to_vec();
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .map_err(Error::internal)?;
        Ok([&nonce[..], &bytes].concat())
    }

    pub fn decrypt(&self, encrypted: &[u8]) -> Option<String> {
        let (nonce, rest) = encrypted.split_first_chunk()?;
        let mut bytes = rest.to_vec();
        let secret = self
            .cipher
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut bytes)
            .ok()?;
        String::from_utf8(secret.to_vec()).ok()
    }

    /// The same bearer token for the same request, so that a repeat can be answered although the
    /// database holds only the token's hash.
    pub fn token_for(&self, request: &str) -> String {
        super::token_text(hmac::sign(&self.tokens, request.as_bytes()).as_ref())
    }
}
