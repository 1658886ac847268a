//! Builds the services of one replica, each from those before it.

use std::{path::PathBuf, sync::Arc};

use super::indexer::Indexer;
use super::lookout::Lookout;
use tokio::sync::Mutex;
use tokio::sync::OnceCell;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Services,
    administration::Administration,
    admission::Admission,
    approvals::Approvals,
    auditing::Auditing,
    checker::Checker,
    clock::Clock,
    engine::EngineHandle,
    engine_loop::{EngineHost, EngineLoop},
    entropy::Entropy,
    files::Files,
    health::Health,
    hints::Hints,
    holding::Holding,
    identity::{Identity, KeySets},
    log::EventLog,
    logins::Logins,
    monitoring::Monitoring,
    observer::Observer,
    outbound::Destination,
    outbox::Outbox,
    peers::Peers,
    presence::Presence,
    queries::Queries,
    receiving::Receiving,
    records::Records,
    registry::LiveRegistry,
    rerouting::Rerouting,
    sending::Sending,
    sweeper::Sweeper,
    telemetry::{Metrics, Tracer},
    views::Views,
    waits::Waits,
    watchers::Watchers,
};
use crate::{
    contract::{error::Result, limits::Limits},
    domain::auth::Keyring,
    storage::{FileStore, Store},
};

pub struct Settings {
    pub limits: Limits,
    /// Where webhooks may go.
    pub destinations: Vec<Destination>,
    pub http_port: u16,
    /// Replicas have none unless they are given one.
    pub file_store: Option<Arc<FileStore>>,
    pub backup_lock: Option<PathBuf>,
    pub tracer: Option<Arc<Tracer>>,
    pub clock: Clock,
    pub entropy: Arc<dyn Entropy>,
    /// Whether costly checks get threads of their own. A simulation has only one.
    pub has_threads: bool,
}

/// What must run beside the calls, and what stops it.
pub struct Background {
    pub engine: EngineLoop,
    pub sweeper: Arc<Sweeper>,
    pub rerouting: Arc<Rerouting>,
    pub lookout: Arc<Lookout>,
    pub indexer: Arc<Indexer>,
    pub peers: Arc<Peers>,
    /// Ends waits and streams. Changes still go through.
    pub draining: CancellationToken,
    pub closing: CancellationToken,
    /// What must end before the database is closed.
    pub tasks: TaskTracker,
}

/// A service whose fields are clones of the variables with their names.
macro_rules! wire {
    ($service:ident: $($field:ident),*) => {
        Arc::new($service { $($field: $field.clone()),* })
    };
}

pub async fn assemble(
    store: Arc<Store>,
    keyring: Keyring,
    settings: Settings,
) -> Result<(Arc<Services>, Background)> {
    let Settings {
        limits,
        destinations,
        http_port,
        file_store,
        backup_lock,
        tracer,
        clock,
        entropy,
        has_threads,
    } = settings;
    let (limits, keyring) = (Arc::new(limits), Arc::new(keyring));
    let destinations = Arc::<[Destination]>::from(destinations);
    let (draining, closing) = (CancellationToken::new(), CancellationToken::new());
    // `watchers` are by handoff, and `trees` by root.
    let (tasks, watchers, trees) = (TaskTracker::new(), Watchers::default(), Watchers::default());
    let (metrics, presence) = (Arc::new(Metrics::default()), Arc::new(Presence::default()));
    let (key_sets, messages_posted) = (Arc::new(KeySets::default()), Arc::new(Notify::new()));
    let (latest, outlooks) = (watch::Sender::default(), watch::Sender::default());

    let now_ms = clock.adjust(store.reader().await?.moment().await?.database_ms);
    let health = Arc::new(Health::new(now_ms, clock.alarm.clone()));
    let hints = Arc::new(Hints::new(store.is_shared()));
    let events = Arc::new(EventLog::new(store.clone()));
    let admission = Arc::new(Admission::new(limits.clone(), store.clone(), health.clone()));
    let standings = watch::Sender::default();
    let registry =
        wire!(LiveRegistry: clock, hints, keyring, latest, limits, standings, store, tasks);
    registry.register_keys().await?;
    let checker =
        Arc::new(Checker::new(limits.clone(), registry.clone(), entropy.clone(), has_threads));
    let waits = wire!(Waits: admission, draining, limits, registry);
    let observer = wire!(Observer: health, metrics, tracer);
    let (engine, inbox) = EngineHandle::new();
    let host = wire!(EngineHost: clock, entropy, events, health, hints, keyring, limits,
        messages_posted, observer, outlooks, registry, trees, watchers);

    let indexing = Arc::new(Mutex::new(()));
    let indexer = wire!(Indexer: checker, draining, events, indexing, store);
    let records = wire!(Records: checker, engine, indexer, limits, store, waits, watchers);
    let identity = wire!(Identity: checker, clock, key_sets, keyring, records, registry, store);
    let views = wire!(Views: checker, events, identity, keyring, limits, registry, store);
    let (files_due, own_part) = (Arc::new(Notify::new()), Arc::new(OnceCell::new()));
    let files = wire!(Files: admission, backup_lock, clock, draining, entropy, file_store, files_due,
        identity, limits, own_part, records, registry, store, tasks, views);
    let receiving =
        wire!(Receiving: admission, checker, engine, limits, presence, records, views, waits);
    let services = Services {
        logins: wire!(Logins: clock, entropy, http_port, keyring, limits, records, registry, store),
        sending: wire!(Sending: admission, checker, destinations, engine, entropy, events, files, identity, limits, records, registry, store, views, waits, watchers),

        holding: wire!(Holding: checker, clock, engine, events, files, identity, keyring, limits, receiving, records,
            registry, store, views),
        queries: wire!(Queries: admission, checker, draining, events, keyring, limits, records,
            registry, store, trees, views, waits, watchers),
        approvals: wire!(Approvals: checker, limits, records, views),
        administration: wire!(Administration: checker, clock, destinations, engine, entropy, keyring,
            limits, presence, records, registry, store),
        auditing: wire!(Auditing: admission, engine, files, health, keyring, limits, records, registry, store, waits),
        monitoring: wire!(Monitoring: clock, health, limits, metrics, registry, store),
        outbox: wire!(Outbox: clock, closing, destinations, events, keyring, limits, messages_posted,
            metrics, records, store, views),
        limits: limits.clone(),
        clock: clock.clone(),
        metrics: metrics.clone(),
        health: health.clone(),
        admission,
        files,
        identity,
        receiving,
    };
    let rerouting = wire!(Rerouting: draining, engine, registry, store);
    let background = Background {
        engine: EngineLoop { host, inbox, metrics, closing: closing.clone() },
        sweeper: wire!(Sweeper: clock, draining, engine, events, files_due, health, limits, registry, store),
        lookout: wire!(Lookout: clock, draining, limits, outlooks, presence, registry, rerouting, store),
        rerouting,
        indexer,
        peers: wire!(Peers: closing, engine, entropy, hints, presence, registry, store, trees, watchers),
        draining,
        closing,
        tasks,
    };
    Ok((Arc::new(services), background))
}
