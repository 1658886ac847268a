//! Circuit breakers, which hold an agent's work while it keeps failing.

use futures_util::future::join_all;

use crate::support::*;

/// The analyst's breaker is open, for five minutes.
async fn tripped() -> World {
    let w = World::with(&[
        "--breaker-failures",
        "1",
        "--breaker-cooldown",
        "5m",
        "--default-lease",
        "1h",
    ])
    .await;
    w.begin(at_most_once()).await.fail("broken").await;
    w
}

async fn gets_nothing(agent: &Client) -> bool {
    agent.receive(json!({})).await.is_none()
}

async fn probe(w: &World, after_minutes: u64) -> Held {
    w.clock.advance(seconds(60 * after_minutes));
    w.analyst.take().await
}

#[tokio::test]
async fn an_open_breaker_holds_the_work_of_the_only_candidate() {
    let w = tripped().await;
    let id = w.send(json!({})).await;
    assert!(gets_nothing(&w.analyst).await);
    let by_name =
        w.analyst.with_patience(seconds(0)).receive_handoff(msg! { "handoffId": id }).await;
    refused(by_name, ErrorReason::Overloaded, "breaker of analyst is open");
    assert!(w.agent_status("analyst").await.probe_time.is_some());
}

#[tokio::test]
async fn the_success_of_a_single_probe_lets_the_rest_go() {
    let w = tripped().await;
    join_all((0..3).map(|_| w.send(json!({})))).await;
    let held = probe(&w, 5).await;
    assert_eq!(w.agent_status("analyst").await.breaker(), BreakerState::Probing);
    assert!(gets_nothing(&w.analyst).await);
    held.submit("done").await.unwrap();
    tokio::join!(w.analyst.take(), w.analyst.take());
    assert_eq!(w.agent_status("analyst").await.breaker(), BreakerState::Closed);
}

#[tokio::test]
async fn a_failed_probe_doubles_the_cooldown() {
    let w = tripped().await;
    join_all((0..2).map(|_| w.send(at_most_once()))).await;
    probe(&w, 5).await.fail("broken").await;
    w.clock.advance(seconds(9 * 60));
    assert!(gets_nothing(&w.analyst).await);
    probe(&w, 1).await;
}

#[tokio::test]
async fn probes_take_turns_among_senders_whatever_their_priority() {
    let w = tripped().await;
    let urgent = and(at_most_once(), json!({ "metadata": { "priority": "PRIORITY_CRITICAL" } }));
    join_all((0..400).map(|_| w.send(urgent.clone()))).await;
    let quiet = w.admin.register("quiet").await.send(json!({})).await.unwrap();
    assert_eq!(probe(&w, 5).await.id, quiet.id);
}

#[tokio::test]
async fn probes_prefer_work_that_has_not_failed() {
    let w = World::with(&["--breaker-failures", "1", "--breaker-cooldown", "5m"]).await;
    let failed = w.begin(json!({})).await;
    failed.fail("broken").await;
    let fresh = w.send(json!({})).await;
    w.clock.advance(seconds(60));
    until(async || w.agent_status("analyst").await.queued == 2).await;
    assert_eq!(probe(&w, 4).await.id, fresh);
}

#[tokio::test]
async fn it_outlasts_a_restart() {
    let mut w = tripped().await;
    w.stop().await;
    w.start_again().await;
    w.send(json!({})).await;
    assert!(gets_nothing(&w.analyst).await);
}

#[tokio::test]
async fn a_command_resets_it() {
    let w = tripped().await;
    let id = w.send(json!({})).await;
    w.cli().run(&["agent", "reset-breaker", "analyst"]).await.ok();
    assert_eq!(w.analyst.take().await.id, id);
    assert!(w.administered().await.contains("reset breaker analyst"));
}

