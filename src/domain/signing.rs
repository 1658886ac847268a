//! Agents' signatures: a JWS with a detached payload (RFC 7515, appendix F), made with Ed25519.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::Value;

use crate::contract::{
    error::Result,
    json::Json,
    packet::signed::{self, SIGNATURE, fault},
};

pub const MAX_KEYS: usize = 8;
pub const KEY_FORM: &str = "must be 64 hex digits, as `baton signing-key` prints them";

pub fn is_public_key(text: &str) -> bool {
    hex::decode(text).is_ok_and(|bytes| bytes.len() == 32)
}

fn signing_input(header: &str, payload: &str) -> String {
    format!("{header}.{}", BASE64.encode(payload))
}

pub fn sign(mut packet: Json, key: &Ed25519KeyPair) -> Json {
    packet.remove(SIGNATURE);
    let header = BASE64.encode(r#"{"alg":"EdDSA"}"#);
    let signature = key.sign(signing_input(&header, &packet.to_string()).as_bytes());
    *packet.entry(SIGNATURE) = Json::String(format!("{header}..{}", BASE64.encode(signature)));
    packet
}

/// Fails unless one of the keys signed the packet. `signer` says whose they are.
pub fn verify<'a>(
    signed_packet: &str,
    signer: &str,
    keys: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let (jws, payload) = signed::split(signed_packet)?;
    let malformed =
        || fault("the packet's signature is no detached JWS, which has the form HEADER..SIGNATURE");
    let (header, signature) = jws.split_once("..").ok_or_else(malformed)?;
    let decode = |part| BASE64.decode(part).map_err(|_| malformed());
    let terms: Value = serde_json::from_slice(&decode(header)?).map_err(|_| malformed())?;
    if !(terms["alg"] == "EdDSA" || terms["alg"] == "Ed25519") || terms.get("crit").is_some() {
        return Err(fault(
            "the signature's header must have the `alg` EdDSA or Ed25519, and no `crit`",
        ));
    }
    let (input, signature) = (signing_input(header, &payload), decode(signature)?);
    let verifies = |key: Vec<u8>| {
        UnparsedPublicKey::new(&ED25519, key).verify(input.as_bytes(), &signature).is_ok()
    };
    match keys.into_iter().filter_map(|key| hex::decode(key).ok()).any(verifies) {
        true => Ok(()),
        false => Err(fault(format!(
            "the signature matches no key of {signer}: the packet was changed, or another key signed it"
        ))),
    }
}
