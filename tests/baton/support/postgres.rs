//! PostgreSQL: a database on the suite's server, or a server of a test's own.

use std::process::{Command, Stdio};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::*;

pub async fn run_sql(url: &str, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(&mut PgConnection::connect(url).await.unwrap())
        .await
        .unwrap();
}

/// The URL of a new, empty database, if the suite is being run on PostgreSQL.
pub async fn new_database() -> Option<String> {
    let server = std::env::var("BATON_TEST_DATABASE").ok()?;
    let name = format!("test_{:x}", rand::random::<u64>());
    run_sql(&server, &format!("CREATE DATABASE {name}")).await;
    Some(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
}

pub fn address_in(url: &str) -> &str {
    url.split(['@', '/']).nth_back(1).unwrap()
}

pub struct Postgres {
    pub folder: TempDir,
    pub address: String,
}

impl Postgres {
    fn empty() -> Self {
        let server = Self {
            folder: tempfile::Builder::new().prefix("baton-postgres.").tempdir_in("/tmp").unwrap(),
            address: own_address(),
        };
        server.run(&["own", server.path()]);
        server
    }

    /// `files` are written into its folder. Those that end in `.conf` replace its own.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let server = Self::empty();
        server.run(&[
            "initdb",
            "-D",
            server.path(),
            "-U",
            "baton",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]);
        for (name, content) in files {
            let path = server.folder.path().join(name);
            std::fs::write(&path, content).unwrap();
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
                .unwrap();
        }
        server.run(&["own", server.path()]);
        server.start();
        server
    }

    /// A standby without which this server commits nothing.
    pub async fn synchronous_standby(&self) -> Self {
        let standby = Self::empty();
        standby.run(&[
            "pg_basebackup",
            "-D",
            standby.path(),
            "-d",
            &self.url(),
            "-R",
            "-c",
            "fast",
            "--no-sync",
        ]);
        std::fs::set_permissions(
            standby.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )
        .unwrap();
        standby.start();
        self.set("synchronous_standby_names = '*'").await;
        let mut connection = PgConnection::connect(&self.url()).await.unwrap();
        let synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'";
        until(async || {
            sqlx::query(synchronous).fetch_optional(&mut connection).await.unwrap().is_some()
        })
        .await;
        standby
    }

    pub async fn set(&self, setting: &str) {
        run_sql(&self.url(), &format!("ALTER SYSTEM SET {setting}")).await;
        run_sql(&self.url(), "SELECT pg_reload_conf()").await;
    }

    pub fn url(&self) -> String {
        format!("postgres://baton@{}/postgres", self.address)
    }

    fn path(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    pub fn start(&self) {
        let options = format!(
            "-p {} -c listen_addresses=127.0.0.1 -c unix_socket_directories=",
            self.address.split_once(':').unwrap().1
        );
        self.run(&[
            "pg_ctl",
            "start",
            "-D",
            self.path(),
            "-l",
            &format!("{}/log", self.path()),
            "-o",
            &options,
        ]);
    }

    /// As a crash would: it writes nothing more.
    pub fn stop(&self) {
        self.run(&["pg_ctl", "stop", "-D", self.path(), "-m", "immediate"]);
    }

    pub fn promote(&self) {
        self.run(&["pg_ctl", "promote", "-D", self.path()]);
    }

    fn run(&self, arguments: &[&str]) {
        let status = Command::new(root().join("scripts/postgres"))
            .args(arguments)
            .stdout(Stdio::null())
            .status()
            .unwrap();
        assert!(
            status.success(),
            "{arguments:?}: {:?}",
            std::fs::read_to_string(self.folder.path().join("log"))
        );
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = Command::new(root().join("scripts/postgres"))
            .args(["pg_ctl", "stop", "-D", self.path(), "-m", "immediate"])
            .output();
    }
}
