//! Real servers behind a proxy, and what can be done to them.

use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tempfile::TempDir;

use super::workload::Workload;
use crate::support::*;

/// How long replies are lost for. This is part of the fault, and nothing waits on it.
const SILENCE: Duration = Duration::from_millis(150);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillReplica,
    RollingRestart,
    CutConnections,
    LoseReplies,
    PauseWorker,
    FillDatabase,
    StopPostgres,
    LoseCommits,
    FreezeReplica,
}

pub struct Cluster {
    folder: TempDir,
    replicas: Vec<(Cli, Running)>,
    pub front: Proxy,
    /// With the proxy through which the replicas reach it.
    pub postgres: Option<(Postgres, Proxy)>,
}

impl Cluster {
    pub async fn start(postgres: Option<Postgres>) -> Self {
        let mut cluster = Self {
            folder: tempfile::tempdir().unwrap(),
            replicas: Vec::new(),
            front: Proxy::to("").await,
            postgres: None,
        };
        if let Some(server) = postgres {
            let proxy = Proxy::to(&server.address).await;
            cluster.postgres = Some((server, proxy));
        }
        for _ in 0..if cluster.postgres.is_some() { 3 } else { 1 } {
            let cli = Cli::new(cluster.folder.path(), &own_address());
            cluster.replicas.push((cli.clone(), cluster.serve(&cli).await));
        }
        cluster.front.point_at(
            &cluster.replicas.iter().map(|(cli, _)| cli.url.as_str()).collect::<Vec<_>>(),
        );
        for agent in ["supervisor", "analyst"] {
            cluster.cli().admin().register(agent).await;
        }
        // A test cannot fill a disk, so PostgreSQL is made to give the error of one that is full.
        cluster.sql("CREATE TABLE disk (is_full bool); INSERT INTO disk VALUES (false);
            CREATE FUNCTION check_disk() RETURNS trigger AS $$ BEGIN
                IF (SELECT is_full FROM disk) THEN RAISE 'No space left on device' USING ERRCODE = 'disk_full'; END IF; RETURN NULL;
            END $$ LANGUAGE plpgsql;
            CREATE TRIGGER disk AFTER INSERT ON events EXECUTE FUNCTION check_disk();
            CREATE TRIGGER disk AFTER INSERT ON pulse EXECUTE FUNCTION check_disk()").await;
        cluster
    }

    async fn serve(&self, cli: &Cli) -> Running {
        let url = self
            .postgres
            .as_ref()
            .map(|(server, proxy)| server.url().replace(&server.address, &proxy.address));
        let database = url.iter().flat_map(|url| ["--database", url]);
        // Faults lose leases by the handful, and the usual cooldown would then stall the run.
        cli.serve(&database.chain(["--breaker-cooldown", "1s"]).collect::<Vec<_>>()).await
    }

    async fn sql(&self, sql: &str) {
        if let Some((server, _)) = &self.postgres {
            run_sql(&server.url(), sql).await;
        }
    }

    pub fn cli(&self) -> Cli {
        Cli::new(self.folder.path(), &self.front.url)
    }

    pub fn token(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("admin.token")).unwrap()
    }

    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let mut faults =
            vec![KillReplica, RollingRestart, CutConnections, LoseReplies, PauseWorker];
        match self.postgres {
            Some(_) => faults.extend([FillDatabase, StopPostgres, LoseCommits, FreezeReplica]),
            // Only Linux can lower the limits of a process that is running.
            None => faults.extend(cfg!(target_os = "linux").then_some(FillDatabase)),
        }
        faults
    }

    /// `pick` chooses the replica.
    pub async fn suffer(&mut self, fault: Fault, pick: usize, workload: &Workload) {
        let replica = pick % self.replicas.len();
        match (fault, &self.postgres) {
            (Fault::KillReplica, _) => self.restart(replica, SIGKILL).await,
            (Fault::RollingRestart, _) => {
                for replica in 0..self.replicas.len() {
                    self.restart(replica, SIGTERM).await;
                }
            }
            (Fault::CutConnections, postgres) => {
                self.front.cut();
                postgres.iter().for_each(|(_, proxy)| proxy.cut());
            }
            (Fault::LoseReplies, _) => lose_replies(&self.front).await,
            (Fault::PauseWorker, _) => {
                let (pause, over) = tokio::sync::oneshot::channel();
                workload.pauses.lock().unwrap().push(pause);
                _ = soon(over).await;
            }
            (Fault::FillDatabase, _) => {
                self.set_full(true).await;
                let probe = self.replicas[replica].0.admin().with_patience(seconds(0));
                let error = probe.send(json!({})).await.expect_err("a full database took a write");
                assert!(
                    matches!(error.reason(), ErrorReason::Unavailable | ErrorReason::Overloaded),
                    "{error}"
                );
                self.set_full(false).await;
            }
            (Fault::StopPostgres, Some((server, _))) => tokio::task::block_in_place(|| {
                server.stop();
                server.start();
            }),
            (Fault::LoseCommits, Some((_, proxy))) => lose_replies(proxy).await,
            (Fault::FreezeReplica, _) => {
                // The others must go on, whatever locks it holds.
                self.replicas[replica].1.signal(SIGSTOP);
                let (mut finished, other) =
                    (workload.finished.subscribe(), self.replicas[(replica + 1) % 3].0.admin());
                other.put_role(msg! { "role": { "name": format!("r{pick}") } }).await.unwrap();
                _ = tokio::time::timeout(seconds(4), async {
                    let before = *finished.borrow();
                    finished.wait_for(|count| *count > before + 500).await.map(drop)
                })
                .await;
                self.replicas[replica].1.signal(SIGCONT);
            }
            (_, None) => unreachable!(),
        }
    }

    async fn restart(&mut self, replica: usize, signal: nix::sys::signal::Signal) {
        let code = self.replicas[replica].1.end(signal).await;
        assert_eq!(code, (signal == SIGTERM).then_some(0), "{}", self.replicas[replica].1.log());
        self.replicas[replica].1 = self.serve(&self.replicas[replica].0).await;
    }

    async fn set_full(&self, is_full: bool) {
        self.sql(&format!("UPDATE disk SET is_full = {is_full}")).await;
        if self.postgres.is_none() {
            let limit = if is_full { "--fsize=1:" } else { "--fsize=unlimited:" };
            finish(
                self.cli().program("prlimit").args([
                    limit,
                    "--pid",
                    &self.replicas[0].1.pid().to_string(),
                ]),
                b"",
            )
            .await
            .ok();
        }
    }
}

async fn lose_replies(proxy: &Proxy) {
    proxy.lose_replies();
    tokio::time::sleep(SILENCE).await;
    proxy.cut();
}
