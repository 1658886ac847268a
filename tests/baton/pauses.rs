//! Pausing an agent.

use crate::support::*;

async fn pause(w: &World, name: &str) {
    w.cli().run(&["agent", "pause", name, "--note", "bad deploy"]).await.ok();
}

#[tokio::test]
async fn sends_wait_until_it_is_resumed() {
    let w = World::new().await;
    pause(&w, "analyst").await;
    let id = w.send(json!({})).await;
    assert!(w.analyst.receive(json!({})).await.is_none());
    let (held, _) = tokio::join!(w.analyst.take(), async {
        until(async || w.agent_status("analyst").await.waiting_receivers == 1).await;
        w.cli().run(&["agent", "resume", "analyst"]).await.ok()
    });
    assert_eq!(held.id, id);
}

#[tokio::test]
async fn a_receiver_that_names_the_handoff_is_told_why() {
    let w = World::new().await;
    pause(&w, "analyst").await;
    let request = msg! { "handoffId": w.send(json!({})).await };
    refused(
        w.analyst.with_patience(seconds(0)).receive_handoff(request).await,
        ErrorReason::Overloaded,
        "analyst is paused",
    );
}

#[tokio::test]
async fn work_under_way_ends_with_the_children_that_it_waits_for() {
    let w = World::new().await;
    let parent = w.begin(json!({})).await;
    pause(&w, "analyst").await;
    w.send(json!({})).await;
    let child = parent.child("a", json!({ "route": { "agent": "analyst" } })).await.unwrap();
    let held = w.analyst.take().await;
    assert_eq!(held.id, child.id);
    held.submit("done").await.unwrap();
    assert_eq!(parent.submit("done").await.unwrap().state(), HandoffState::Completed);
    assert!(w.analyst.receive(json!({})).await.is_none());
}

#[tokio::test]
async fn other_candidates_get_the_work() {
    let w = World::new().await;
    let first = w.admin.register_as(json!({ "name": "first", "capabilities": ["read"] })).await;
    let second = w.admin.register_as(json!({ "name": "second", "capabilities": ["read"] })).await;
    pause(&w, "first").await;
    let id = w.send(to_any("read")).await;
    assert!(first.receive(json!({})).await.is_none());
    assert_eq!(second.take().await.id, id);
}

async fn assert_paused(w: &World) {
    w.send(json!({})).await;
    assert!(w.analyst.receive(json!({})).await.is_none());
    assert!(w.cli().run(&["agent", "list"]).await.ok().contains("paused by admin"));
}

#[tokio::test]
async fn it_outlasts_a_restart() {
    let mut w = World::new().await;
    pause(&w, "analyst").await;
    w.stop().await;
    w.start_again().await;
    assert_paused(&w).await;
}

#[tokio::test]
async fn it_outlasts_a_change_to_the_agent() {
    let w = World::new().await;
    pause(&w, "analyst").await;
    w.admin.put_agent(msg! { "agent": { "name": "analyst", "maxConcurrent": 3 } }).await.unwrap();
    assert_paused(&w).await;
}

#[tokio::test]
async fn it_ends_with_the_agent() {
    let w = World::new().await;
    pause(&w, "analyst").await;
    w.admin.delete_agent(msg! { "name": "analyst" }).await.unwrap();
    w.admin.register("analyst").await;
    assert_eq!(w.agent_status("analyst").await.pause, None);
}

#[tokio::test]
async fn it_is_in_the_audit_log() {
    let w = World::new().await;
    pause(&w, "analyst").await;
    w.cli().run(&["agent", "resume", "analyst"]).await.ok();
    let log = w.administered().await;
    assert!(
        log.contains("pause agent analyst: bad deploy") && log.contains("resume agent analyst"),
        "{log}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn it_holds_on_another_replica() {
    let w = World::new().await;
    let (_server, other) = w.replica(&[]).await;
    pause(&w, "analyst").await;
    w.send(json!({})).await;
    assert!(other.acting_as("analyst").unwrap().receive(json!({})).await.is_none());
}
