//! Wires the doors to the services, and stops them in order.

mod data;
mod keys;
mod options;
mod running;
mod secret_file;

pub(crate) use secret_file::write_secret;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use futures_util::future::try_join;
use nix::sys::resource::{Resource, getrlimit};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{data::DataFolder, running::Running};
pub(crate) use self::{
    data::{ADMIN_TOKEN_FILE, back_up, data_path, existing_database, serves_at},
    keys::{KEYRING_FILE, create_keyring, replace_operator_token, retire_key, rotate_keys},
    options::Options,
};
use crate::{
    contract::error::{Error, Result},
    domain::auth::Keyring,
    doors::{
        a2a, console, grpc, http,
        ingress::{self, Connections, Listener, Site, Tls, Trust},
        mcp,
    },
    service::{Clock, Entropy, Settings, SystemEntropy, telemetry::Tracer},
    storage::{PostgresOptions, Store},
};

/// A running Baton server. Dropping it begins to stop it; [`Server::stop`] also waits.
pub struct Server {
    url: String,
    http_url: String,
    admin_token: String,
    stop: DropGuard,
    running: JoinHandle<()>,
}

/// The settings of a server that is yet to start.
pub struct ServerBuilder(Options);

impl ServerBuilder {
    /// Listens at this loopback address, and not on a free port of 127.0.0.1.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.0.listen = address.to_string();
        self
    }

    /// Opens the data folder, and serves on the current tokio runtime.
    pub async fn start(self) -> Result<Server> {
        Server::start(self.0, Clock::default()).await
    }
}

impl Server {
    /// A server that keeps its database and keys in the folder `data`, which is made if need be.
    pub fn builder(data: impl Into<PathBuf>) -> ServerBuilder {
        ServerBuilder(Options::embedded(data.into()))
    }

    /// Where clients reach it, such as `http://127.0.0.1:7470`.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The same for its HTTP port.
    pub fn http_url(&self) -> String {
        self.http_url.clone()
    }

    /// The operator's token, which may do everything.
    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    /// Ends waits and streams, gives other calls a bounded time to finish, and closes the database.
    pub async fn stop(self) {
        drop(self.stop);
        _ = self.running.await;
    }

