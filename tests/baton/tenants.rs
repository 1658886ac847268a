//! Fairness keys, and the bounds that a role sets on its agents' sends.

use futures_util::future::join_all;

use crate::support::*;

fn of(key: &str) -> Value {
    json!({ "metadata": { "fairnessKey": key } })
}

async fn keys_taken(w: &World, count: usize) -> Vec<String> {
    let mut keys = Vec::new();
    for _ in 0..count {
        keys.push(w.analyst.take().await.handoff.fairness_key);
    }
    keys
}

async fn bounded(w: &World, bounds: Value) -> Client {
    w.admin
        .with_role("shop", and(json!({ "rights": ["RIGHT_START"] }), bounds))
        .await
        .with_patience(seconds(0))
}

#[tokio::test]
async fn a_quiet_tenant_waits_for_at_most_one_task_of_a_flood() {
    for (flood, size) in [("flood", 10), ("flood", 200), ("", 200)] {
        let w = World::new().await;
        join_all((0..size).map(|_| w.send(of(flood)))).await;
        for quiet in ["a", "b", "c", "d"] {
            w.send(of(quiet)).await;
            assert!(
                keys_taken(&w, 2).await.contains(&quiet.to_owned()),
                "{quiet} behind {size} of {flood:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_senders_keys_take_turns() {
    let w = World::new().await;
    join_all(["a", "b", "c", ""].iter().cycle().take(200).map(|key| w.send(of(key)))).await;
    for round in keys_taken(&w, 12).await.chunks_mut(4) {
        round.sort();
        assert_eq!(round, ["", "a", "b", "c"]);
    }
}

#[tokio::test]
async fn many_keys_give_a_sender_no_more_turns() {
    let w = World::new().await;
    join_all((0..100).map(|number| w.send(of(&number.to_string())))).await;
    let other = w.admin.register("other").await;
    join_all((0..3).map(|_| other.send(json!({})))).await;
    assert_eq!(keys_taken(&w, 6).await.iter().filter(|key| key.is_empty()).count(), 3);
}

#[tokio::test]
async fn a_child_has_its_parents_key() {
    let w = World::new().await;
    let (parent, _clerk) = w.family(of("acme")).await;
    assert_eq!(parent.child("a", json!({})).await.unwrap().fairness_key, "acme");
}

#[tokio::test]
async fn a_role_bounds_the_priority() {
    let w = World::new().await;
    let shop = bounded(&w, json!({ "maxPriority": "PRIORITY_NORMAL" })).await;
    for (asked, given) in [("PRIORITY_CRITICAL", Priority::Normal), ("PRIORITY_LOW", Priority::Low)]
    {
        assert_eq!(
            shop.send(json!({ "metadata": { "priority": asked } })).await.unwrap().priority(),
            given
        );
    }
}

#[tokio::test]
async fn a_role_bounds_the_backlog() {
    let w = World::new().await;
    let shop = bounded(&w, json!({})).await;
    shop.send(json!({})).await.unwrap();
    let role = w.admin.get_agent(msg! { "name": "shop" }).await.unwrap().agent.unwrap().role;
    w.cli().run(&["role", "set", &role, "--max-backlog", "2"]).await.ok();
    shop.send(json!({})).await.unwrap();
    refused(shop.send(json!({})).await, ErrorReason::Overloaded, "max_backlog of 2");
}

#[tokio::test]
async fn a_role_bounds_the_rate_across_a_restart() {
    let mut w = World::new().await;
    let shop = bounded(&w, json!({ "maxSendRate": { "count": 2, "period": "3600s" } })).await;
    let taken =
        async || join_all((0..5).map(|_| shop.send(json!({})))).await.iter().flatten().count();
    assert_eq!(taken().await, 2);
    w.stop().await;
    w.start_again().await;
    shop.with_patience(seconds(60)).list(json!({})).await;
    refused(shop.send(json!({})).await, ErrorReason::Overloaded, "max_send_rate");
    w.clock.advance(seconds(1800));
    assert_eq!(taken().await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn replicas_share_a_roles_rate() {
    let w = World::new().await;
    let shop = bounded(&w, json!({ "maxSendRate": { "count": 5, "period": "3600s" } })).await;
    let (_server, other) = w.replica(&[]).await;
    let shops = [shop, other.acting_as("shop").unwrap().with_patience(seconds(0))];
    let sent = join_all(shops.iter().cycle().take(40).map(|shop| shop.send(json!({})))).await;
    assert_eq!(sent.iter().flatten().count(), 5);
}

#[tokio::test]
async fn statistics_show_the_sender() {
    let w = World::new().await;
    w.dead_letter(json!({})).await;
    let senders = w.admin.get_statistics(msg! {}).await.unwrap().senders;
    assert_eq!(
        Vec::from_iter(senders.iter().map(|it| (it.name.as_str(), it.failed))),
        [("supervisor", 1)]
    );
}
