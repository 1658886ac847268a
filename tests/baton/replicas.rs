//! Several servers on one PostgreSQL.

use futures_util::future::{join_all, try_join_all};

use crate::support::*;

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
