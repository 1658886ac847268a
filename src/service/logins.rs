//! Logins to the console. Only its end is stored, so every replica honours one.

use std::sync::Arc;

use prost::Message;

use super::{
    Broker,
    registry::{Act, record},
    requests::new_id,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{CreateConsoleLinkRequest, CreateConsoleLinkResponse},
    },
    domain::{audit, auth::Caller, stored::Pass},
};

const LINK_MS: i64 = 5 * 60_000;
const LOGIN_MS: i64 = 12 * 3_600_000;

impl Broker {
    pub async fn create_console_link(
        &self,
        caller: &Arc<Caller>,
        _: CreateConsoleLinkRequest,
    ) -> Result<CreateConsoleLinkResponse> {
        let link = Pass::of(caller, self.now_ms() + LINK_MS, new_id())?.sign(&self.keyring);
        Ok(CreateConsoleLinkResponse {
            http_port: self.http_port.into(),
            path: format!("/console/login?link={link}"),
        })
    }

    /// The pass for a browser's cookie.
    pub fn log_in(&self, caller: &Caller) -> Result<String> {
        let pass = Pass::of(caller, self.now_ms() + LOGIN_MS, String::new())?;
        Ok(Pass { nonce: rand::random(), ..pass }.sign(&self.keyring))
    }

    /// Uses a link up. Its id becomes a request key in the namespace's log, which no replica can miss.
    pub async fn log_in_by_link(&self, link: &str) -> Result<String> {
        let spent = || {
            Error::unauthenticated(
                "this link was used, or is too old: run `baton console` for another",
            )
        };
        let pass = Pass::verify(link, &self.keyring)
            .filter(|pass| !pass.link_id.is_empty())
            .ok_or_else(spent)?;
        let link_id = pass.link_id.clone();
        let caller = self.bearer_of(pass).await.ok_or_else(spent)?;
        let act = self.own_act(&caller, "log in to the console as", &caller.name, &link_id)?;
        if !self.record_once(&caller, &act).await? {
            return Err(spent());
        }
        self.log_in(&caller)
    }

    pub async fn resume_login(&self, cookie: &str) -> Result<Arc<Caller>> {
        let ended = || Error::unauthenticated("your login has ended");
        let pass = Pass::verify(cookie, &self.keyring)
            .filter(|pass| pass.link_id.is_empty())
            .ok_or_else(ended)?;
        let caller = self.bearer_of(pass.clone()).await.ok_or_else(ended)?;
        let key = self.logout(&caller, &pass)?.request_key;
        let logouts = self.store.reader().await?.requests(key.into_iter().collect()).await?;
        if logouts.is_empty() { Ok(caller) } else { Err(ended()) }
    }

    /// Does nothing for a credential that is no pass, such as a bearer token.
    pub async fn log_out(&self, caller: &Caller, credential: &str) -> Result<()> {
        let Some(pass) = Pass::verify(credential, &self.keyring) else { return Ok(()) };
        self.record_once(caller, &self.logout(caller, &pass)?).await.map(drop)
    }

    fn logout(&self, caller: &Caller, pass: &Pass) -> Result<Act> {
        let id = hex::encode(audit::hash(&pass.encode_to_vec()));
        self.own_act(caller, "log out of the console as", &caller.name, &id)
    }

    /// Says whether this was the first time.
    async fn record_once(&self, caller: &Caller, act: &Act) -> Result<bool> {
        let mut session = self.store.begin().await?;
        session.lock_registry().await?;
        if !session.requests(act.request_key.iter().cloned().collect()).await?.is_empty() {
            return Ok(false);
        }
        let now_ms = self.moment(&mut session).await?.0;
        record(&mut session, caller, act, now_ms, self.keyring.active()).await?;
        session.commit().await.map(|()| true)
    }

    async fn bearer_of(&self, pass: Pass) -> Option<Arc<Caller>> {
        if self.now_ms() >= pass.expires_at_ms {
            return None;
        }
        // Another replica may have made the token a moment ago. An outage is for the page to report.
        _ = self.catch_up().await;
        let caller = pass.caller()?.with_role(&self.registry()).ok()?;
        self.check_standing(&caller).ok().map(|()| Arc::new(caller))
    }
}
