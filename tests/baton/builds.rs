//! Which instance and which build of an agent did the work.

use crate::support::*;

async fn take_as(w: &World, build: &str) -> Held {
    let terms = json!({ "accept": true, "wait": "60s", "instance": "pod-1", "build": build });
    w.analyst.receive(terms).await.unwrap()
}

/// One handoff that `v2` fails and `v1` then completes.
async fn retried() -> (World, String) {
    let w = World::new().await;
    let id = w.send(json!({ "delivery": { "retry": { "initialBackoff": "0s" } } })).await;
    let first = take_as(&w, "v2").await;
    first.pay(7).await;
    first.fail("broken").await;
    take_as(&w, "v1").await.submit("done").await.unwrap();
    (w, id)
}

#[tokio::test]
async fn each_event_names_the_build_that_held_the_work() {
    let (w, id) = retried().await;
    let builds: Vec<_> = w.admin.history(&id).await.into_iter().map(|event| event.build).collect();
    assert_eq!(builds, ["", "v2", "v2", "v2", "v1", "v1"]);
}

#[tokio::test]
async fn a_failed_attempt_counts_against_its_own_build() {
    let (w, _) = retried().await;
    let builds = w.admin.get_statistics(msg! {}).await.unwrap().builds;
    let row = |it: &Statistics| {
        (it.name.clone(), it.deliveries, it.failed_attempts, it.completed, it.cost_micros)
    };
    assert_eq!(
        Vec::from_iter(builds.iter().map(row)),
        [("analyst v1".into(), 1, 0, 1, 0), ("analyst v2".into(), 1, 1, 0, 7)]
    );
}

#[tokio::test]
async fn a_list_goes_by_the_last_build() {
    let (w, id) = retried().await;
    assert_eq!(w.admin.list(json!({ "build": "v2" })).await, [""; 0]);
    let listed = w.cli().run(&["list", "--build", "v1"]).await.ok();
    assert!([&id, "v1", "pod-1"].iter().all(|text| listed.contains(text)), "{listed}");
}

#[tokio::test]
async fn a_worker_names_itself() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    w.cli()
        .run(&[
            "work",
            "--as",
            "analyst",
            "--once",
            "--instance",
            "here",
            "--build",
            "abc",
            "--",
            "echo",
            "done",
        ])
        .await
        .ok();
    assert!(w.cli().run(&["watch", &id]).await.ok().contains("build abc, instance here"));
}
