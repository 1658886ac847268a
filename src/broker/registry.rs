//! Changes what administrators set up, and keeps this replica's copy of it current.

use std::sync::Arc;

use super::{Broker, requests::caller_key};
use crate::{
    audit,
    auth::{Caller, Key},
    directory::{DEFAULT_NAMESPACE, Directory, Entry, kind},
    error::{Error, Result},
    proto::{
        dynamic,
        storage::KeyRecord,
        time::timestamp,
        v1::{EventContent, EventReason, HandoffEvent},
    },
    store::{EventRow, Hint, Session},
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

impl Broker {
    /// `subject` has been checked to be a name.
    pub(super) fn act(
        &self,
        caller: &Caller,
        verb: &str,
        subject: &str,
        request_id: &str,
    ) -> Result<Act> {
        caller.require_administrator()?;
        self.own_act(caller, verb, subject, request_id)
    }

    /// An act that needs no administrator.
    pub(super) fn own_act(
        &self,
        caller: &Caller,
        verb: &str,
        subject: &str,
        request_id: &str,
    ) -> Result<Act> {
        let mut checks = self.checks(request_id);
        checks.key("name", subject);
        checks.finish()?;
        Ok(Act {
            namespace: caller.namespace.clone(),
            description: format!("{verb} {subject}"),
            request_key: caller_key(caller, verb, subject, request_id),
        })
    }

    /// Stores the entries that `decide` gives for the directory and the time as they are, unless
    /// the request is a repeat. If it gives none, nothing is recorded. Says whether it gave any.
    pub(super) async fn administer(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        act: Act,
        decide: impl FnOnce(&Directory, i64) -> Result<Vec<Entry>> + Send + 'static,
    ) -> Result<bool> {
        let decide =
            |directory: &Directory, now_ms, _: &mut Act| Ok((decide(directory, now_ms)?, ()));
        Ok(self.transact(caller, act, decide).await?.is_none_or(|(changed, ())| changed))
    }

    /// Gives `None` for a repeat.
    pub(super) async fn transact<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        mut act: Act,
        decide: impl FnOnce(&Directory, i64, &mut Act) -> Result<(Vec<Entry>, T)> + Send + 'static,
    ) -> Result<Option<(bool, T)>> {
        let (broker, caller) = (self.clone(), caller.clone());
        // A task of its own, so that a client that hangs up cancels nothing halfway.
        let transaction = self.tasks.spawn(async move {
            let mut session = broker.store.begin().await?;
            session.lock_registry().await?;
            let directory = broker.refresh_directory(&mut session).await?;
            if !session.requests(act.request_key.iter().cloned().collect()).await?.is_empty() {
                return Ok(None);
            }
            let now_ms = broker.moment(&mut session).await?.0;
            let (revision, (entries, outcome)) =
                (directory.revision + 1, decide(&directory, now_ms, &mut act)?);
            if entries.is_empty() {
                return Ok(Some((false, outcome)));
            }
            session.put_entries(revision, entries.clone()).await?;
            record(&mut session, &caller, &act, now_ms, broker.keyring.active()).await?;
            session.commit().await?;
            broker.hint([Hint::Registry].into_iter());
            tracing::info!(
                namespace = act.namespace,
                by = caller.name,
                act = act.description,
                "administered"
            );
            broker.learn(entries.into_iter().map(|entry| (revision, entry)).collect())?;
            Ok(Some((true, outcome)))
        });
        transaction.await.map_err(Error::internal)?
    }

    /// The time, and the directory as it is stored at that time.
    pub(super) async fn moment(&self, session: &mut Session) -> Result<(i64, Arc<Directory>)> {
        let ((now_ms, revision), known) = (session.moment().await?, self.directory());
        let directory = if revision > Some(known.revision) {
            self.refresh_directory(session).await?
        } else {
            known
        };
        Ok((self.clock.adjust(now_ms), directory))
    }

    pub(super) async fn refresh_directory(&self, session: &mut Session) -> Result<Arc<Directory>> {
        let revision = self.directory().revision;
        self.learn(session.entries_after(revision).await?)
    }

    /// A failover to a standby that was behind, or a restore, can have undone entries.
    pub(super) async fn reload_directory(&self, session: &mut Session) -> Result<()> {
        let mut directory = Directory::default();
        for (revision, entry) in session.entries_after(0).await? {
            directory.revision = revision;
            directory.apply(&entry)?;
        }
        self.directory.send_replace(Arc::new(directory));
        Ok(())
    }

    fn learn(&self, entries: Vec<(i64, Entry)>) -> Result<Arc<Directory>> {
        let mut applied = Ok(());
        self.directory.send_if_modified(|directory| {
            let known = directory.revision;
            for (revision, entry) in entries.iter().filter(|(revision, _)| *revision > known) {
                let directory = Arc::make_mut(directory);
                directory.revision = *revision;
                applied = std::mem::replace(&mut applied, Ok(())).and(directory.apply(entry));
            }
            directory.revision > known
        });
        applied.map(|()| self.directory())
    }

    /// Refuses a keyring that lacks a key which this database was used with, and records new keys.
    pub(super) async fn register_keys(&self) -> Result<()> {
        let mut session = self.store.begin().await?;
        session.lock_registry().await?;
        let directory = self.refresh_directory(&mut session).await?;
        if let Some(id) = directory.keys.keys().find(|id| self.keyring.key(id).is_none()) {
            let cause = format!(
                "it lacks the key {id}; use the keyring that this database was last run with"
            );
            return Err(Error::local("the keyring does not belong to this database", cause));
        }
        let new = || self.keyring.keys().filter(|key| !directory.keys.contains_key(&key.id));
        let new_ids: Vec<_> = new().map(|key| key.id.as_str()).collect();
        let entry = |id, public_key: &[u8]| {
            Entry::put("", kind::KEY, id, &KeyRecord { public_key: public_key.into() })
        };
        session
            .put_entries(
                directory.revision + 1,
                new().map(|key| entry(&key.id, key.public_key())).collect(),
            )
            .await?;
        if !directory.keys.is_empty() && !new_ids.is_empty() {
            let act = Act {
                namespace: DEFAULT_NAMESPACE.into(),
                description: format!("add key {}", new_ids.join(" ")),
                request_key: None,
            };
            let now_ms = self.clock.adjust(session.moment().await?.0);
            record(&mut session, &Caller::system(), &act, now_ms, self.keyring.active()).await?;
        }
        self.refresh_directory(&mut session).await?;
        session.commit().await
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
        content: Some(EventContent { note: act.description.clone(), ..EventContent::default() }),
        ..HandoffEvent::default()
    };
    let mut sealed = audit::seal(&mut event, &mut head, rand::random());
    sealed.signature = Some(key.sign(&audit::statement(&sealed.link)));
    session
        .append(vec![EventRow { log_id, sequence, request_key: act.request_key.clone(), sealed }])
        .await
}
