//! A later run of a parent sends its children again.

use crate::support::*;

fn needing(field: &str) -> Value {
    json!({ "returnContract": { "outputSchemaJson": json!({ "required": [field] }).to_string() } })
}

#[tokio::test]
async fn a_child_attaches_although_its_terms_changed() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let first = parent.child("a", with_schema()).await.unwrap();
    clerk.take().await.submit(r#"{"n":1}"#).await.unwrap();
    let changed =
        json!({ "task": { "timeout": "60s" }, "metadata": { "labels": { "build": "2" } } });
    let again = parent.child("a", and(needing("n"), changed)).await.unwrap();
    assert_eq!((&again.id, output(&again)), (&first.id, r#"{"n":1}"#));
}

#[tokio::test]
async fn a_key_with_another_payload_is_refused() {
    let w = World::new().await;
    let (parent, _) = w.family(json!({})).await;
    parent.child("a", json!({ "payloadJson": "1" })).await.unwrap();
    let other = parent.child("a", json!({ "payloadJson": "2" })).await;
    assert_eq!(
        refused(other, ErrorReason::IdempotencyKeyReused, "another envelope").retry_after(),
        None
    );
}

#[tokio::test]
async fn a_finished_result_that_does_not_fit_the_new_schema_is_refused() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", with_schema()).await.unwrap();
    clerk.take().await.submit(r#"{"n":1}"#).await.unwrap();
    refused(parent.child("a", needing("total")).await, ErrorReason::ResultDoesNotFit, "total");
}

#[tokio::test]
async fn a_result_that_is_yet_to_come_is_held_against_the_new_schema() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", with_schema()).await.unwrap();
    let child = clerk.take().await;
    parent.child("a", needing("total")).await.unwrap();
    let refusal = child.submit(r#"{"n":1}"#).await.unwrap().refusal.unwrap();
    assert!(refusal.repair_text.contains("total"), "{refusal:?}");
    assert_eq!(child.submit(r#"{"total":1}"#).await.unwrap().state(), HandoffState::Completed);
}

#[tokio::test]
async fn a_key_does_not_outlast_its_step_or_a_transfer() {
    let w = World::new().await;
    let analyst = json!([{ "agent": "analyst" }]);
    let (first, _) = w.family(in_steps(json!([analyst, analyst]))).await;
    let mut ids = vec![first.child("a", json!({})).await.unwrap().id];
    first.save("b", "1").await;
    first.submit("done").await.unwrap();
    let second = w.analyst.take().await;
    ids.push(second.child("a", json!({})).await.unwrap().id);
    second.save("b", "2").await;
    second.lease.transfer_handoff(msg! { "routes": analyst }).await.unwrap();
    let third = w.analyst.take().await;
    ids.push(third.child("a", json!({})).await.unwrap().id);
    ids.dedup();
    assert_eq!((ids.len(), third.once("b").await.unwrap().as_str()), (3, ""));
}

#[tokio::test]
async fn a_counted_key_from_before_the_resumed_checkpoint_is_refused() {
    let w = World::new().await;
    let (parent, _) = w.family(json!({})).await;
    let send = |key: &str| {
        parent.lease.send_handoff(msg! { "envelope": envelope(json!({})), "idempotencyKey": key, "resumedAtCheckpoint": 1 })
    };
    send("before").await.unwrap();
    parent.report(json!({ "checkpointJson": "1" })).await.unwrap();
    send("after").await.unwrap();
    assert!(send("after").await.unwrap().is_repeat);
    refused(send("before").await, ErrorReason::IdempotencyKeyReused, "`key`");
}

#[tokio::test]
async fn the_next_attempt_reruns_only_the_children_that_may_do_better() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let kinds = [
        ("done", json!({})),
        ("failed", json!({})),
        ("hopeless", json!({})),
        ("paid", at_most_once()),
    ];
    let mut first = Vec::new();
    for (key, fields) in &kinds {
        first.push(parent.child(key, fields.clone()).await.unwrap().id);
        let child = clerk.take().await;
        match *key {
            "done" => _ = child.submit("ok").await.unwrap(),
            "hopeless" => child.give_up().await,
            _ => _ = child.fail("broken").await,
        }
    }
    assert_eq!(parent.child("failed", json!({})).await.unwrap().id, first[1]);
    parent.fail("a child failed").await;
    let parent = w.analyst.take().await;
    for ((key, fields), id) in kinds.into_iter().zip(first) {
        let child = parent.child(key, fields).await.unwrap();
        assert_eq!(
            (child.id != id, child.redrive_of == id),
            (key == "failed", key == "failed"),
            "{key}"
        );
    }
}

#[tokio::test]
async fn equal_sends_at_once_rerun_a_child_once() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("a", json!({})).await.unwrap();
    clerk.take().await.fail("broken").await;
    parent.fail("a child failed").await;
    let parent = w.analyst.take().await;
    let sends = futures_util::future::try_join_all((0..8).map(|_| parent.child("a", json!({}))))
        .await
        .unwrap();
    assert!(
        sends.iter().all(|child| child.id == sends[0].id && child.state() == HandoffState::Queued)
    );
}

#[tokio::test]
async fn a_rerun_is_a_retry_of_the_budget() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({ "budget": { "maxRetries": 1 } })).await;
    let first = parent.child("a", json!({})).await.unwrap();
    clerk.take().await.fail("broken").await;
    parent.fail("a child failed").await;
    assert_eq!(w.analyst.take().await.child("a", json!({})).await.unwrap().id, first.id);
}

#[tokio::test]
async fn an_erased_child_does_not_run_again() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    let child = parent.child("refund-for-ana", json!({})).await.unwrap();
    clerk.take().await.submit("paid").await.unwrap();
    w.admin.erase_handoffs(msg! { "handoffId": child.id }).await.unwrap();
    refused(
        parent.child("refund-for-ana", json!({})).await,
        ErrorReason::IdempotencyKeyReused,
        "erased",
    );
    assert!(!w.stored_text().await.contains("refund-for-ana"));
}
