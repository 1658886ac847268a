//! What browsers hold in place of a credential: logins to the console, and watch tokens. Only a
//! login's end is stored, so every replica honours them.

use std::sync::Arc;

use prost::Message;

use super::{
    clock::Clock,
    entropy::Entropy,
    handler::serves,
    registry::{Act, LiveRegistry, record},
};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        limits::{Limits, millis},
        proto::{
            time::{duration_ms, timestamp},
            v1::{
                CreateConsoleLinkRequest, CreateConsoleLinkResponse, CreateWatchTokenRequest,
                CreateWatchTokenResponse,
            },
        },
    },
    domain::{
        audit,
        auth::{Caller, Keyring, Proof},
        stored::Pass,
    },
    service::{records::Records, requests::handoff_id},
    storage::Store,
};

const LINK_MS: i64 = 5 * 60_000;
const LOGIN_MS: i64 = 12 * 3_600_000;
const WATCH_MS: i64 = 15 * 60_000;
/// It lets secret scanners find a leaked token.
const WATCH_PREFIX: &str = "bw_";

pub struct Logins {
    pub(super) clock: Clock,
    pub(super) entropy: Arc<dyn Entropy>,
    pub(super) http_port: u16,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

serves!(logins: create_console_link, create_watch_token);

impl Logins {
    pub async fn create_console_link(
        &self,
        caller: &Arc<Caller>,
        _: CreateConsoleLinkRequest,
    ) -> Result<CreateConsoleLinkResponse> {
        let link = Pass::of(caller, self.clock.now_ms() + LINK_MS, self.entropy.new_id())?
            .sign(&self.keyring);
        Ok(CreateConsoleLinkResponse {
            http_port: self.http_port.into(),
            path: format!("/console/login?link={link}"),
        })
    }

    pub async fn create_watch_token(
        &self,
        caller: &Arc<Caller>,
        request: CreateWatchTokenRequest,
    ) -> Result<CreateWatchTokenResponse> {
        let (mut checks, maximum) = (Checks::new(&self.limits), self.limits.max_watch_lifetime);
        checks.period("lifetime", request.lifetime);
        checks.finish()?;
        let lifetime_ms = request.lifetime.map_or(WATCH_MS.min(millis(maximum)), duration_ms);
        if lifetime_ms > millis(maximum) {
            return Err(Error::limit("lifetime", "max_watch_lifetime", maximum));
        }
        let record =
            self.records.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        caller.require_sender(&record, self.records.parent_of(&record).await?.as_deref())?;
        let ends_at_ms =
            if let Proof::Jwt(ends_at_ms) = caller.proof { ends_at_ms } else { i64::MAX };
        let expires_at_ms = ends_at_ms.min(self.clock.now_ms() + lifetime_ms);
        let pass = Pass {
            watched_id: record.id().to_owned(),
            shows_notes: request.show_notes,
            ..Pass::of(caller, expires_at_ms, String::new())?
        };
        Ok(CreateWatchTokenResponse {
            token: format!("{WATCH_PREFIX}{}", pass.sign(&self.keyring)),
            expire_time: Some(timestamp(expires_at_ms)),
        })
    }

    /// Only a door's routes that a watch token serves may ask this.
    pub async fn watcher(&self, token: &str) -> Result<Arc<Caller>> {
        let refusal = || Error::unauthenticated("the watch token is unknown, or has expired");
        let pass =
            token.strip_prefix(WATCH_PREFIX).and_then(|text| Pass::verify(text, &self.keyring));
        let pass = pass.filter(|pass| !pass.watched_id.is_empty()).ok_or_else(refusal)?;
        self.bearer_of(pass).await.ok_or_else(refusal)
    }

    /// The pass for a browser's cookie.
    pub fn log_in(&self, caller: &Caller) -> Result<String> {
        let pass = Pass::of(caller, self.clock.now_ms() + LOGIN_MS, String::new())?;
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
        let act =
            self.registry.own_act(&caller, "log in to the console as", &caller.name, &link_id)?;
        if !self.record_once(&caller, &act).await? {
            return Err(spent());
        }
        self.log_in(&caller)
    }

    pub async fn resume_login(&self, cookie: &str) -> Result<Arc<Caller>> {
        let ended = || Error::unauthenticated("your login has ended");
        let pass = Pass::verify(cookie, &self.keyring)
            .filter(|pass| pass.link_id.is_empty() && pass.watched_id.is_empty())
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
        self.registry.own_act(caller, "log out of the console as", &caller.name, &id)
    }

    /// Says whether this was the first time.
    async fn record_once(&self, caller: &Caller, act: &Act) -> Result<bool> {
        let mut session = self.store.begin().await?;
        session.lock_registry().await?;
        if !session.requests(act.request_key.iter().cloned().collect()).await?.is_empty() {
            return Ok(false);
        }
        let now_ms = self.registry.now_ms_in(&mut session).await?;
        record(&mut session, caller, act, now_ms, self.keyring.active()).await?;
        Ok(session.commit().await.map(|()| true)?)
    }

    async fn bearer_of(&self, pass: Pass) -> Option<Arc<Caller>> {
        if self.clock.now_ms() >= pass.expires_at_ms {
            return None;
        }
        // Another replica may have made the token a moment ago. An outage is for the page to report.
        _ = self.registry.catch_up().await;
        let caller = pass.caller()?.with_role(&self.registry.current()).ok()?;
        self.registry.check_standing(&caller).ok().map(|()| Arc::new(caller))
    }
}