    pub(crate) async fn start(mut options: Options, clock: Clock) -> Result<Self> {
        options.check()?;
        fit_connections_to_files(&mut options.limits.max_connections);
        let tls = Tls::new(&options.tls)?;
        let (grpc_listener, address) = listen(&options.listen, "--listen", &options).await?;
        // A second server on one machine, which has been given a port of its own, needs no more flags.
        let usual = if address.port() == 7470 { "127.0.0.1:7471" } else { "127.0.0.1:0" };
        let (http_listener, http_address) =
            listen(options.http_listen.as_deref().unwrap_or(usual), "--http-listen", &options)
                .await?;

        let (folder, store) = open_store(options.data.clone(), &options.postgres).await?;
        let keyring_path =
            options.keyring.clone().unwrap_or_else(|| folder.path.join(KEYRING_FILE));
        let keys = keys::for_database(&keyring_path, store.has_keys().await?)?;
        let keyring = Keyring::new(&keys).map_err(|error| error.within("the keyring"))?;
        let file_store = match (&options.files, store.is_shared()) {
            (None, true) => None,
            (place, _) => Some(Arc::new(data::file_store(&folder.path, place.as_deref())?)),
        };
        let settings = Settings {
            file_store,
            backup_lock: (!store.is_shared()).then(|| folder.backup_lock()).transpose()?,
            limits: options.limits.clone(),
            destinations: options.webhook_allow.clone(),
            http_port: http_address.port(),
            tracer: if options.may_export_traces {
                Tracer::from_environment().map(Arc::new)
            } else {
                None
            },
            clock,
            entropy: Arc::new(SystemEntropy) as Arc<dyn Entropy>,
            has_threads: true,
        };
        let (services, background) = Running::start(store, keyring, settings).await?;
        if options.postgres.database.is_some() {
            folder.mark_as_on_postgres()?;
        }
        folder.write_admin_token(&keys.operator_token)?;
        let listed = folder.list_server(address)?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(%address, http = %http_address, data = %folder.path.display(), version, "serving");

        let (stop, closing) = (CancellationToken::new(), CancellationToken::new());
        let trust = Trust {
            needs_certificate: !options.tls.tls_client_ca.is_empty(),
            trusts_sidecar: options.trust_sidecar,
            anonymous: options.anonymous.as_deref().map(Into::into),
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let site = Arc::new(Site {
            scheme,
            http: http_address,
            grpc_port: address.port(),
            grpc_url: options.grpc_url.clone(),
            names: options.allow_host.clone(),
            origins: options.allow_origin.clone(),
        });
        // A gRPC client is asked to leave at that age, so it is the one that closes.
        let idle = *options.max_connection_age + *options.limits.read_timeout;
        let connections =
            Connections::new(options.limits.max_connections, *options.limits.read_timeout, idle);
        let door = ingress::Door { services: services.clone(), trust, site };
        let grpc = grpc::serve(
            door.clone(),
            a2a::grpc_routes(door.clone()),
            ingress::accept(grpc_listener, tls.clone(), connections.clone()),
            *options.max_connection_age,
            closing.clone(),
        );
        let other_doors = a2a::routes().merge(mcp::routes(&door)).merge(console::routes());
        let http = http::serve(
            door,
            other_doors,
            ingress::accept(http_listener, tls, connections),
            closing.clone(),
        );
        let stopped = stop.clone();
        let running = tokio::spawn(async move {
            let overdue = async {
                stopped.cancelled().await;
                services.health.retire();
                tokio::time::sleep(*options.drain_delay).await;
                drop(listed);
                closing.cancel();
                background.drain();
                tokio::time::sleep(*options.drain_timeout).await;
            };
            tokio::select! {
                () = overdue => tracing::warn!("some connections were still open when the drain ended"),
                served = try_join(grpc, http) => served.err().into_iter().for_each(|error| tracing::error!(%error)),
            }
            background.close().await;
            drop(folder);
            tracing::info!("stopped");
        });
        let url = |address| format!("{scheme}://{address}");
        Ok(Self {
            url: url(address),
            http_url: url(http_address),
            admin_token: keys.operator_token,
            stop: stop.drop_guard(),
            running,
        })
    }
}

/// With no file left, the server could neither accept a probe nor reach its database.
fn fit_connections_to_files(max_connections: &mut usize) {
    let Ok((files, _)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    let possible = usize::try_from(files - (files / 4).min(1024)).unwrap_or(usize::MAX);
    if possible < *max_connections {
        tracing::warn!(
            files,
            connections = possible,
            "the limit on open files is too low for --max-connections"
        );
        *max_connections = possible;
    }
}

async fn listen(wanted: &str, flag: &str, options: &Options) -> Result<(Listener, SocketAddr)> {
    let cannot_listen = |cause: String| Error::local(format!("cannot listen on {wanted}"), cause);
    let failed = |error| cannot_listen(format!("{error}; choose another with {flag}"));
    let addresses: Vec<_> = tokio::net::lookup_host(wanted).await.map_err(failed)?.collect();
    let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
    if !is_loopback && options.anonymous.is_some() {
        return Err(cannot_listen("--anonymous is for loopback only".into()));
    }
    if !is_loopback && options.tls.tls_cert.is_none() && !options.allow_plaintext {
        return Err(cannot_listen("beyond loopback, tokens would travel in the clear: give --tls-cert and --tls-key, or --allow-plaintext".into()));
    }
    Listener::bind(&addresses).await.map_err(failed)
}

/// Opens the data folder and the database, which it makes or migrates.
pub(crate) async fn open_store(
    data: Option<PathBuf>,
    postgres: &PostgresOptions,
) -> Result<(DataFolder, Store)> {
    let mut folder = DataFolder::open(data_path(data)?)?;
    let store = match postgres.database {
        Some(_) => Store::postgres(postgres).await?,
        None => Store::sqlite(&folder.database()?).await?,
    };
    if !store.is_shared() && !store.has_keys().await? {
        folder.require_unused()?;
    }
    Ok((folder, store))
}
