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

const SPIFFE: &str = "spiffe://";
const LACKS_CLAIM: &str = "lacks `iss`, `aud` or `exp`";

/// An issuer's public keys.
#[derive(Default)]
pub struct KeySet(Vec<PublicKey>);

struct PublicKey {
    id: Option<String>,
    key: DecodingKey,
    /// It is from a SPIFFE bundle, and signs nothing but JWT-SVIDs.
    is_for_svids: bool,
}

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
            let usage = key.common.public_key_use.as_ref();
            let is_for_svids = usage == Some(&PublicKeyUse::Other("jwt-svid".into()));
            let is_for_signing =
                is_for_svids || usage.is_none_or(|usage| *usage == PublicKeyUse::Signature);
            let usable = DecodingKey::from_jwk(&key)
                .ok()
                .filter(|key| is_for_signing && key.family() != AlgorithmFamily::Hmac)?;
            Some(PublicKey { id: key.common.key_id, key: usable, is_for_svids })
        };
        Some(Self(document.get("keys")?.as_array()?.iter().filter_map(read).collect()))
    }

    pub fn verify(&self, token: &str, issuer: &Issuer, now_ms: i64) -> Result<Claims, Fault> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Fault::Invalid("is no signed JWT"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_audience(&[&issuer.audience]);
        validation.set_required_spec_claims(&["aud", "exp"]);
        let claimed = Claims::unverified(token).ok_or(Fault::Invalid("is no signed JWT"))?;
        let is_svid = claimed.subject("").is_some_and(|subject| subject.starts_with(SPIFFE));
        if is_svid && header.typ.as_deref().is_some_and(|kind| !["JWT", "JOSE"].contains(&kind)) {
            return Err(Fault::Invalid("has a `typ` that no JWT-SVID may have"));
        }
        if !claimed.is_from(issuer) {
            return Err(Fault::Invalid(if claimed.issuer().is_some() || is_svid {
                "is from another issuer"
            } else {
                LACKS_CLAIM
            }));
        }
        // Times are compared below, on Baton's own clock.
        validation.validate_exp = false;
        let mut fault = Fault::UnknownKey;
        let named = self.0.iter().filter(|key| header.kid.is_none() || key.id == header.kid);
        for PublicKey { key, .. } in named.filter(|key| is_svid || !key.is_for_svids) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(data) => return Claims(data.claims).in_force(now_ms),
                Err(ErrorKind::InvalidAudience) => {
                    return Err(Fault::Invalid("is for another audience"));
                }
                Err(ErrorKind::MissingRequiredClaim(_)) => {
                    return Err(Fault::Invalid(LACKS_CLAIM));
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

    /// A trust domain vouches for its own SPIFFE ids, whatever `iss` says, and for no other's.
    fn is_from(&self, issuer: &Issuer) -> bool {
        match self
            .subject("")
            .filter(|subject| subject.starts_with(SPIFFE) && issuer.issuer.starts_with(SPIFFE))
        {
            Some(id) => id
                .strip_prefix(issuer.issuer.trim_end_matches('/'))
                .is_some_and(|path| path.starts_with('/')),
            None => self.issuer() == Some(&issuer.issuer),
        }
    }

    pub fn is_for(&self, issuer: &Issuer) -> bool {
        self.is_from(issuer) && self.texts("aud").any(|audience| audience == issuer.audience)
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
