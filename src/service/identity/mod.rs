//! Who is calling, and for which end user.

mod end_users;
mod leases;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

pub use self::end_users::keep_out;
use super::{checker::Checker, clock::Clock, records::Records, registry::LiveRegistry};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::Issuer,
    },
    domain::auth::{
        self, Caller, Keyring, Presented, Proof,
        jwt::{Claims, Fault, KeySet},
    },
    service::outbound,
    storage::Store,
};

const MAX_KEY_AGE_MS: i64 = 60_000;
/// However many tokens name unknown keys, an issuer is asked no more often than this.
const MIN_KEY_AGE_MS: i64 = 1_000;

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

pub struct Identity {
    pub(super) checker: Arc<Checker>,
    pub(super) clock: Clock,
    pub(super) key_sets: Arc<KeySets>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

impl Identity {
    pub async fn authenticate(&self, presented: Presented<'_>) -> Result<Arc<Caller>> {
        match self.recognize(presented).await {
            // Another replica may have made the token or the agent a moment ago.
            Err(_)
                if self.store.is_shared()
                    && (presented.bearer.is_some() || presented.spiffe_id.is_some()) =>
            {
                Box::pin(self.registry.catch_up()).await?;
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
            None => auth::identify(presented, &self.registry.current(), &self.keyring)?,
        };
        auth::admit(caller, presented, &self.registry.current()).map(Arc::new)
    }

    async fn identify_by_jwt(
        &self,
        token: &str,
        unverified: &Claims,
        namespace: Option<&str>,
    ) -> Result<Caller> {
        let refuse = |cause: &str| Error::unauthenticated(format!("the token {cause}"));
        let registry = self.registry.current();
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
        let subject =
            claims.subject(&issuer.subject_claim).ok_or_else(|| refuse("names no subject"))?;
        let agent = registry.namespace(namespace)?.agent_answering_to(subject)?;
        Ok(Caller::new(namespace, &agent.name, Proof::Jwt(claims.expires_at_ms().unwrap_or(0))))
    }

    /// Fails only if the issuer's keys cannot be had.
    async fn verify(&self, token: &str, issuer: &Issuer) -> Result<Result<Claims, Fault>> {
        match self.keys_of(issuer, MAX_KEY_AGE_MS).await?.verify(token, issuer, self.clock.now_ms())
        {
            Err(Fault::UnknownKey) => Ok(self.keys_of(issuer, MIN_KEY_AGE_MS).await?.verify(
                token,
                issuer,
                self.clock.now_ms(),
            )),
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
            self.clock.now_ms() - tried_at_ms
                >= if keys.is_some() { max_age_ms } else { MIN_KEY_AGE_MS }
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
                *known = (keys.ok().map(Arc::new).or(known.0.take()), self.clock.now_ms());
            }
        }
        source.known().0.clone().ok_or_else(|| {
            Error::unavailable("the issuer's keys cannot be read; the server's log has the cause")
        })
    }
}
