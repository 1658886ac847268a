//! Changes what administrators set up, and keeps this replica's copy of it current.

mod updating;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub use self::updating::Update;
use super::{clock::Clock, hints::Hints, requests::caller_key};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        limits::Limits,
        proto::{
            time::timestamp,
            v1::{EventContent, EventReason, HandoffEvent},
        },
        reflection::dynamic,
    },
    domain::{
        audit,
        auth::{Caller, Key, Keyring},
        registry::{DEFAULT_NAMESPACE, Entry, NamespaceState, Registry, kind},
        stored::KeyRecord,
    },
    engine::{EventRow, Hint},
    storage::{Session, Store},
};

/// An administrative act, which the namespace's log records.
pub struct Act {
    pub namespace: String,
    /// Such as "create agent analyst".
    pub description: String,
    pub request_key: Option<String>,
}

impl Act {
    /// Has the log say what was stored, as ProtoJSON.
    pub fn grant(&mut self, message: &impl prost::Name) {
        let details =
            dynamic(message).ok().and_then(|message| serde_json::to_string(&message).ok());
        self.description += &format!(" {}", details.unwrap_or_default());
    }
}

pub struct LiveRegistry {
    pub(super) clock: Clock,
    pub(super) hints: Arc<Hints>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) latest: watch::Sender<Arc<Registry>>,
    pub(super) limits: Arc<Limits>,
    /// Signals the changes that are more than additions.
    pub(super) standings: watch::Sender<()>,
    pub(super) store: Arc<Store>,
    pub(super) tasks: TaskTracker,
}

impl LiveRegistry {
    /// `subject` has been checked to be a name.
    pub fn act(&self, caller: &Caller, verb: &str, subject: &str, request_id: &str) -> Result<Act> {
        caller.require_administrator()?;
        self.own_act(caller, verb, subject, request_id)
    }

    /// An act that needs no administrator.
    pub fn own_act(
        &self,
        caller: &Caller,
        verb: &str,
        subject: &str,
        request_id: &str,
    ) -> Result<Act> {
        let mut checks = Checks::new(&self.limits);
        checks.key("request_id", request_id);
        checks.key("name", subject);
        checks.finish()?;
        Ok(Act {
            namespace: caller.namespace.clone(),
            description: format!("{verb} {subject}"),
            request_key: caller_key(caller, verb, subject, request_id),
        })
    }

    /// Stores the entries that `decide` gives for the registry and the time as they are, unless
    /// the request is a repeat. If it gives none, nothing is recorded. Says whether it gave any.
    pub async fn administer(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        act: Act,
        decide: impl FnOnce(&Registry, i64) -> Result<Vec<Entry>> + Send + 'static,
    ) -> Result<bool> {
        let decide = |registry: &Registry, now_ms, _: &mut Act| Ok((decide(registry, now_ms)?, ()));
        Ok(self.transact(caller, act, decide).await?.is_none_or(|(changed, ())| changed))
    }

