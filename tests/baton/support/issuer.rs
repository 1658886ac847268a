//! An identity provider.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

use super::*;

pub struct SigningKey(&'static str, Ed25519KeyPair);

impl SigningKey {
    pub fn new(id: &'static str) -> Self {
        Self(id, Ed25519KeyPair::generate().unwrap())
    }

    pub fn jwks(&self) -> String {
        let key = json!({ "kty": "OKP", "crv": "Ed25519", "kid": self.0, "x": BASE64.encode(self.1.public_key()) });
        json!({ "keys": [{ "kty": "unheard of" }, { "kty": "oct", "kid": "shared", "k": "c2VjcmV0" }, key] }).to_string()
    }

    /// A token for an hour, with `claims` laid over the usual ones.
    pub fn token(&self, subject: &str, claims: Value) -> String {
        let usual = json!({ "iss": "https://id.example", "aud": "baton", "sub": subject, "exp": in_hours(1) });
        let signed = signing_input(json!({ "alg": "EdDSA", "kid": self.0 }), and(usual, claims));
        format!("{signed}.{}", BASE64.encode(self.1.sign(signed.as_bytes())))
    }
}

pub fn signing_input(header: Value, claims: Value) -> String {
    [header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

pub fn in_hours(hours: i64) -> i64 {
    jiff::Timestamp::now().as_second() + hours * 3600
}

pub fn issuer(jwks: &str) -> Value {
    json!({ "issuer": "https://id.example", "audience": "baton", "jwks": jwks })
}
