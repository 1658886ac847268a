//! Wires the doors to a broker, and stops them in order.

mod data;
mod options;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::data::DataFolder;
pub(crate) use self::{
    data::{ADMIN_TOKEN_FILE, data_path, rotate_keys},
    options::Options,
};
use crate::{
    auth::Keyring,
    broker::{Broker, Clock},
    error::{Error, Result},
    grpc,
    store::Store,
};

/// A running Baton server. Dropping it begins to stop it; [`Server::stop`] also waits.
pub struct Server {
    address: SocketAddr,
    admin_token: String,
    stop: DropGuard,
    running: JoinHandle<()>,
}

/// The settings of a server that is yet to start.
pub struct ServerBuilder(Options);

impl ServerBuilder {
    /// Listens here, and not on a free port of 127.0.0.1.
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
        format!("http://{}", self.address)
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

    pub(crate) async fn start(options: Options, clock: Clock) -> Result<Self> {
        options.limits.check()?;
        let cannot_listen = |error| {
            Error::local(
                format!("cannot listen on {}", options.listen),
                format!("{error}; choose another with --listen"),
            )
        };
        let listener = TcpListener::bind(&options.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let folder = DataFolder::open(data_path(options.data)?)?;
        let store = Store::open(&folder.database()?).await?;
        let keys = folder.keyring(store.has_keys().await?)?;
        let keyring = Keyring::new(&keys).map_err(|error| error.within("the keyring"))?;
        let broker = Broker::start(store, keyring, options.limits, clock).await?;
        folder.write_admin_token(&keys.operator_token)?;
        tracing::info!(%address, data = %folder.path.display(), "serving");

        let stop = CancellationToken::new();
        let running =
            tokio::spawn(run(broker, listener, stop.clone(), *options.drain_timeout, folder));
        Ok(Self { address, admin_token: keys.operator_token, stop: stop.drop_guard(), running })
    }
}

async fn run(
    broker: Arc<Broker>,
    listener: TcpListener,
    stop: CancellationToken,
    drain: Duration,
    lock: DataFolder,
) {
    let overdue = async {
        stop.cancelled().await;
        broker.drain();
        tokio::time::sleep(drain).await;
    };
    tokio::select! {
        biased;
        () = overdue => tracing::warn!("some connections were still open when the drain ended"),
        served = grpc::serve(broker.clone(), listener, stop.clone()) => {
            if let Err(error) = served {
                tracing::error!(%error);
            }
        }
    }
    broker.close().await;
    drop(lock);
    tracing::info!("stopped");
}
