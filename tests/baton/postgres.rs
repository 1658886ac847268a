//! How a server reaches PostgreSQL, and what can happen to that database.

use futures_util::future::join_all;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::*;

async fn is_serving(w: &World) -> bool {
    HealthClient::new(w.channel().await)
        .check(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner()
        .status()
        == ServingStatus::Serving
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn the_only_clock_is_the_databases() {
    let url = new_database().await.unwrap();
    let ahead = "CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz AS $$ SELECT pg_catalog.clock_timestamp() + interval '3 days' $$ LANGUAGE sql";
    run_sql(
        &url,
        &format!(
            "{ahead}; ALTER DATABASE {} SET search_path = public, pg_catalog",
            url.rsplit('/').next().unwrap()
        ),
    )
    .await;
    let w = World::on(Some(url), &[]).await;
    let id = w.send(json!({})).await;
    let held = w.analyst.receive(json!({ "accept": true, "leasePeriod": "1s" })).await.unwrap();
    assert!(held.handoff.create_time.unwrap().seconds > in_hours(71));
    w.admin.event_after(&id, 0, EventReason::LeaseLost).await;
}

async fn behind_a_proxy() -> (Postgres, Proxy, World) {
    let primary = Postgres::new(&[]);
    let proxy = Proxy::to(&primary.address).await;
    let w = World::on(Some(primary.url().replace(&primary.address, &proxy.address)), &[]).await;
    (primary, proxy, w)
}

async fn outlives_an_outage(w: &World, begin: impl Fn(), end: impl Fn()) {
    let (held, hasty) = (w.begin(json!({})).await, w.supervisor.with_patience(seconds(0)));
    begin();
    refused(soon(hasty.send(json!({}))).await, ErrorReason::Unavailable, "database");
    until(async || !is_serving(w).await).await;
    end();
    until(async || is_serving(w).await).await;
    held.report(json!({ "note": "still here" })).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn it_outlives_a_restart_of_the_database() {
    let (primary, _proxy, w) = behind_a_proxy().await;
    outlives_an_outage(&w, || primary.stop(), || primary.start()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn it_outlives_a_silent_database() {
    let (_primary, proxy, w) = behind_a_proxy().await;
    outlives_an_outage(&w, || proxy.lose_replies(), || proxy.cut()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn it_leaves_a_primary_that_turns_read_only() {
    let (primary, proxy, w) = behind_a_proxy().await;
    let held = w.begin(json!({})).await;
    // The old connections stay open, and lead to a server that takes no more writes.
    let standby = primary.synchronous_standby().await;
    primary.set("default_transaction_read_only = on").await;
    until(async || !is_serving(&w).await).await;
    standby.promote();
    proxy.point_at(&[&standby.address]);
    held.submit("done").await.unwrap();
    assert_eq!(output(&w.ready(&held.id).await), "done");
}

/// A database that takes the user `app` over TLS only. Its folder has the authorities `ours` and `other`.
async fn with_tls() -> Postgres {
    let authority = Authority::new("database");
    let (certificate, key) = authority.issue("spiffe://example.org/postgres");
    let access =
        "hostssl all baton 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key),
        ("postgresql.auto.conf", "ssl = on\n"),
        ("pg_hba.conf", access),
    ];
    let server = Postgres::new(
        &[&files[..], &[("ours", &authority.pem()), ("other", &Authority::new("other").pem())]]
            .concat(),
    );
    run_sql(
        &server.url(),
        "CREATE USER app PASSWORD 'p@ss/word'; GRANT CREATE ON SCHEMA public TO app",
    )
    .await;
    server
}

fn verified_url(server: &Postgres, password: &str, trusted: &str) -> String {
    format!(
        "postgres://app:{password}@{}/postgres?sslmode=verify-full&sslrootcert={}/{trusted}",
        server.address,
        server.folder.path().display()
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn the_database_is_reached_over_verified_tls() {
    let server = with_tls().await;
    let w = World::on(Some(verified_url(&server, "p%40ss%2Fword", "ours")), &[]).await;
    let held = w.begin(json!({})).await;
    held.submit("done").await.unwrap();
    assert_eq!(output(&w.ready(&held.id).await), "done");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_refused_connection_names_its_cause_without_the_password() {
    let (server, folder) = (with_tls().await, tempfile::tempdir().unwrap());
    for (trusted, cause) in [("ours", "password authentication failed"), ("other", "certificate")] {
        let url = verified_url(&server, "hunter2", trusted);
        let ran = Cli::new(folder.path(), "").run(&["migrate", "--database", &url]).await;
        assert!(!ran.err.contains("hunter2"));
        ran.fails_with(cause);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer; scripts/test runs it"]
async fn it_works_behind_pgbouncer_in_transaction_mode() {
    let (url, address, folder) =
        (new_database().await.unwrap(), own_address(), tempfile::tempdir_in("/tmp").unwrap());
    let port = |address: &str| address.split_once(':').unwrap().1.to_owned();
    let (config, users) = (folder.path().join("pgbouncer.ini"), folder.path().join("users"));
    std::fs::write(&users, "\"baton\" \"\"\n").unwrap();
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = trust\n\
         auth_file = {}\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
        port(address_in(&url)),
        port(&address),
        users.display(),
    );
    std::fs::write(&config, settings).unwrap();
    let script = || Cli::new(folder.path(), "").program("scripts/postgres");
    finish(script().arg("own").arg(folder.path()), b"").await.ok();
    let mut pooler = Running::start(script().arg("pgbouncer").arg(&config));
    pooler.says("process up").await;

    let w =
        World::on(Some(url.replace(address_in(&url), &address)), &["--transaction-pooler"]).await;
    let (_server, other) = w.replica(&["--direct-database", &url]).await;
    let (sender, analyst) = (
        w.supervisor.with_patience(seconds(0)),
        other.acting_as("analyst").unwrap().with_patience(seconds(0)),
    );
    let round_trip = async || {
        let (sent, _) = tokio::join!(sender.send(json!({})), async {
            analyst.take().await.submit("done").await.unwrap()
        });
        assert_eq!(
            output(&soon(sender.wait_until_ready(&sent.unwrap().id)).await.unwrap()),
            "done"
        );
    };
    join_all((0..40).map(|_| round_trip())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_replica_forgets_what_a_restore_has_undone() {
    let w = World::new().await;
    w.sql("", "DELETE FROM registry WHERE revision = (SELECT MAX(revision) FROM registry)").await;
    let is_unknown = |error: baton::Error| error.reason() == ErrorReason::Unauthenticated;
    until(async || w.analyst.list_agents(msg! {}).await.is_err_and(is_unknown)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_setting_of_the_database_lets_a_commit_run_ahead() {
    for setting in ["off", "local"] {
        let url = new_database().await.unwrap();
        let name = url.rsplit('/').next().unwrap();
        run_sql(&url, &format!("ALTER DATABASE {name} SET synchronous_commit = {setting}")).await;
        let w = World::on(Some(url), &[]).await;
        w.sql("", "ALTER TABLE handoffs ADD COLUMN seen TEXT DEFAULT current_setting('synchronous_commit')").await;
        w.send(json!({})).await;
        assert_eq!(
            w.count("SELECT COUNT(*) FROM handoffs WHERE seen = 'on'").await,
            1,
            "{setting}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_given_authority_is_checked_under_require_and_with_no_mode() {
    let (authority, folder) = (Authority::new("database"), tempfile::tempdir().unwrap());
    let (certificate, key) = authority.issue("spiffe://example.org/db");
    let postgres = Postgres::new(&[
        ("server.crt", &certificate),
        ("server.key", &key),
        ("postgresql.auto.conf", "ssl = on"),
    ]);
    let [right, wrong] =
        [("right", authority), ("wrong", Authority::new("other"))].map(|(name, authority)| {
            let path = folder.path().join(name);
            std::fs::write(&path, authority.pem()).unwrap();
            path.display().to_string()
        });
    let migrate = async |host: &str, query: String| {
        let url = format!("{}?{query}", postgres.url().replace("127.0.0.1", host));
        Cli::new(folder.path(), "").run(&["migrate", "--database", &url]).await
    };
    migrate("127.0.0.1", format!("sslrootcert={right}")).await.ok();
    migrate("localhost", format!("sslmode=require&sslrootcert={right}")).await.ok();
    migrate("localhost", format!("sslrootcert={right}")).await.fails_with("not valid for name");
    migrate("127.0.0.1", format!("sslmode=require&sslrootcert={wrong}"))
        .await
        .fails_with("UnknownIssuer");
}