    /// Gives `None` for a repeat.
    pub async fn transact<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        mut act: Act,
        decide: impl FnOnce(&Registry, i64, &mut Act) -> Result<(Vec<Entry>, T)> + Send + 'static,
    ) -> Result<Option<(bool, T)>> {
        let (live, caller) = (self.clone(), caller.clone());
        // A task of its own, so that a client that hangs up cancels nothing halfway.
        let transaction = self.tasks.spawn(async move {
            let mut session = live.store.begin().await?;
            session.lock_registry().await?;
            let registry = live.refresh(&mut session).await?;
            if !session.requests(act.request_key.iter().cloned().collect()).await?.is_empty() {
                return Ok(None);
            }
            let now_ms = live.now_ms_in(&mut session).await?;
            let (revision, (entries, outcome)) =
                (registry.revision + 1, decide(&registry, now_ms, &mut act)?);
            if entries.is_empty() {
                return Ok(Some((false, outcome)));
            }
            session.put_entries(revision, entries.clone()).await?;
            record(&mut session, &caller, &act, now_ms, live.keyring.active()).await?;
            session.commit().await?;
            live.hints.add([Hint::Registry]);
            tracing::info!(
                namespace = act.namespace,
                by = caller.name,
                act = act.description,
                "administered"
            );
            live.learn(entries.into_iter().map(|entry| (revision, entry)).collect())?;
            Ok(Some((true, outcome)))
        });
        transaction.await.map_err(Error::internal)?
    }

    /// A transaction for an act that changes no entry, unless its request is a repeat.
    pub async fn begin_act(&self, act: &Act) -> Result<Option<Session>> {
        let mut session = self.store.begin().await?;
        session.lock_registry().await?;
        let is_new = session.requests(act.request_key.iter().cloned().collect()).await?.is_empty();
        Ok(is_new.then_some(session))
    }

    pub async fn commit_act(&self, mut session: Session, caller: &Caller, act: &Act) -> Result<()> {
        let now_ms = self.now_ms_in(&mut session).await?;
        record(&mut session, caller, act, now_ms, self.keyring.active()).await?;
        Ok(session.commit().await?)
    }

    pub async fn now_ms_in(&self, session: &mut Session) -> Result<i64> {
        Ok(self.clock.adjust(session.moment().await?.database_ms))
    }

    pub fn current(&self) -> Arc<Registry> {
        self.latest.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Registry>> {
        self.latest.subscribe()
    }

    /// Every call that waits listens to this, so a new agent or token must not wake it.
    pub fn subscribe_to_standings(&self) -> watch::Receiver<()> {
        self.standings.subscribe()
    }

    pub fn namespace(&self, caller: &Caller) -> Result<Arc<NamespaceState>> {
        self.latest.borrow().namespace(&caller.namespace).cloned()
    }

    pub fn check_standing(&self, caller: &Caller) -> Result<()> {
        caller.check_standing(&self.current(), &self.keyring, self.clock.now_ms())
    }

    pub async fn refresh(&self, session: &mut Session) -> Result<Arc<Registry>> {
        let revision = self.current().revision;
        self.learn(session.entries_after(revision).await?)
    }

    /// A failover to a standby that was behind, or a restore, can have undone entries.
    pub async fn reload(&self, session: &mut Session) -> Result<()> {
        let mut registry = Registry::default();
        for (revision, entry) in session.entries_after(0).await? {
            registry.revision = revision;
            registry.apply(&entry)?;
        }
        self.latest.send_replace(Arc::new(registry));
        self.standings.send_replace(());
        Ok(())
    }

    /// Takes in entries that were stored, each with its revision.
    pub fn learn(&self, entries: Vec<(i64, Entry)>) -> Result<Arc<Registry>> {
        let (mut applied, mut only_adds) = (Ok(()), true);
        self.latest.send_if_modified(|registry| {
            let known = registry.revision;
            for (revision, entry) in entries.iter().filter(|(revision, _)| *revision > known) {
                let registry = Arc::make_mut(registry);
                registry.revision = *revision;
                only_adds &= registry.is_addition(entry);

                applied = std::mem::replace(&mut applied, Ok(())).and(registry.apply(entry));
            }
            registry.revision > known
        });
        if !only_adds {
            self.standings.send_replace(());
        }
        applied.map(|()| self.current())
    }

    /// What a server signs with a retired key, no other could read.
    pub fn check_active_key(&self) -> Result<()> {
        let id = &self.keyring.active().id;
        match self.current().keys.get(id).is_some_and(|key| key.is_retired) {
            true => Err(Error::unavailable(format!(
                "the key {id} was retired: start this server with the current keyring"
            ))),
            false => Ok(()),
        }
    }

    /// Refuses a keyring that lacks a key which this database was used with, and records new keys.
    pub async fn register_keys(&self) -> Result<()> {
        let mut session = self.store.begin().await?;
        session.lock_registry().await?;
        let registry = self.refresh(&mut session).await?;
        self.check_active_key()?;
        if let Some((id, _)) =
            registry.keys.iter().find(|(id, key)| !key.is_retired && self.keyring.key(id).is_none())
        {
            let cause = format!(
                "it lacks the key {id}; use the keyring that this database was last run with"
            );
            return Err(Error::local("the keyring does not belong to this database", cause));
        }
        let new = || self.keyring.keys().filter(|key| !registry.keys.contains_key(&key.id));
        let new_ids: Vec<_> = new().map(|key| key.id.as_str()).collect();
        let entry = |id, public_key: &[u8]| {
            Entry::put(
                "",
                kind::KEY,
                id,
                &KeyRecord { public_key: public_key.into(), is_retired: false },
            )
        };
        session
            .put_entries(
                registry.revision + 1,
                new().map(|key| entry(&key.id, key.public_key())).collect(),
            )
            .await?;
        if !registry.keys.is_empty() && !new_ids.is_empty() {
            let act = Act {
                namespace: DEFAULT_NAMESPACE.into(),
                description: format!("add key {}", new_ids.join(" ")),
                request_key: None,
            };
            let now_ms = self.clock.adjust(session.moment().await?.database_ms);
            record(&mut session, &Caller::system(), &act, now_ms, self.keyring.active()).await?;
        }
        self.refresh(&mut session).await?;
        Ok(session.commit().await?)
    }
}

pub(super) async fn record(
    session: &mut Session,
    caller: &Caller,
    act: &Act,
    now_ms: i64,
    key: &Key,
) -> Result<()> {
    let log_id = audit::namespace_log(&act.namespace);
    let (sequence, mut head) = match session.last_event(&log_id).await? {
        Some(last) => (last.open()?.sequence + 1, audit::hash(&last.link)),
        None => (1, Vec::new()),
    };
    let mut event = HandoffEvent {
        handoff_id: log_id.clone(),
        sequence,
        time: Some(timestamp(now_ms)),
        actor: caller.name.clone(),
        administrator: caller.administrator.clone().unwrap_or_default(),
        reason: EventReason::Administered.into(),
        content: Some(
            EventContent { note: act.description.clone(), ..EventContent::default() }.into(),
        ),
        ..HandoffEvent::default()
    };
    let mut sealed = audit::seal(&mut event, &mut head, rand::random());
    sealed.signature = Some(key.sign(&audit::statement(&sealed.link)));
    Ok(session
        .append(vec![EventRow {
            log_id,
            sequence,
            request_key: act.request_key.clone(),
            sealed,
            root: None,
        }])
        .await?)
}

impl LiveRegistry {
    /// Learns what another replica may have stored a moment ago.
    pub async fn catch_up(&self) -> Result<()> {
        if self.store.is_shared() {
            self.refresh(&mut self.store.reader().await?).await?;
        }
        Ok(())
    }
}
