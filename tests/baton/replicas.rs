//! Several servers on one PostgreSQL, and what can happen to that database.

use futures_util::future::{join_all, try_join_all};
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
async fn replicas_that_start_together_migrate_once_and_share_a_keyring() {
    let (folder, database) = (tempfile::tempdir().unwrap(), new_database().await.unwrap());
    let clis = [(); 4].map(|()| Cli::new(folder.path(), &own_address()));
    let _servers =
        join_all(clis.iter().map(|cli| async { cli.serve(&["--database", &database]).await }))
            .await;
    for (index, cli) in clis.iter().enumerate() {
        let token = cli
            .admin()
            .create_agent(msg! { "agent": { "name": format!("a{index}") } })
            .await
            .unwrap()
            .secret;
        let elsewhere = clis[(index + 1) % 4].admin().with_token(&token).unwrap();
        assert_eq!(elsewhere.list_agents(msg! {}).await.unwrap().agents.len(), index + 1);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_replica_without_the_shared_keyring_does_not_start() {
    let (folder, database) = (tempfile::tempdir().unwrap(), new_database().await.unwrap());
    let _server = Cli::new(folder.path(), &own_address()).serve(&["--database", &database]).await;
    let stranger = tempfile::tempdir().unwrap();
    Cli::new(stranger.path(), "")
        .run(&["serve", "--listen", "127.0.0.1:0", "--database", &database])
        .await
        .fails_with("--keyring");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn any_replica_serves_any_wait_or_stream_even_if_its_notifications_go_silent() {
    let w = World::new().await;
    let url = w.database.clone().unwrap();
    let proxy = Proxy::to(address_in(&url)).await;
    let (_server, other) =
        w.replica(&["--direct-database", &url.replace(address_in(&url), &proxy.address)]).await;
    for _ in 0..2 {
        let receiver = other.acting_as("analyst").unwrap();
        let (held, id) = tokio::join!(receiver.take(), async {
            until(async || {
                other
                    .get_agent(msg! { "name": "analyst" })
                    .await
                    .unwrap()
                    .agent
                    .unwrap()
                    .status
                    .unwrap()
                    .waiting_receivers
                    > 0
            })
            .await;
            w.send(json!({})).await
        });
        let (events, waited, _) =
            tokio::join!(other.history(&id), soon(other.wait_until_ready(&id)), async {
                other.status(&id).await.unwrap();
                w.admin
                    .with_token(&held.token)
                    .unwrap()
                    .submit_result(msg! { "rawText": "done" })
                    .await
                    .unwrap()
            });
        assert_eq!((events.len(), output(&waited.unwrap())), (3, "done"));
        proxy.lose_replies();
    }
}

/// Runs a test with twelve of the operator's clients, spread over three replicas.
async fn on_three_replicas(test: impl AsyncFnOnce(&World, &[&Client])) {
    let w = World::new().await;
    let (second, third) = (w.replica(&[]).await, w.replica(&[]).await);
    test(&w, &[&w.admin, &second.1, &third.1].repeat(4)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn sends_with_one_key_make_one_handoff_across_replicas() {
    on_three_replicas(async |_, admins| {
        for round in 0..5 {
            let sends = admins.iter().map(|admin| {
                admin.send_handoff(
                    msg! { "envelope": envelope(json!({})), "idempotencyKey": round.to_string() },
                )
            });
            let replies = try_join_all(sends).await.unwrap();
            assert_eq!(replies.iter().filter(|reply| !reply.is_repeat).count(), 1);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn one_send_claims_a_task_across_replicas() {
    on_three_replicas(async |_, admins| {
        for round in 0..5 {
            let task = json!({ "task": { "id": round.to_string() } });
            let claims = join_all(admins.iter().map(|admin| admin.send(task.clone()))).await;
            let (claimed, others): (Vec<_>, Vec<_>) = claims.into_iter().partition(Result::is_ok);
            assert_eq!(claimed.len(), 1);
            for other in others {
                refused(other, ErrorReason::HandoffStateConflict, &claimed[0].as_ref().unwrap().id);
            }
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn an_agents_limit_is_exact_across_replicas() {
    on_three_replicas(async |w, admins| {
        let limited = msg! { "agent": { "name": "analyst", "maxConcurrent": 2 } };
        w.admin.put_agent(limited).await.unwrap();
        join_all((0..20).map(|_| w.send(json!({})))).await;
        for _ in 0..5 {
            let taken = join_all(admins.iter().map(|admin| async {
                admin.acting_as("analyst").unwrap().receive(json!({ "accept": true })).await
            }))
            .await;
            assert_eq!(taken.iter().flatten().count(), 2);
            try_join_all(taken.iter().flatten().map(|held| held.submit("done"))).await.unwrap();
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_budget_of_tool_calls_is_exact_across_replicas() {
    on_three_replicas(async |w, admins| {
        let policy = json!({ "allowedTools": { "values": ["a"] } });
        let held = w.begin(json!({ "policy": policy, "budget": { "maxToolCalls": 5 } })).await;
        let calls = admins.iter().map(|admin| async {
            admin.with_token(&held.token).unwrap().authorize_tool_call(msg! { "tool": "a" }).await
        });
        let answers = try_join_all(calls).await.unwrap();
        assert_eq!(answers.iter().filter(|it| it.decision() == ToolDecision::Allow).count(), 5);
    })
    .await;
}

/// One handoff is queued, and the next `misses` tries at a lock fail, as if another replica held it.
async fn queued_behind_a_lock(misses: u32) -> World {
    let url = new_database().await.unwrap();
    let name = url.rsplit('/').next().unwrap();
    let stand_in = format!(
        "CREATE SEQUENCE tries MINVALUE -1000000000 START 1;
        CREATE FUNCTION public.pg_try_advisory_xact_lock(bigint) RETURNS boolean
        AS $$ SELECT nextval('tries') > 0 AND pg_catalog.pg_try_advisory_xact_lock($1) $$ LANGUAGE sql;
        ALTER DATABASE {name} SET search_path = public, pg_catalog"
    );
    run_sql(&url, &stand_in).await;
    let w = World::on(Some(url.clone()), &[]).await;
    w.send(json!({})).await;
    run_sql(&url, &format!("SELECT setval('tries', -{misses})")).await;
    w
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_receive_with_no_wait_gets_work_that_was_locked_for_a_moment() {
    let w = queued_behind_a_lock(20).await;
    assert!(w.analyst.receive(json!({})).await.is_some());
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_receive_with_no_wait_gives_up_on_work_that_stays_locked() {
    let w = queued_behind_a_lock(1_000_000_000).await;
    assert!(soon(w.analyst.receive(json!({}))).await.is_none());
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
async fn a_receive_that_waits_on_two_replicas_gets_one_delivery() {
    let w = World::new().await;
    let (_server, other) = w.replica(&[]).await;
    let receivers = [&w.admin, &other].map(|admin| admin.acting_as("analyst").unwrap());
    let receiving = receivers.iter().map(|receiver| {
        receiver.receive(json!({ "wait": "60s", "accept": true, "requestId": "once" }))
    });
    let (taken, ()) = tokio::join!(join_all(receiving), async {
        for admin in [&w.admin, &other] {
            until(async || {
                admin
                    .get_agent(msg! { "name": "analyst" })
                    .await
                    .unwrap()
                    .agent
                    .unwrap()
                    .status
                    .unwrap()
                    .waiting_receivers
                    > 0
            })
            .await;
        }
        join_all([w.send(json!({})), w.send(json!({}))]).await;
    });
    assert_eq!(taken[0].as_ref().unwrap().token, taken[1].as_ref().unwrap().token);
    assert_ne!(w.analyst.take().await.id, taken[0].as_ref().unwrap().id);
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
