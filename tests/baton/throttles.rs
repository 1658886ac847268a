//! Providers' limits: work that is given back for a time, and an agent's rate.

use crate::support::*;

async fn gets_work(agent: &Client) -> bool {
    agent.receive(json!({ "accept": true })).await.is_some()
}

async fn put_off(w: &World, held: &Held, flags: &[&str]) {
    w.cli().run(&[&["release", "--token", &held.token, "--after"], flags].concat()).await.ok();
}

#[tokio::test]
async fn the_agent_gets_no_work_until_the_time_is_over() {
    let w = World::new().await;
    put_off(&w, &w.begin(json!({})).await, &["10m"]).await;
    let other = w.send(json!({})).await;
    assert!(!gets_work(&w.analyst).await);
    let by_name =
        w.analyst.with_patience(seconds(0)).receive_handoff(msg! { "handoffId": other }).await;
    refused(by_name, ErrorReason::Overloaded, "retry later");
    assert!(w.cli().run(&["agent", "list"]).await.ok().contains("throttled until"));
    w.clock.advance(seconds(600));
    for _ in 0..2 {
        assert_eq!(w.analyst.take().await.handoff.attempt, 1);
    }
}

#[tokio::test]
async fn it_counts_as_no_failure() {
    let w = World::with(&["--breaker-failures", "1"]).await;
    w.send(at_most_once()).await;
    for _ in 0..6 {
        let held = w.analyst.take().await;
        assert_eq!(held.handoff.attempt, 1);
        held.lease.release_handoff(msg! { "retryAfter": "0.020s" }).await.unwrap();
    }
    let status = w.admin.get_agent(msg! { "name": "analyst" }).await.unwrap().agent.unwrap().status;
    assert_eq!(status.unwrap().breaker(), BreakerState::Closed);
}

#[tokio::test]
async fn other_candidates_get_the_work_meanwhile() {
    let w = World::new().await;
    let first = w.admin.register_as(json!({ "name": "first", "capabilities": ["read"] })).await;
    let second = w.admin.register_as(json!({ "name": "second", "capabilities": ["read"] })).await;
    let id = w.send(to_any("read")).await;
    put_off(&w, &first.take().await, &["10m"]).await;
    assert_eq!(second.take().await.id, id);
}

#[tokio::test]
async fn only_this_work_leaves_the_agent_the_rest() {
    let w = World::new().await;
    put_off(&w, &w.begin(json!({})).await, &["10m", "--only-this-work"]).await;
    w.begin(json!({})).await;
    assert!(!gets_work(&w.analyst).await);
}

#[tokio::test]
async fn one_release_cannot_stop_an_agent_for_long() {
    let w = World::new().await;
    put_off(&w, &w.begin(json!({})).await, &["10h"]).await;
    w.clock.advance(seconds(3600));
    w.begin(json!({})).await;
}

#[tokio::test]
async fn a_rate_spaces_the_deliveries_to_all_receivers() {
    let w = World::new().await;
    let changed = w.cli().run(&["agent", "set", "analyst", "--max-rate", "20/s"]).await.ok();
    assert_eq!(changed, "max_rate: (default) -> \"20/1s\"");
    assert_spaced(&w, [&w.analyst; 6]).await;
}

#[tokio::test]
async fn a_throttle_outlasts_a_restart() {
    let mut w = World::new().await;
    put_off(&w, &w.begin(json!({})).await, &["10m"]).await;
    w.send(json!({})).await;
    w.stop().await;
    w.start_again().await;
    assert!(!gets_work(&w.analyst).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn throttles_hold_on_every_replica() {
    let w = World::new().await;
    let (_replica, admin) = w.replica(&[]).await;
    let there = admin.acting_as("analyst").unwrap();
    w.cli().run(&["agent", "set", "analyst", "--max-rate", "20"]).await.ok();
    assert_spaced(&w, [&w.analyst, &there, &w.analyst, &there, &w.analyst, &there]).await;
    put_off(&w, &w.begin(json!({})).await, &["10m"]).await;
    w.send(json!({})).await;
    assert!(there.receive(json!({ "wait": "0.3s" })).await.is_none());
}

/// The receivers all wait at once, and the server's own times show a rate of 20 a second.
async fn assert_spaced(w: &World, receivers: [&Client; 6]) {
    for _ in receivers {
        w.send(json!({})).await;
    }
    let taken = futures_util::future::join_all(receivers.map(Calls::take)).await;
    let starts = taken.iter().map(|held| held.handoff.start_time.unwrap());
    let mut starts_ms: Vec<_> =
        starts.map(|at| at.seconds * 1000 + i64::from(at.nanos) / 1_000_000).collect();
    starts_ms.sort_unstable();
    assert!(starts_ms.windows(2).all(|pair| pair[1] - pair[0] >= 50), "{starts_ms:?}");
}

#[tokio::test]
async fn a_throttle_goes_with_its_agent() {
    let w = World::new().await;
    put_off(&w, &w.begin(json!({})).await, &["50m"]).await;
    w.admin.delete_agent(msg! { "name": "analyst" }).await.unwrap();
    let successor = w.admin.register("analyst").await;
    let id = w.send(json!({})).await;
    assert_eq!(successor.take().await.id, id);
}
