//! What a run cost.

use crate::support::*;

/// A run that costs 1.004321 over attempts, a child, a redrive and a review. Gives the first attempt
/// and the last.
async fn costly_run(w: &World) -> (Held, Held) {
    let reviewer = w.admin.register("reviewer").await;
    let (first, clerk) =
        w.family(json!({ "returnContract": { "reviewer": { "agent": "reviewer" } } })).await;
    first.pay(1).await;
    first.fail("broken").await;
    let second = w.analyst.take().await;
    second.child("a", json!({})).await.unwrap();
    let child = clerk.take().await;
    child.pay(20).await;
    child.submit("ok").await.unwrap();
    second.give_up().await;
    let third = w.redrive(&second.id).await;
    third.child("a", json!({})).await.unwrap();
    third.pay(300).await;
    third.submit("done").await.unwrap();
    let review = reviewer.take().await;
    review.pay(1_004_000).await;
    review.submit(r#"{"verdict":"approve"}"#).await.unwrap();
    (first, third)
}

#[tokio::test]
async fn all_the_work_of_a_run_counts_in_its_cost() {
    let w = World::new().await;
    let (first, third) = costly_run(&w).await;
    let usage = json!({ "input_tokens": 40, "cost_micros": 1_004_321 });
    let packet = w.cli().run(&["wait", &first.id]).await.json();
    assert_eq!(
        packet["execution_log"]["run_usage"],
        json!({ "total": usage, "models": [{ "model": "tiny", "usage": usage }] })
    );
    assert!(
        w.cli().run(&["status", &third.id]).await.ok().contains("tiny: cost 1.004321, tokens 40")
    );
}

#[tokio::test]
async fn statistics_have_the_cost_of_a_whole_run() {
    let w = World::new().await;
    let (first, _) = costly_run(&w).await;
    w.ready(&first.id).await;
    assert!(w.cli().run(&["stats"]).await.ok().contains("cost 1.004321."));
    let statistics = w.admin.get_statistics(msg! {}).await.unwrap();
    assert_eq!(
        [statistics.agents[0].run_cost_micros, statistics.models[0].cost_micros],
        [1_004_321; 2]
    );
}

#[tokio::test]
async fn metrics_have_the_cost_of_a_whole_run() {
    let w = World::new().await;
    let (first, _) = costly_run(&w).await;
    w.ready(&first.id).await;
    let metrics = web()
        .get(w.http_url("/metrics"))
        .bearer_auth(&w.admin_token)
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    for line in [
        r#"baton_model_cost_micros_total{namespace="default",model="tiny"} 1004321"#,
        r#"baton_cost_micros_total{namespace="default",agent="analyst"} 301"#,
        r#"baton_run_cost_micros_count{namespace="default",agent="analyst"} 2"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

#[tokio::test]
async fn a_repeated_report_counts_once() {
    let w = World::new().await;
    let add = async |held: &Held, fields| {
        held.lease
            .add_usage(message(and(json!({ "usage": { "costMicros": 7 } }), fields)))
            .await
            .unwrap();
    };
    let first = w.begin(json!({})).await;
    for fields in
        [json!({ "requestId": "r" }), json!({ "requestId": "r" }), json!({ "key": "call-1" })]
    {
        add(&first, fields).await;
    }
    first.give_up().await;
    let second = w.redrive(&first.id).await;
    add(&second, json!({ "key": "call-1" })).await;
    assert_eq!(run_cost(&w.status(&second.id).await), 14);
}

#[tokio::test]
async fn every_run_of_a_command_that_is_repaired_counts() {
    let w = World::new().await;
    let id = w.send(with_schema()).await;
    let packet = json!({
        "packet_schema": "handoff-result/v1",
        "result": { "summary": "no JSON" },
        "execution_log": { "token_usage": { "input": 550 } },
    });
    let script = format!("baton usage --cost-micros 2; echo '{packet}'");
    w.cli().run(&["work", "--as", "analyst", "--once", "--", "sh", "-ec", &script]).await;
    let total = w.status(&id).await.run_usage.unwrap().total.unwrap();
    assert_eq!((total.input_tokens, total.cost_micros), (1650, 6));
}

#[tokio::test]
async fn max_cost_only_narrows() {
    let w = World::new().await;
    let (parent, _) = w.family(json!({ "budget": { "maxCost": 100 } })).await;
    refused(
        parent.child("a", json!({ "budget": { "maxCost": 101 } })).await,
        ErrorReason::AuthorityExceeded,
        "max_cost",
    );
    assert_eq!(parent.child("b", json!({})).await.unwrap().budget.unwrap().max_cost, Some(100));
}

#[tokio::test]
async fn a_spent_max_cost_stops_only_work_that_has_not_begun() {
    let w = World::new().await;
    let (parent, clerk) = w.family(json!({ "budget": { "maxCost": 100 } })).await;
    parent.child("a", json!({})).await.unwrap();
    let child = clerk.take().await;
    child.pay(100).await;
    assert_eq!(child.submit("ok").await.unwrap().state(), HandoffState::Completed);
    refused(parent.child("b", json!({})).await, ErrorReason::BudgetSpent, "max_cost");
    assert_eq!(parent.child("a", json!({})).await.unwrap().state(), HandoffState::Completed);
    assert_eq!(parent.fail("broken").await, HandoffState::Failed);
}

#[tokio::test]
async fn money_is_never_a_fraction() {
    let w = World::new().await;
    let ran =
        w.cli().run(&["send", "--to", "analyst", "--goal", "Count", "--max-cost", "2.50"]).await;
    assert!(ran.code == Some(2) && ran.err.contains("millionths"), "{}", ran.err);
}
