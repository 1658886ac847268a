//! A reviewer gates the result.

use HandoffState::*;

use crate::support::*;

fn reviewed_by(reviewer: Value) -> Value {
    and(
        with_schema(),
        json!({ "returnContract": { "acceptanceCriteria": ["It counts warnings too"], "reviewer": reviewer }, "budget": { "maxTokens": 10 } }),
    )
}

#[tokio::test]
async fn a_draft_goes_back_with_feedback_until_it_is_approved() {
    let w = World::new().await;
    let editor = w.admin.register("editor").await;
    let held = w.begin(reviewed_by(json!({ "agent": "editor" }))).await;
    assert_eq!(held.submit(r#"{"n": 1}"#).await.unwrap().state(), InReview);
    assert_eq!(w.status(&held.id).await.result, None);

    let review = editor.take().await;
    let asked: Value =
        serde_json::from_str(&review.delivery.envelope.as_ref().unwrap().payload_json).unwrap();
    assert_eq!(
        (&asked["draft"], &asked["criteria"]),
        (&json!({ "n": 1 }), &json!(["It counts warnings too"]))
    );
    assert_eq!(
        (review.handoff.deadline, &review.handoff.policy_checksum),
        (held.handoff.deadline, &held.handoff.policy_checksum)
    );
    let refusal = review.submit(r#"{"verdict": "revise"}"#).await.unwrap().refusal.unwrap();
    assert_eq!(refusal.kind(), RefusalKind::Schema);
    review.give(json!({ "outputJson": r#"{"verdict": "revise", "feedback": "One warning is missing"}"#, "usage": { "inputTokens": 999 } })).await;

    let again = w.analyst.take().await;
    assert!(
        again.handoff.failures[0].message.contains("One warning is missing")
            && again.delivery.draft.is_some()
    );
    again.submit(r#"{"n": 2}"#).await.unwrap();
    editor.take().await.submit(r#"{"verdict": "approve", "score": 0.9}"#).await.unwrap();
    let done = w.ready(&held.id).await;
    assert_eq!((done.state(), done.attempt, output(&done)), (Completed, 2, r#"{"n":2}"#));
    assert_eq!(done.result.unwrap().review_score, Some(0.9));
}

/// A handoff that `a` has drafted, and the agents `a` and `b`, which both write and review.
async fn drafted(w: &World) -> (String, Vec<Client>) {
    let mut agents = Vec::new();
    for name in ["a", "b"] {
        agents.push(w.admin.register_as(json!({ "name": name, "capabilities": ["write"] })).await);
    }
    let id = w.send(and(to_any("write"), reviewed_by(json!({ "capabilities": ["write"] })))).await;
    agents[0].take().await.submit(r#"{"n": 1}"#).await.unwrap();
    (id, agents)
}

#[tokio::test]
async fn nobody_reviews_their_own_work() {
    let w = World::new().await;
    refused(
        w.supervisor.send(reviewed_by(json!({ "agent": "analyst" }))).await,
        ErrorReason::NoCandidate,
        "review",
    );
    let (_, agents) = drafted(&w).await;
    assert!(agents[0].receive(json!({})).await.is_none());
    let review = agents[1].take().await;
    refused(
        review.lease.transfer_handoff(msg! { "routes": [{ "agent": "a" }] }).await,
        ErrorReason::NoCandidate,
        "review",
    );
}

#[tokio::test]
async fn without_a_verdict_the_draft_is_partial() {
    let w = World::new().await;
    let (id, agents) = drafted(&w).await;
    let review = agents[1].take().await;
    review
        .give(json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": false } }))
        .await;
    let ended = w.ready(&id).await;
    assert_eq!(
        (ended.state(), ended.reason(), output(&ended)),
        (Partial, EventReason::NoVerdict, r#"{"n":1}"#)
    );
}

#[tokio::test]
async fn a_draft_that_the_sender_takes_is_reviewed_too() {
    let w = World::new().await;
    w.admin.register("editor").await;
    let held = w
        .begin(and(
            reviewed_by(json!({ "agent": "editor" })),
            json!({ "returnContract": { "minConfidence": 0.9 } }),
        ))
        .await;
    assert_eq!(held.submit(r#"{"n": 1, "confidence": 0.5}"#).await.unwrap().state(), NeedsInput);
    w.cli().run(&["answer", &held.id, "--accept-draft"]).await.ok();
    assert_eq!(w.status(&held.id).await.state(), InReview);
    assert_eq!(w.pass(25 * 3600, &held.id, EventReason::NoVerdict).await.state(), Partial);
}

#[tokio::test]
async fn delegation_cannot_give_a_review_to_whoever_did_the_work() {
    let w = World::new().await;
    let editor = w.admin.register_as(json!({ "name": "editor", "capabilities": ["edit"] })).await;
    let edited = || reviewed_by(json!({ "capabilities": ["edit"] }));
    refused(
        w.supervisor.send(and(to_any("edit"), edited())).await,
        ErrorReason::NoCandidate,
        "review",
    );
    let held = w.begin(edited()).await;
    refused(held.lease.send(to_any("edit")).await, ErrorReason::NoCandidate, "review");

    let helper = w.admin.register_as(json!({ "name": "helper", "capabilities": ["edit"] })).await;
    held.lease.send(to_any("edit")).await.unwrap();
    helper.take().await.submit("1").await.unwrap();
    held.submit(r#"{"n": 1}"#).await.unwrap();
    assert!(helper.receive(json!({})).await.is_none());
    refused(editor.take().await.lease.send(json!({})).await, ErrorReason::NoCandidate, "review");
}

#[tokio::test]
async fn a_childs_review_is_held_to_the_ancestors_budget() {
    let w = World::new().await;
    let editor = w.admin.register("editor").await;
    let fields = json!({ "budget": { "maxToolCalls": 1 }, "policy": { "allowedTools": { "values": ["read"] } } });
    let root = w.begin(fields).await;
    root.lease
        .send(json!({ "returnContract": { "reviewer": { "agent": "editor" } } }))
        .await
        .unwrap();
    w.analyst.take().await.submit("A draft").await.unwrap();
    let review = editor.take().await;
    assert_eq!(review.authorize("read", "{}", "1").await.decision(), ToolDecision::Allow);
    for held in [&review, &root] {
        assert_eq!(
            held.authorize("read", "{}", "2").await.denial_reason(),
            DenialReason::BudgetSpent
        );
    }
}
