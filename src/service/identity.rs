//! Who is calling, and for which end user.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use prost::Message;

use super::Broker;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{Issuer, Policy, StringList},
        text::clip,
    },
    domain::{
        audit,
        auth::{
            self, Caller, LeaseId, Presented, Proof,
            jwt::{Claims, Fault, KeySet},
        },
        policy,
        stored::{EndUser, Record},
    },
    service::outbound,
};

const MAX_KEY_AGE_MS: i64 = 60_000;
/// However many tokens name unknown keys, an issuer is asked no more often than this.
const MIN_KEY_AGE_MS: i64 = 1_000;
const MAX_USER_TOKEN_BYTES: usize = 16 << 10;

/// Issuers' keys, by where they are read from.
#[derive(Default)]
pub struct KeySets(Mutex<HashMap<String, Arc<Source>>>);

#[derive(Default)]
struct Source {
    /// The last keys that could be read, and when that was last tried.
    known: Mutex<(Option<Arc<KeySet>>, i64)>,
    reading: tokio::sync::Mutex<()>,
}

impl Source {
    fn known(&self) -> std::sync::MutexGuard<'_, (Option<Arc<KeySet>>, i64)> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Broker {
    pub async fn authenticate(&self, presented: Presented<'_>) -> Result<Arc<Caller>> {
        match self.recognize(presented).await {
            // Another replica may have made the token or the agent a moment ago.
            Err(_)
                if self.store.shared().is_some()
                    && (presented.bearer.is_some() || presented.spiffe_id.is_some()) =>
            {
                Box::pin(self.catch_up()).await?;
                Box::pin(self.recognize(presented)).await
            }
            recognized => recognized,
        }
    }

    async fn recognize(&self, presented: Presented<'_>) -> Result<Arc<Caller>> {
        let jwt = presented.bearer.filter(|bearer| bearer.starts_with("ey"));
        let caller = match jwt.and_then(|token| Some((token, Claims::unverified(token)?))) {
            Some((token, claims)) => {
                Box::pin(self.identify_by_jwt(token, &claims, presented.namespace)).await?
            }
            None => auth::identify(presented, &self.registry(), &self.keyring)?,
        };
        auth::admit(caller, presented, &self.registry()).map(Arc::new)
    }

    async fn identify_by_jwt(
        &self,
        token: &str,
        unverified: &Claims,
        namespace: Option<&str>,
    ) -> Result<Caller> {
        let refuse = |cause: &str| Error::unauthenticated(format!("the token {cause}"));
        let registry = self.registry();
        let namespaces = registry
            .namespaces
            .iter()
            .filter(|(name, _)| namespace.is_none_or(|wanted| wanted == *name));
        let issuers = namespaces.filter_map(|(name, namespace_state)| {
            Some((name, namespace_state.settings.agent_issuer.as_ref()?))
        });
        let (namespace, issuer) =
            match issuers.filter(|(_, issuer)| unverified.is_for(issuer)).collect::<Vec<_>>()[..] {
                [only] => only,
                [] => return Err(refuse("has an issuer and audience that no namespace trusts")),
                _ => {
                    return Err(refuse(
                        "is good for several namespaces: name one in the header baton-namespace",
                    ));
                }
            };
        let claims = self.verify(token, issuer).await?.map_err(|fault| refuse(fault.cause()))?;
        let name =
            claims.subject(&issuer.subject_claim).ok_or_else(|| refuse("names no subject"))?;
        Ok(Caller::new(namespace, name, Proof::Jwt(claims.expires_at_ms().unwrap_or(0))))
    }

    /// Fails only if the issuer's keys cannot be had.
    async fn verify(&self, token: &str, issuer: &Issuer) -> Result<Result<Claims, Fault>> {
        match self.keys_of(issuer, MAX_KEY_AGE_MS).await?.verify(token, issuer, self.now_ms()) {
            Err(Fault::UnknownKey) => {
                Ok(self.keys_of(issuer, MIN_KEY_AGE_MS).await?.verify(token, issuer, self.now_ms()))
            }
            verdict => Ok(verdict),
        }
    }

    async fn keys_of(&self, issuer: &Issuer, max_age_ms: i64) -> Result<Arc<KeySet>> {
        let source = self
            .key_sets
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(issuer.jwks.clone())
            .or_default()
            .clone();
        let is_stale = || {
            let (keys, tried_at_ms) = &*source.known();
            self.now_ms() - tried_at_ms >= if keys.is_some() { max_age_ms } else { MIN_KEY_AGE_MS }
        };
        // While one call reads the keys again as a routine, the others go on with the old ones.
        let can_go_on = max_age_ms == MAX_KEY_AGE_MS
            && source.known().0.is_some()
            && source.reading.try_lock().is_err();
        if is_stale() && !can_go_on {
            let _reading = source.reading.lock().await;
            if is_stale() {
                let read = Box::pin(outbound::read(&issuer.jwks)).await;
                let keys = read.and_then(|bytes| {
                    KeySet::parse(&bytes).ok_or("it is no JSON Web Key Set".into())
                });
                let keys = keys.inspect_err(|cause| {
                    tracing::warn!(issuer.issuer, cause, "cannot read an issuer's keys")
                });
                let mut known = source.known();
                *known = (keys.ok().map(Arc::new).or(known.0.take()), self.now_ms());
            }
        }
        source.known().0.clone().ok_or_else(|| {
            Error::unavailable("the issuer's keys cannot be read; the server's log has the cause")
        })
    }

