//! Agents' bearer tokens.

use std::sync::Arc;

use super::Administration;
use crate::{
    contract::{
        error::{Error, Result},
        proto::{time::timestamp, v1::*},
        text::clip,
    },
    domain::{
        auth::{Caller, secret_hash},
        registry::{Entry, kind},
        stored::Credential,
    },
    service::{handler::serves, paging::Page, registry::Act},
};

serves!(administration: create_token, list_tokens, revoke_token);

impl Administration {
    pub async fn create_token(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: CreateTokenRequest,
    ) -> Result<CreateTokenResponse> {
        let act =
            self.registry.act(caller, "create token for", &request.agent, &request.request_id)?;
        let minted = self.mint(&act, &request.agent);
        let (namespace, token) = (caller.namespace.clone(), minted.clone());
        self.registry
            .administer(caller, act, move |registry, now_ms| {
                registry.namespace(&namespace)?.agent(&request.agent, "agent")?;
                Ok(vec![token.entry(&namespace, now_ms)])
            })
            .await?;
        Ok(CreateTokenResponse { token: Some(self.stored(&minted)), secret: minted.secret })
    }

    pub async fn list_tokens(
        &self,
        caller: &Arc<Caller>,
        request: ListTokensRequest,
    ) -> Result<ListTokensResponse> {
        self.registry.catch_up().await?;
        caller.require_administrator()?;
        let registry = self.registry.current();
        let tokens = registry.namespace(&caller.namespace)?.tokens();
        let wanted =
            tokens.filter(|token| request.agent.is_empty() || token.agent == request.agent);
        let (tokens, next_page_token) = Page::of(
            wanted,
            |token| &token.id,
            (request.page_size, &request.page_token),
            &self.limits,
        );
        Ok(ListTokensResponse { tokens, next_page_token })
    }

    pub async fn revoke_token(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: RevokeTokenRequest,
    ) -> Result<RevokeTokenResponse> {
        let act = self.registry.act(caller, "revoke token", &request.id, &request.request_id)?;
        let (namespace, id) = (caller.namespace.clone(), request.id);
        self.registry
            .administer(caller, act, move |registry, _| {
                if !registry.namespace(&namespace)?.credentials.contains_key(&id) {
                    // Cut short, in case it is the secret that was given by mistake.
                    let cause = format!("no token has the id {:?}", clip(&id, 2 * TOKEN_ID_BYTES));
                    return Err(Error::at(ErrorReason::NotFound, "id", cause));
                }
                Ok(vec![Entry::delete(&namespace, kind::TOKEN, &id)])
            })
            .await?;
        Ok(RevokeTokenResponse {})
    }

    pub fn mint(&self, act: &Act, agent: &str) -> Minted {
        let secret = self
            .keyring
            .active()
            .token_for(&act.request_key.clone().unwrap_or_else(|| self.entropy.new_id()));
        let hash = secret_hash(&secret);
        let token = Token {
            id: hex::encode(&hash[..TOKEN_ID_BYTES]),
            agent: agent.to_owned(),
            create_time: None,
        };
        Minted { secret, hash, token }
    }

    pub fn stored(&self, minted: &Minted) -> Token {
        self.registry
            .current()
            .token(&minted.hash)
            .map_or(&minted.token, |(_, token)| token)
            .clone()
    }
}

const TOKEN_ID_BYTES: usize = 8;

/// A bearer token that is about to be stored.
#[derive(Clone)]
pub struct Minted {
    pub secret: String,
    hash: Vec<u8>,
    token: Token,
}

impl Minted {
    pub fn entry(self, namespace: &str, now_ms: i64) -> Entry {
        let token = Token { create_time: Some(timestamp(now_ms)), ..self.token };
        Entry::put(
            namespace,
            kind::TOKEN,
            &token.id.clone(),
            &Credential { token: Some(token), secret_hash: self.hash },
        )
    }
}
