//! Who is calling, and what they may see.

mod caller;
pub mod jwt;
mod keyring;
mod lease;
mod pass;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

pub use self::{
    caller::{Caller, OPERATOR, Proof, Watching},
    keyring::{Key, Keyring, KeyringFile},
    lease::LeaseId,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::LEASE_PREFIX,
    },
    domain::registry::{DEFAULT_NAMESPACE, Registry},
};

/// What a call says of its caller, whichever door it came through.
#[derive(Default, Clone, Copy)]
pub struct Presented<'a> {
    pub bearer: Option<&'a str>,
    /// From a verified certificate, or from a sidecar that is trusted.
    pub spiffe_id: Option<&'a str>,
    /// The agent that a call with no credential acts as.
    pub anonymous: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub act_as: Option<&'a str>,
}

/// The caller behind one of Baton's own tokens or, without a token, behind a SPIFFE id.
pub fn identify(
    presented: Presented<'_>,
    registry: &Registry,
    keyring: &Keyring,
) -> Result<Caller> {
    if let (None, Some(spiffe_id)) = (presented.bearer, presented.spiffe_id) {
        return workload(spiffe_id, presented.namespace, registry);
    }
    if let (None, Some(agent)) = (presented.bearer, presented.anonymous) {
        return Ok(Caller::new(DEFAULT_NAMESPACE, agent, Proof::Anonymous));
    }
    let bearer = presented.bearer.filter(|bearer| !bearer.is_empty()).ok_or_else(|| {
        Error::unauthenticated("a token is required: send `authorization: Bearer TOKEN`")
    })?;
    owner(bearer, presented.namespace, registry, keyring)
        .ok_or_else(|| Error::unauthenticated("the token is unknown, or was revoked"))
}

/// Gives an identified caller its role, and applies the call's other headers.
pub fn admit(caller: Caller, presented: Presented<'_>, registry: &Registry) -> Result<Caller> {
    let caller = caller.with_role(registry)?;
    if presented.namespace.is_some_and(|wanted| wanted != caller.namespace) {
        return Err(Error::denied(format!("this token is for the namespace {}", caller.namespace)));
    }
    match presented.act_as.filter(|agent| *agent != caller.name) {
        None => Ok(caller),
        Some(_) if !caller.is_administrator() => {
            Err(Error::denied("only an administrator may act as another agent"))
        }
        Some(agent) => {
            let agent = registry.namespace(&caller.namespace)?.agent(agent, "baton-as")?;
            caller.acting_as(&agent.name).with_role(registry)
        }
    }
}

fn workload(spiffe_id: &str, namespace: Option<&str>, registry: &Registry) -> Result<Caller> {
    let namespaces = registry
        .namespaces
        .iter()
        .filter(|(name, _)| namespace.is_none_or(|wanted| wanted == *name));
    let mut agents = namespaces.flat_map(|(name, namespace_state)| {
        namespace_state
            .agents_with(spiffe_id)
            .filter(|agent| agent.spiffe_id == spiffe_id)
            .map(move |agent| (name, agent))
    });
    let shown = crate::contract::text::clip(spiffe_id, 256);
    match (agents.next(), agents.next()) {
        (Some((namespace, agent)), None) => {
            Ok(Caller::new(namespace, &agent.name, Proof::Spiffe(spiffe_id.to_owned())))
        }
        (None, _) => Err(Error::unauthenticated(format!("no agent has the SPIFFE id {shown}"))),
        _ => Err(Error::unauthenticated(format!(
            "several agents have the SPIFFE id {shown}: name a namespace in which one has"
        ))),
    }
}

fn owner(
    bearer: &str,
    namespace: Option<&str>,
    registry: &Registry,
    keyring: &Keyring,
) -> Option<Caller> {
    if bearer.starts_with(LEASE_PREFIX) {
        let lease = LeaseId::verify(bearer, keyring)?;
        return Some(Caller::new(
            &lease.namespace.clone(),
            &lease.agent.clone(),
            Proof::Lease(lease),
        ));
    }
    // Only hashes are compared, so timing tells nothing of a secret.
    let hash = secret_hash(bearer);
    if hash == keyring.operator_hash {
        return Some(Caller::new(
            namespace.unwrap_or(DEFAULT_NAMESPACE),
            OPERATOR,
            Proof::Operator(hash),
        ));
    }
    let (namespace, token) = registry.token(&hash)?;
    Some(Caller::new(namespace, &token.agent, Proof::Token(hash)))
}

pub fn secret_hash(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

/// The prefix lets secret scanners find a leaked token.
fn token_text(entropy: &[u8]) -> String {
    format!("bt_{}", BASE64_URL_SAFE_NO_PAD.encode(entropy))
}