    /// Checks that the caller may give a tree the scopes in `policy`, and encrypts the user's token.
    pub(super) async fn end_user(
        &self,
        caller: &Caller,
        token: &str,
        policy: &Policy,
    ) -> Result<Option<EndUser>> {
        let refuse = |cause: &str| Error::invalid("user_token", cause);
        if token.len() > MAX_USER_TOKEN_BYTES {
            return Err(refuse("is over 16 KiB"));
        }
        let (namespace_state, wanted) =
            (self.namespace(caller)?, StringList::entries(&policy.scopes));
        let issuer = namespace_state.settings.user_issuer.as_ref();
        let claims = match issuer.filter(|_| !token.is_empty()) {
            Some(issuer) => {
                Some(self.verify(token, issuer).await?.map_err(|fault| refuse(fault.cause()))?)
            }
            None => Claims::unverified(token),
        };
        let (granted, source) = match issuer {
            Some(_) => (
                claims.iter().flat_map(Claims::scopes).collect(),
                "no end user's token that grants it was given",
            ),
            None if caller.is_operator() => (wanted.to_vec(), ""),
            None => (caller.role.scopes.clone(), "the sender's role does not have it"),
        };
        if let Some(scope) = wanted.iter().find(|scope| !granted.contains(scope)) {
            return Err(policy::exceeded(
                "envelope.policy.scopes",
                format!("asks for the scope {:?}, and {source}", clip(scope, 64)),
            ));
        }
        let expires_at_ms = claims.as_ref().and_then(Claims::expires_at_ms);
        if expires_at_ms.is_some_and(|at| at <= self.now_ms()) {
            return Err(refuse("has expired"));
        }
        let identity_digest = identity_digest(token, issuer);
        if issuer.is_some() && claims.is_some() && identity_digest.is_empty() {
            return Err(refuse("names no subject"));
        }
        let key = self.keyring.active();
        let sealed = || {
            Ok(EndUser {
                token_digest: if identity_digest.is_empty() {
                    audit::hash(token.as_bytes())
                } else {
                    Vec::new()
                },
                identity_digest,
                key_id: key.id.clone(),
                encrypted_token: key.encrypt(token, rand::random())?,
                expires_at_ms,
            })
        };
        (!token.is_empty()).then(sealed).transpose()
    }

    /// Whether a send with this token is for the end user that a handoff was sent for, or like it for none.
    pub(super) fn is_same_user(&self, first: &Record, token: &str) -> Result<bool> {
        let Some(user) = &first.end_user else { return Ok(token.is_empty()) };
        let registry = self.registry();
        let issuer = registry.namespace(&first.namespace)?.settings.user_issuer.as_ref();
        Ok(match (user.identity_digest.is_empty(), user.token_digest.is_empty()) {
            (false, _) => user.identity_digest == identity_digest(token, issuer),
            (_, false) => user.token_digest == audit::hash(token.as_bytes()),
            // Format 1 kept only the token itself, and only while the tree was live.
            _ => self.decrypt(user).is_some_and(|known| known == token),
        })
    }

    fn decrypt(&self, user: &EndUser) -> Option<String> {
        self.keyring.key(&user.key_id)?.decrypt(&user.encrypted_token)
    }

    /// Refuses a holder's request that would store the end user's token.
    pub(super) async fn screen(&self, lease: &LeaseId, request: &impl Message) -> Result<()> {
        if !lease.serves_end_user {
            return Ok(());
        }
        let token =
            Box::pin(async { self.user_token(&*self.record(&lease.handoff_id).await?).await });
        keep_out(&token.await?, request)
    }

    /// The end user's token, for the holder of `record`.
    pub(super) async fn user_token(&self, record: &Record) -> Result<String> {
        let keeper = match record.token_keeper_id() {
            _ if !record.serves_end_user => return Ok(String::new()),
            id if id == record.id() => None,
            id => Some(self.record(id).await?),
        };
        let user = keeper.as_deref().unwrap_or(record).end_user.as_ref();
        Ok(user.and_then(|user| self.decrypt(user)).unwrap_or_default())
    }
}

/// Of a JWT's issuer and subject. Empty for a token that does not name its user.
fn identity_digest(token: &str, issuer: Option<&Issuer>) -> Vec<u8> {
    let digest = |claims: Claims| {
        let subject = claims.subject(issuer.map_or("", |issuer| &issuer.subject_claim))?;
        Some(audit::hash(format!("{}\0{subject}", claims.issuer().unwrap_or_default()).as_bytes()))
    };
    Claims::unverified(token).and_then(digest).unwrap_or_default()
}

pub fn keep_out(user_token: &str, content: &impl Message) -> Result<()> {
    // One that is only a word is a stand-in, and may well be ordinary text.
    if user_token.len() >= 8
        && memchr::memmem::find(&content.encode_to_vec(), user_token.as_bytes()).is_some()
    {
        return Err(Error::invalid(
            "",
            "the request holds the end user's token, which is a secret and must not be stored",
        ));
    }
    Ok(())
}
