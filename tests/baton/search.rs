//! Searching handoffs, and the filters of a list.

use futures_util::future::join_all;

use crate::support::*;

const NONE: [&str; 0] = [];

fn goal(text: &str) -> Value {
    json!({ "task": { "goal": text } })
}

async fn search(client: &Client, text: &str) -> Vec<String> {
    client.list(json!({ "search": text })).await
}

#[tokio::test]
async fn a_word_is_found_in_each_place() {
    let w = World::new().await;
    w.send(goal("Refund order 47110")).await;
    let places = [
        goal(&format!("{} Refund order #4711.", "Words before. ".repeat(2000))),
        json!({ "metadata": { "labels": { "order": "ORD-4711" } } }),
        json!({ "task": { "id": "refund_4711" } }),
        json!({ "metadata": { "conversationId": "ticket/4711" } }),
    ];
    let mut ids = Vec::new();
    for fields in places {
        ids.insert(0, w.send(fields).await);
    }
    let keyed = msg! { "envelope": envelope(json!({})), "idempotencyKey": "shop:4711" };
    ids.insert(0, w.supervisor.send_handoff(keyed).await.unwrap().handoff.unwrap().id);
    assert_eq!(search(&w.supervisor, "4711").await, ids);
}

#[tokio::test]
async fn words_are_found_as_people_type_them() {
    let w = World::new().await;
    let id =
        w.send(goal("Rückerstattung für O'Brien: 订单4711已取消, ORD-88, Straße, 12.50")).await;
    for text in [
        "RU\u{308}CKERSTATTUNG",
        "o’brien für",
        "订单",
        "STRASSE",
        "12.50",
        "４７１１",
        " ord 88 ",
        "\"ORD-88\"*",
    ] {
        assert_eq!(search(&w.admin, text).await, [id.as_str()], "{text}");
    }
    for text in ["Rück", "für nobody", "50.12", "单订", "für OR nobody"] {
        assert_eq!(search(&w.admin, text).await, NONE, "{text}");
    }
}

#[tokio::test]
async fn a_search_with_no_word_is_refused() {
    let w = World::new().await;
    refused(
        w.admin.list_handoffs(msg! { "search": "* -" }).await,
        ErrorReason::InvalidRequest,
        "no word",
    );
}

#[tokio::test]
async fn pages_have_each_match_once_in_order() {
    let w = World::new().await;
    let fields = |number: usize| json!({ "task": { "goal": (["odd", "even"][number % 2]) }, "metadata": { "labels": { "third": (number % 3).to_string() } } });
    let ids = join_all((0..600).map(|number| w.send(fields(number)))).await;
    for (flags, step) in [(&[][..], 2), (&["--label", "third=0"], 6)] {
        let mut expected: Vec<_> = ids.iter().step_by(step).collect();
        expected.sort_by(|a, b| b.cmp(a));
        let listed = w
            .cli()
            .run(&[&["list", "--search", "odd", "--limit", "999", "--json"], flags].concat())
            .await
            .json();
        assert_eq!(
            Vec::from_iter(
                listed["handoffs"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap())
            ),
            expected
        );
    }
}

#[tokio::test]
async fn it_finds_only_what_the_caller_may_see() {
    let w = World::new().await;
    w.send(goal("Secret merger")).await;
    w.admin.put_namespace(msg! { "namespace": { "name": "other" } }).await.unwrap();
    assert_eq!(search(&w.admin.register("stranger").await, "merger").await, NONE);
    assert_eq!(search(&w.admin.in_namespace("other").unwrap(), "merger").await, NONE);
}

#[tokio::test]
async fn the_index_fills_by_itself() {
    let w = World::new().await;
    w.send(json!({})).await;
    until(async || w.count("SELECT COUNT(*) FROM search").await == 1).await;
    assert_eq!(w.count("SELECT COUNT(*) FROM unindexed").await, 0);
}

