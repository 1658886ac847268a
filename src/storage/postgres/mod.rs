//! PostgreSQL, which any number of replicas share.

mod hints;
mod inserts;
mod link;
mod options;
mod tunnel;

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use sqlx::{
    ConnectOptions, Connection, Executor, PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};

pub use self::{link::Link, options::PostgresOptions};
use self::{options::Target, tunnel::Tunnel};
use crate::{
    contract::error::{Error, Result},
    engine::StorageResult,
};

/// The sweeper, and two for administrators, the indexer and hints.
const WRITERS: u32 = 3;
/// One is checked on its way back to the pool, while the next batch has the other.
const FOR_THE_ENGINE: u32 = 2;
/// sqlx sets no TCP keepalive, so without this a database that has vanished would hang its callers.
const DEADLINE: Duration = Duration::from_secs(5);
const OLDEST_VERSION: i32 = 150_000;

pub struct Postgres {
    /// Its sockets belong to the engine's own runtime.
    engine: PgPool,
    writers: PgPool,
    readers: PgPool,
    /// Where notifications can be listened for, if anywhere.
    hints: Option<PgConnectOptions>,
    shared: Arc<Shared>,
    _tunnels: Vec<Tunnel>,
}

struct Shared {
    is_pooled: bool,
    /// When a connection last turned out dead or read-only. None that is older is used again.
    distrusted_at: Mutex<Option<Instant>>,
}

impl Shared {
    fn distrusted_at(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        self.distrusted_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Postgres {
    pub async fn open(options: &PostgresOptions) -> Result<Self> {
        let (target, hints) = options.parse()?;
        let mut tunnels = Vec::new();
        let target = reach(target, &mut tunnels).await?;
        let hints = match hints {
            Some(hints) => Some(reach(hints, &mut tunnels).await?),
            None => None,
        };
        check(&target).await?;
        let shared = Arc::new(Shared {
            is_pooled: options.transaction_pooler,
            distrusted_at: Mutex::new(None),
        });
        let is_pooled = options.transaction_pooler;
        let pool = |size| {
            let shared = shared.clone();
            PgPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(DEADLINE)
                .test_before_acquire(false)
                .after_connect(move |connection, _| {
                    // A backend that waits for a lock does not notice that its client has given up.
                    // Behind a pooler the setting would stay for other clients, so each read makes its own.
                    let setting = if is_pooled { "" } else { "SET statement_timeout = '4s'" };
                    Box::pin(async move { connection.execute(setting).await.map(drop) })
                })
                .before_acquire(move |_, connection| {
                    let is_trusted =
                        shared.distrusted_at().is_none_or(|at| connection.age < at.elapsed());
                    // An error closes the socket at once, where a refusal would wait to say goodbye.
                    Box::pin(async move {
                        if is_trusted { Ok(true) } else { Err(sqlx::Error::PoolClosed) }
                    })
                })
                .connect_lazy_with(target.clone())
        };
        Ok(Self {
            engine: pool(FOR_THE_ENGINE),
            writers: pool(WRITERS),
            readers: pool(options.database_readers.into()),
            hints,
            shared,
            _tunnels: tunnels,
        })
    }

    pub async fn begin_unchecked(&self) -> StorageResult<Link> {
        Link::new(&self.writers, &self.shared).await?.begin_unchecked().await
    }

    pub async fn begin(&self, is_engine: bool) -> StorageResult<(Link, i64)> {
        Link::new(if is_engine { &self.engine } else { &self.writers }, &self.shared)
            .await?
            .begin()
            .await
    }

    pub async fn reader(&self) -> StorageResult<Link> {
        Link::new(&self.readers, &self.shared).await
    }

    /// Closes the engine's connections. Its own thread calls this before its runtime ends.
    pub async fn close_for_engine(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), self.engine.close()).await;
    }

    pub async fn close(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), async {
            tokio::join!(self.readers.close(), self.writers.close())
        })
        .await;
    }
}

async fn reach(
    Target { mut options, route }: Target,
    tunnels: &mut Vec<Tunnel>,
) -> Result<PgConnectOptions> {
    if let Some(route) = route {
        let place = cannot_use(&options);
        tunnels.push(
            tunnel::open(&mut options, route).await.map_err(|cause| Error::local(place, cause))?,
        );
    }
    Ok(options)
}

fn cannot_use(target: &PgConnectOptions) -> String {
    format!(
        "cannot use the database {} at {}:{}",
        target.get_database().unwrap_or_default(),
        target.get_host(),
        target.get_port()
    )
}

/// A pool would retry in silence, so the first connection is made apart, to learn why it fails.
async fn check(target: &PgConnectOptions) -> Result<()> {
    let place = cannot_use(target);
    let facts = async {
        let mut connection = target.connect().await?;
        let sql = "SELECT current_setting('server_version_num')::int, current_setting('transaction_read_only')::bool";
        let row = sqlx::raw_sql(sql).fetch_one(&mut connection).await?;
        connection.close().await?;
        Ok::<(i32, bool), sqlx::Error>((row.try_get(0)?, row.try_get(1)?))
    };
    match tokio::time::timeout(DEADLINE, facts).await {
        Err(_) => Err(Error::local(place, "it gave no answer")),
        Ok(Err(error))
            if error.to_string().contains("TLS") || error.to_string().contains("certificate") =>
        {
            let remedy = "name its authority with sslrootcert=FILE, or on a private network give sslmode=disable";
            Err(Error::local(place, format!("{}; {remedy}", link::cause(&error))))
        }
        Ok(Err(error)) => Err(Error::local(place, link::cause(&error))),
        Ok(Ok((..OLDEST_VERSION, _))) => {
            Err(Error::local(place, "Baton needs PostgreSQL 15 or later"))
        }
        Ok(Ok((_, true))) => Err(Error::local(place, "it is read-only: name the primary")),
        Ok(Ok(_)) => Ok(()),
    }
}