#[tokio::test]
async fn a_candidate_that_is_offline_does_not_keep_the_probe_from_the_work() {
    let w = tripped().await;
    w.admin
        .put_agent(msg! { "agent": { "name": "analyst", "capabilities": ["read"] } })
        .await
        .unwrap();
    w.admin.register_as(json!({ "name": "offline", "capabilities": ["read"] })).await;
    let id = w.send(to_any("read")).await;
    assert_eq!(probe(&w, 5).await.id, id);
}

#[tokio::test]
async fn held_work_moves_to_the_first_later_route_on_which_someone_listens() {
    let w = tripped().await;
    let (_offline, spare) = (w.admin.register("offline").await, w.admin.register("spare").await);
    let id = w
        .send(in_steps(
            json!([[{ "agent": "analyst" }, { "agent": "offline" }, { "agent": "spare" }]]),
        ))
        .await;
    assert_eq!(spare.take().await.id, id);
    w.admin.event_after(&id, 1, EventReason::BreakerOpen).await;
}

#[tokio::test]
async fn held_work_stays_for_a_probe_while_nobody_listens_on_a_later_route() {
    let w = tripped().await;
    let (_offline, spare) = (w.admin.register("offline").await, w.admin.register("spare").await);
    let id = w.send(in_steps(json!([[{ "agent": "analyst" }, { "agent": "offline" }]]))).await;
    // Once this has moved, the other has been looked at too.
    w.send(in_steps(json!([[{ "agent": "analyst" }, { "agent": "spare" }]]))).await;
    spare.take().await;
    assert_eq!(probe(&w, 5).await.id, id);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_bad_worker_on_two_replicas_leaves_few_dead_letters_and_a_good_one_does_the_rest() {
    let w = World::new().await;
    let (_server, other) = w.replica_on(&w.clock, &[]).await;
    let workers = [w.analyst.clone(), other.acting_as("analyst").unwrap()];
    let ids = join_all((0..300).map(|_| w.send(at_most_once()))).await;
    let fail_all = async |worker: &Client| {
        while let Some(held) = worker.receive(json!({ "accept": true })).await {
            held.fail("broken").await;
        }
    };
    // It goes on for three cooldowns, and takes all that it is given on either replica.
    for cooldown_s in [30, 60, 120] {
        join_all(workers.iter().map(fail_all)).await;
        w.clock.advance(seconds(cooldown_s));
    }
    w.analyst.take().await.submit("done").await.unwrap();
    let serve = async |worker: &Client| loop {
        worker.take().await.submit("done").await.unwrap();
    };
    let ended = tokio::select! {
        _ = join_all(workers.iter().map(serve)) => unreachable!(),
        ended = join_all(ids.iter().map(|id| w.ready(id))) => ended,
    };
    let count = |state| ended.iter().filter(|handoff| handoff.state() == state).count();
    assert!(count(HandoffState::Failed) <= 10);
    assert_eq!(count(HandoffState::Failed) + count(HandoffState::Completed), 300);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn two_replicas_send_one_probe_between_them() {
    let w = World::with(&["--breaker-failures", "1", "--breaker-cooldown", "5m"]).await;
    let (_server, other) = w.replica_on(&w.clock, &[]).await;
    w.begin(at_most_once()).await.fail("broken").await;
    join_all((0..20).map(|_| w.send(json!({})))).await;
    let workers = [w.analyst.clone(), other.acting_as("analyst").unwrap()];
    assert!(gets_nothing(&workers[1]).await);
    w.clock.advance(seconds(300));
    let taken = join_all(
        workers.iter().cycle().take(16).map(|worker| worker.receive(json!({ "wait": "1s" }))),
    )
    .await;
    assert_eq!(taken.iter().flatten().count(), 1);
}

#[tokio::test]
async fn work_for_later_keeps_its_route() {
    let w = tripped().await;
    let (spare, routes) = (
        w.admin.register("spare").await,
        in_steps(json!([[{ "agent": "analyst" }, { "agent": "spare" }]])),
    );
    w.send(routes.clone()).await;
    let _held = spare.take().await;
    let later = w.send(and(routes, json!({ "task": { "delay": "3600s" } }))).await;
    assert_eq!(w.status(&later).await.agent, "analyst");
}
