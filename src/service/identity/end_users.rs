//! The end user for whom a tree works, whose token is a secret.

use prost::Message;

use super::Identity;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{Issuer, Policy, StringList},
        text::clip,
    },
    domain::{
        audit,
        auth::{Caller, LeaseId, jwt::Claims},
        policy,
        stored::{EndUser, Record},
    },
};

const MAX_USER_TOKEN_BYTES: usize = 16 << 10;

impl Identity {
    /// Checks that the caller may give a tree the scopes in `policy`, and encrypts the user's token.
    pub async fn end_user(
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
            (self.registry.namespace(caller)?, StringList::entries(&policy.scopes));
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
        if expires_at_ms.is_some_and(|at| at <= self.clock.now_ms()) {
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
    pub fn is_same_user(&self, first: &Record, token: &str) -> Result<bool> {
        let Some(user) = &first.end_user else { return Ok(token.is_empty()) };
        let registry = self.registry.current();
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
    pub async fn screen(&self, lease: &LeaseId, request: &impl Message) -> Result<()> {
        if !lease.serves_end_user {
            return Ok(());
        }
        let token = Box::pin(async {
            self.user_token(&*self.records.record(&lease.handoff_id).await?).await
        });
        keep_out(&token.await?, request)
    }

    /// The same for what another agent will read, who could act under the lease with its token.
    pub async fn screen_for_others(&self, lease: &LeaseId, content: &impl Message) -> Result<()> {
        let token = lease.token(&self.keyring);
        if memchr::memmem::find(&content.encode_to_vec(), token.as_bytes()).is_some() {
            return Err(Error::invalid(
                "",
                "the request holds its lease token, which is a secret and must not be stored",
            ));
        }
        self.screen(lease, content).await
    }

    /// The end user's token, for the holder of `record`.
    pub async fn user_token(&self, record: &Record) -> Result<String> {
        let keeper = match record.token_keeper_id() {
            _ if !record.serves_end_user => return Ok(String::new()),
            id if id == record.id() => None,
            id => Some(self.records.record(id).await?),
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
