//! JSON Web Tokens, of agents and of end users. No error quotes a token.

use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use serde_json::Value;

use crate::contract::{proto::v1::Issuer, text::decode};

/// For an issuer whose clock runs ahead. An expiry gets none, since what follows it is harmless.
const LEEWAY_MS: i64 = 60_000;

/// An issuer's public keys.
#[derive(Default)]
pub struct KeySet(Vec<(Option<String>, DecodingKey)>);

pub struct Claims(Value);

pub enum Fault {
    /// The issuer may have added the key since its set was read.
    UnknownKey,
    Invalid(&'static str),
}

impl KeySet {
    /// Keys of other kinds and for other uses are passed over, as RFC 7517 asks.
    pub fn parse(jwks: &[u8]) -> Option<Self> {
        let document: Value = serde_json::from_str(&decode(jwks)?).ok()?;
        let read = |key: &Value| {
            let key: Jwk = serde_json::from_value(key.clone()).ok()?;
            let is_for_signing = key
                .common
                .public_key_use
                .as_ref()
                .is_none_or(|usage| *usage == PublicKeyUse::Signature);
            let usable = DecodingKey::from_jwk(&key)
                .ok()
                .filter(|key| is_for_signing && key.family() != AlgorithmFamily::Hmac)?;
            Some((key.common.key_id, usable))
        };
        Some(Self(document.get("keys")?.as_array()?.iter().filter_map(read).collect()))
    }

    pub fn verify(&self, token: &str, issuer: &Issuer, now_ms: i64) -> Result<Claims, Fault> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Fault::Invalid("is no signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&issuer.issuer]);
        validation.set_audience(&[&issuer.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        // Times are compared below, on Baton's own clock.
        validation.validate_exp = false;
        let mut fault = Fault::UnknownKey;
        for (_, key) in self.0.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(data) => return Claims(data.claims).in_force(now_ms),
                Err(ErrorKind::InvalidIssuer) => {
                    return Err(Fault::Invalid("is from another issuer"));
                }
                Err(ErrorKind::InvalidAudience) => {
                    return Err(Fault::Invalid("is for another audience"));
                }
                Err(ErrorKind::MissingRequiredClaim(_)) => {
                    return Err(Fault::Invalid("lacks `iss`, `aud` or `exp`"));
                }
                Err(_) if header.kid.is_some() => fault = Fault::Invalid("has a wrong signature"),
                Err(_) => {}
            }
        }
        Err(fault)
    }
}

impl Fault {
    pub fn cause(&self) -> &'static str {
        match self {
            Self::UnknownKey => "is signed with no key that its issuer has published",
            Self::Invalid(cause) => cause,
        }
    }
}

impl Claims {
    /// What a token says of itself, if it is a JWT. Nothing in it has been verified.
    pub fn unverified(token: &str) -> Option<Self> {
        jsonwebtoken::dangerous::insecure_decode_claims(token).ok().map(Self)
    }

    fn in_force(self, now_ms: i64) -> Result<Self, Fault> {
        if self.expires_at_ms().is_none_or(|at| at <= now_ms) {
            return Err(Fault::Invalid("has expired"));
        }
        if self.time_ms("nbf").is_some_and(|at| at > now_ms + LEEWAY_MS) {
            return Err(Fault::Invalid("is not valid yet"));
        }
        Ok(self)
    }

    fn time_ms(&self, claim: &str) -> Option<i64> {
        self.0.get(claim)?.as_f64().map(|seconds| (seconds * 1000.0) as i64)
    }

    pub fn expires_at_ms(&self) -> Option<i64> {
        self.time_ms("exp")
    }

    pub fn issuer(&self) -> Option<&str> {
        self.0.get("iss")?.as_str()
    }

    pub fn is_for(&self, issuer: &Issuer) -> bool {
        self.issuer() == Some(&issuer.issuer)
            && self.texts("aud").any(|audience| audience == issuer.audience)
    }

    /// An empty claim is `sub`.
    pub fn subject(&self, claim: &str) -> Option<&str> {
        self.0
            .get(if claim.is_empty() { "sub" } else { claim })?
            .as_str()
            .filter(|subject| !subject.is_empty())
    }

    pub fn scopes(&self) -> Vec<String> {
        self.texts("scope")
            .chain(self.texts("scp"))
            .flat_map(str::split_whitespace)
            .map(str::to_owned)
            .collect()
    }

    /// A claim that is a string or a list of them.
    fn texts(&self, claim: &str) -> impl Iterator<Item = &str> {
        let value = self.0.get(claim);
        value
            .into_iter()
            .chain(value.and_then(Value::as_array).into_iter().flatten())
            .filter_map(Value::as_str)
    }
}
