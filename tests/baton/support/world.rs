//! A server in this process, on a clock that the test moves, with two agents.

use baton::{Server, testing::Clock};
use sqlx::Connection;
use tempfile::TempDir;

use super::*;

pub struct World {
    pub server: Option<Server>,
    pub clock: Clock,
    pub folder: TempDir,
    pub url: String,
    pub admin_token: String,
    pub admin: Client,
    pub supervisor: Client,
    pub analyst: Client,
    /// Its URL, if it is PostgreSQL.
    pub database: Option<String>,
    flags: Vec<String>,
}

impl World {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(flags: &[&str]) -> Self {
        Self::on(new_database().await, flags).await
    }

    pub async fn on(database: Option<String>, flags: &[&str]) -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::default());
        let mut flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        flags.extend(["--data".into(), folder.path().display().to_string()]);
        flags.extend(database.iter().flat_map(|url| ["--database".into(), url.clone()]));
        if database.is_some() {
            flags.extend(["--files".into(), folder.path().join("files").display().to_string()]);
        }
        let server = start(&flags, &own_address(), &clock).await;
        let (url, admin_token) = (server.url(), server.admin_token().to_owned());
        let admin = Client::new(&url, &admin_token).unwrap();
        let (supervisor, analyst) =
            (admin.register("supervisor").await, admin.register("analyst").await);
        Self {
            server: Some(server),
            clock,
            folder,
            url,
            admin_token,
            admin,
            supervisor,
            analyst,
            database,
            flags,
        }
    }

    /// Another server on the same database, with its own flags, and the operator's client for it.
    pub async fn replica(&self, flags: &[&str]) -> (Server, Client) {
        self.replica_on(&Clock::default(), flags).await
    }

    pub async fn replica_on(&self, clock: &Clock, flags: &[&str]) -> (Server, Client) {
        let flags: Vec<_> =
            self.flags.iter().cloned().chain(flags.iter().map(ToString::to_string)).collect();
        let server = start(&flags, &own_address(), clock).await;
        let admin = Client::new(&server.url(), &self.admin_token).unwrap();
        (server, admin)
    }

    /// Runs statements behind the server's back, in the dialect of its database. The connection
    /// stays open for as long as what this gives is kept.
    pub async fn sql(
        &self,
        sqlite: &'static str,
        postgres: &'static str,
    ) -> Box<dyn std::any::Any> {
        if let Some(url) = &self.database {
            let mut connection = sqlx::PgConnection::connect(url).await.unwrap();
            sqlx::raw_sql(postgres).execute(&mut connection).await.unwrap();
            return Box::new(connection);
        }
        let connection = self.sqlite();
        // This may wait for the server, which runs on the test's own thread.
        let running = tokio::task::spawn_blocking(move || {
            connection.execute_batch(sqlite).map(|()| connection)
        });
        Box::new(running.await.unwrap().unwrap())
    }

    /// Swaps a text in events and the registry for one of the same length, as if an earlier release
    /// had stored that.
    pub async fn replace_stored(&self, old: &str, new: &str) {
        let [old, new] = [old, new].map(hex::encode_upper);
        let columns = [("events", "content"), ("registry", "entry")];
        let statements = |replaced: &dyn Fn(&str) -> String| {
            let update = |(table, column)| {
                format!(
                    "UPDATE {table} SET {column} = {} WHERE {column} IS NOT NULL;",
                    replaced(column)
                )
            };
            &*columns.map(update).concat().leak()
        };
        self.sql(
            statements(&|column| format!("unhex(replace(hex({column}), '{old}', '{new}'))")),
            statements(&|column| {
                format!("decode(replace(upper(encode({column}, 'hex')), '{old}', '{new}'), 'hex')")
            }),
        )
        .await;
    }

    pub async fn count(&self, query: &'static str) -> i64 {
        let Some(url) = &self.database else {
            return self.sqlite().query_row(query, [], |row| row.get(0)).unwrap();
        };
        sqlx::query_scalar(query)
            .fetch_one(&mut sqlx::PgConnection::connect(url).await.unwrap())
            .await
            .unwrap()
    }

    fn sqlite(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.folder.path().join("baton.db")).unwrap();
        connection.busy_timeout(seconds(90)).unwrap();
        connection
    }

    pub async fn stop(&mut self) {
        soon(self.server.take().unwrap().stop()).await;
    }

    pub async fn start_again(&mut self) {
        self.server =
            Some(start(&self.flags, self.url.trim_start_matches("http://"), &self.clock).await);
    }

    /// Sends a goal from the supervisor to the analyst, with these fields of the envelope added.
    pub async fn send(&self, fields: Value) -> String {
        self.supervisor.send(fields).await.unwrap().id
    }

    /// The same, and the analyst accepts it.
    pub async fn begin(&self, fields: Value) -> Held {
        let id = self.send(fields).await;
        let held = self.analyst.take().await;
        assert_eq!(held.id, id);
        held
    }

    /// A parent that the analyst holds, and a clerk for its children.
    pub async fn family(&self, fields: Value) -> (Held, Client) {
        let clerk = self.admin.register("clerk").await;
        (self.begin(fields).await, clerk)
    }

    /// The supervisor redrives a handoff, and the analyst accepts the new one.
    pub async fn redrive(&self, id: &str) -> Held {
        self.supervisor.redrive_handoff(msg! { "handoffId": id }).await.unwrap();
        self.analyst.take().await
    }

    pub async fn status(&self, id: &str) -> Handoff {
        self.admin.status(id).await.unwrap()
    }

    pub async fn ready(&self, id: &str) -> Handoff {
        soon(self.admin.wait_until_ready(id)).await.unwrap()
    }

    /// Moves the clock, and waits for the event that this leads to.
    pub async fn pass(&self, period_s: u64, id: &str, reason: EventReason) -> HandoffEvent {
        let seen = self.status(id).await.last_sequence;
        self.clock.advance(seconds(period_s));
        self.admin.event_after(id, seen, reason).await
    }

    /// A connection for tonic's generated clients, which neither repeat nor add anything.
    pub async fn channel(&self) -> tonic::transport::Channel {
        tonic::transport::Endpoint::new(self.url.clone()).unwrap().connect().await.unwrap()
    }

    pub fn request<M>(&self, message: M) -> tonic::Request<M> {
        let mut request = tonic::Request::new(message);
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {}", self.admin_token).parse().unwrap());
        request
    }

    pub fn http_url(&self, path: &str) -> String {
        self.server.as_ref().unwrap().http_url() + path
    }

    pub async fn agent_status(&self, name: &str) -> AgentStatus {
        self.admin.get_agent(msg! { "name": name }).await.unwrap().agent.unwrap().status.unwrap()
    }

    /// What the namespace's log says was done.
    pub async fn administered(&self) -> String {
        self.cli().run(&["audit", "export"]).await.ok()
    }

    /// Sends a handoff, which the analyst fails for good.
    pub async fn dead_letter(&self, fields: Value) -> String {
        let held = self.begin(fields).await;
        held.give_up().await;
        held.id
    }

    pub async fn token_of(&self, agent: &str) -> String {
        self.admin.create_token(msg! { "agent": agent }).await.unwrap().secret
    }

    /// What another server needs to open the same database.
    pub fn database_flags(&self) -> Vec<&str> {
        self.database.iter().flat_map(|url| ["--database", url]).collect()
    }

    /// Writes a file in the server's folder, and gives its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// All that SQLite has on disk, or all of PostgreSQL's rows, as text.
    pub async fn stored_text(&self) -> String {
        if let Some(url) = &self.database {
            let mut dump = self.cli().program("scripts/postgres");
            return finish(
                dump.args(["pg_dump", url]).env("PGOPTIONS", "-c bytea_output=escape"),
                b"",
            )
            .await
            .ok();
        }
        let read = |name| std::fs::read(self.folder.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&["baton.db", "baton.db-wal"].map(read).concat()).into_owned()
    }

    /// The command line, set up to call this server as its operator.
    pub fn cli(&self) -> Cli {
        Cli::new(self.folder.path(), &self.url)
    }
}

async fn start(flags: &[String], address: &str, clock: &Clock) -> Server {
    let flags: Vec<_> = flags.iter().map(String::as_str).chain(["--listen", address]).collect();
    baton::testing::start(&flags, clock.clone()).await.unwrap()
}

/// A free address that no other test is given, even while its server is down. Its port is below
/// those that the system hands out by itself.
pub fn own_address() -> String {
    use std::sync::atomic::{AtomicU32, Ordering};
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        let port = 10_000
            + (std::process::id().wrapping_mul(997) + TAKEN.fetch_add(1, Ordering::Relaxed))
                % 20_000;
        format!("127.0.0.1:{port}")
    };
    std::iter::repeat_with(next)
        .find(|address| std::net::TcpStream::connect(address).is_err())
        .unwrap()
}