#[tokio::test]
async fn erasure_empties_it() {
    let w = World::new().await;
    let id = w.dead_letter(goal("Zebra")).await;
    assert_eq!(search(&w.admin, "zebra").await, [id.as_str()]);
    let term = hex::encode(
        &aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"default/0/zebra").as_ref()[..8],
    );
    assert!(w.stored_text().await.contains(&term));
    w.admin.erase_handoffs(msg! { "handoffId": id }).await.unwrap();
    assert_eq!(search(&w.admin, "zebra").await, NONE);
    // An index may store a term without the start that it shares with the one before.
    assert!(!w.stored_text().await.contains(&term[4..]));
    assert_eq!(w.admin.list(json!({ "sender": "supervisor" })).await, [id]);
}

#[tokio::test]
async fn retention_empties_it() {
    let w = World::with(&["--retention", "1h"]).await;
    w.begin(goal("Zebra")).await.submit("done").await.unwrap();
    assert_eq!(search(&w.admin, "zebra").await.len(), 1);
    w.clock.advance(seconds(7200));
    until(async || w.count("SELECT COUNT(*) FROM search").await == 0).await;
}

/// Three indexed handoffs, of which no two can leave the index in one transaction.
async fn wordy_handoffs(w: &World) -> Vec<String> {
    let words = Vec::from_iter((0..1_000).map(|number| format!("w{number}"))).join(" ");
    let fields = json!({ "task": { "goal": words }, "metadata": { "labels": { "batch": "7" } } });
    let ids = join_all((0..3).map(|_| w.send(fields.clone()))).await;
    assert_eq!(search(&w.admin, "w999").await.len(), 3);
    ids
}

async fn cancel_all(w: &World, ids: Vec<String>) {
    for id in ids {
        w.supervisor.cancel_handoff(msg! { "handoffId": id }).await.unwrap();
    }
}

#[tokio::test]
async fn wordy_handoffs_are_all_indexed_anew() {
    let w = World::new().await;
    for _ in wordy_handoffs(&w).await {
        w.analyst.receive(json!({ "accept": true, "build": "v2" })).await.unwrap();
    }
    assert_eq!(w.admin.list(json!({ "search": "w999", "build": "v2" })).await.len(), 3);
}

#[tokio::test]
async fn wordy_handoffs_are_all_erased() {
    let w = World::new().await;
    cancel_all(&w, wordy_handoffs(&w).await).await;
    let erasure = w.admin.erase_handoffs(msg! { "labels": { "batch": "7" } }).await.unwrap();
    assert_eq!(erasure.erased, 3);
    assert_eq!(search(&w.admin, "w999").await, NONE);
}

#[tokio::test]
async fn wordy_handoffs_all_expire() {
    let w = World::with(&["--retention", "1h"]).await;
    cancel_all(&w, wordy_handoffs(&w).await).await;
    w.clock.advance(seconds(7200));
    until(async || w.count("SELECT COUNT(*) FROM search").await == 0).await;
    assert_eq!(w.count("SELECT COUNT(*) FROM handoffs").await, 0);
}

#[tokio::test]
async fn a_list_filters_by_the_whole_value_of_a_field() {
    let w = World::new().await;
    let failed = w.begin(json!({ "task": { "id": "t-1", "type": "refund" } })).await;
    assert_eq!(w.admin.list(json!({ "failureCode": "no_stock" })).await, NONE);
    failed.give(json!({ "status": "RESULT_STATUS_FAILED", "failure": { "code": "no_stock", "retryable": false } })).await;
    let other =
        w.analyst.send(json!({ "task": { "id": "t-1 b", "type": "refund b" } })).await.unwrap();
    for filter in [
        json!({ "sender": "supervisor" }),
        json!({ "taskId": "t-1" }),
        json!({ "taskType": "refund" }),
        json!({ "failureCode": "no_stock" }),
    ] {
        assert_eq!(w.admin.list(filter.clone()).await, [failed.id.as_str()], "{filter}");
    }
    assert_eq!(w.admin.list(json!({ "sender": "analyst" })).await, [other.id]);
}

#[tokio::test]
async fn a_list_filters_by_time() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    for (flags, is_found) in [
        (["--since", "1h"], true),
        (["--until", "1h"], false),
        (["--since", "2100-01-01T00:00Z"], false),
        (["--until", "2100-01-01T00:00Z"], true),
    ] {
        assert_eq!(
            w.cli().run(&[&["list"][..], &flags].concat()).await.ok().contains(&id),
            is_found,
            "{flags:?}"
        );
    }
}
