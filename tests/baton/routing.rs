//! Capabilities, steps, fallbacks, limits and breakers.

use ErrorReason::*;
use HandoffState::*;
use futures_util::future::join_all;

use crate::support::*;

async fn reader(w: &World, name: &str) -> Client {
    w.admin.register_as(json!({ "name": name, "capabilities": ["ocr"] })).await
}

async fn status_of(w: &World, name: &str) -> AgentStatus {
    w.admin.get_agent(msg! { "name": name }).await.unwrap().agent.unwrap().status.unwrap()
}

async fn nothing_for(agent: &Client) -> bool {
    agent.receive(json!({ "accept": true })).await.is_none()
}

#[tokio::test]
async fn work_rotates_among_the_least_loaded_of_those_that_wait() {
    let w = World::new().await;
    let agents = [("a", reader(&w, "a").await), ("b", reader(&w, "b").await)];
    let (taken, mut takers) = tokio::sync::mpsc::unbounded_channel();
    let mut waiting = [0, 0];
    let mut next = async || {
        for ((name, agent), waiting) in agents.iter().zip(&mut waiting) {
            if std::mem::replace(waiting, 1) == 0 {
                let (agent, taken) = (agent.clone(), taken.clone());
                tokio::spawn(async move {
                    taken.send(agent.receive(json!({ "wait": "60s", "accept": true })).await).ok()
                });
            }
            soon(async { while status_of(&w, name).await.waiting_receivers == 0 {} }).await;
        }
        w.send(to_any("ocr")).await;
        let held: Held = soon(takers.recv()).await.unwrap().unwrap();
        waiting[usize::from(held.handoff.agent == "b")] = 0;
        held
    };
    let mut order = String::new();
    for _ in 0..4 {
        let held = next().await;
        order += &held.handoff.agent;
        held.submit("done").await.unwrap();
    }
    assert_eq!(order, "abab");
    assert_eq!(next().await.handoff.agent, "a");
    for _ in 0..3 {
        let held = next().await;
        assert_eq!(held.handoff.agent, "b");
        held.submit("done").await.unwrap();
    }
    assert_eq!(status_of(&w, "a").await.load, 1);
}

/// The agent `a`, whose role has one tool and no rights.
async fn scanner(w: &World) -> Client {
    w.admin
        .put_role(msg! { "role": { "name": "reader", "tools": { "values": ["scan"] } } })
        .await
        .unwrap();
    w.admin
        .register_as(json!({ "name": "a", "role": "reader", "capabilities": ["ocr", "tables"] }))
        .await
}

/// Asserts that a send is refused for want of an agent, and leaves nothing.
async fn nobody_serves(w: &World, fields: Value, text: &str) {
    refused(w.supervisor.send(fields).await, NoCandidate, text);
    assert!(w.admin.list(json!({})).await.is_empty());
}

#[tokio::test]
async fn a_route_that_nobody_can_serve_says_what_is_missing() {
    let w = World::new().await;
    scanner(&w).await;
    let ocr = |more| and(to_any("ocr"), more);
    let check = async |fields, text| nobody_serves(&w, fields, text).await;
    check(to_any("ocrr"), "did you mean ocr").await;
    check(json!({ "route": { "capabilities": ["ocr"] } }), "analyst lacks [\"ocr\"]").await;
    check(ocr(json!({ "task": { "requiredTools": ["shell"] } })), "a lacks the tool \"shell\"")
        .await;
    check(
        ocr(json!({ "policy": { "classification": "CLASSIFICATION_CONFIDENTIAL" } })),
        "clearance for confidential",
    )
    .await;
    check(
        in_steps(json!([[{ "agent": "a" }, { "capabilities": ["audio"] }]])),
        "steps[0].routes[1]",
    )
    .await;
}

#[tokio::test]
async fn an_agents_description_only_narrows_what_it_serves() {
    let w = World::new().await;
    let a = scanner(&w).await;
    for (description, text) in [
        (json!({ "requiredScopes": ["files:read"] }), "needs the scope \"files:read\""),
        (json!({ "maxContextTokens": 2 }), "a context of 2 tokens"),
        (
            json!({ "capabilities": { "values": ["tables", "audio"] } }),
            "no agent with the capability",
        ),
    ] {
        a.describe_agent(msg! { "description": description }).await.unwrap();
        nobody_serves(&w, to_any("ocr"), text).await;
    }
    nobody_serves(&w, to_any("audio"), "no agent with the capability").await;
    w.send(json!({ "route": null, "task": { "type": "tables" } })).await;
    a.take().await;
}

#[tokio::test]
async fn a_senders_role_bounds_what_it_may_send() {
    let w = World::new().await;
    let a = scanner(&w).await;
    let narrow = w
        .admin
        .with_role("narrow", json!({ "rights": ["RIGHT_START"], "sendTo": { "values": ["a"] } }))
        .await;
    refused(narrow.send(json!({})).await, NoCandidate, "may send to");
    refused(a.send(json!({})).await, PermissionDenied, "`start`");
    assert!(w.admin.list(json!({})).await.is_empty());
}

#[tokio::test]
async fn an_agent_that_is_registered_later_gets_the_work_that_waits() {
    let w = World::new().await;
    reader(&w, "offline").await;
    let id = w.send(to_any("ocr")).await;
    assert_eq!(status_of(&w, "offline").await.queued, 1);
    assert_eq!(reader(&w, "late").await.take().await.id, id);
}

/// A handoff with a schema, whose first step has given text, and its second step.
async fn at_second_step(w: &World) -> (String, Held) {
    let a = reader(w, "a").await;
    let id = w
        .send(and(
            in_steps(json!([[{ "capabilities": ["ocr"] }], [{ "agent": "analyst" }]])),
            with_schema(),
        ))
        .await;
    let first = a.take().await;
    assert_eq!(
        (
            first.handoff.steps_left,
            first.give(json!({ "outputText": "two errors", "summary": "read it" })).await
        ),
        (1, Queued)
    );
    (id, w.analyst.take().await)
}

#[tokio::test]
async fn each_step_gets_the_last_ones_result() {
    let w = World::new().await;
    let (_, second) = at_second_step(&w).await;
    assert_eq!(second.delivery.previous_result.as_ref().unwrap().summary, "read it");
}

#[tokio::test]
async fn the_contract_holds_for_the_final_step_only() {
    let w = World::new().await;
    let (_, second) = at_second_step(&w).await;
    let refusal = second.submit("two errors").await.unwrap().refusal.unwrap();
    assert_eq!(refusal.kind(), RefusalKind::NoJson);
}

#[tokio::test]
async fn a_redrive_resumes_at_the_step_that_failed() {
    let w = World::new().await;
    let (id, second) = at_second_step(&w).await;
    second
        .give(json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": false } }))
        .await;

    let again =
        w.supervisor.redrive_handoff(msg! { "handoffId": id }).await.unwrap().handoff.unwrap().id;
    let second = w.analyst.take().await;
    assert_eq!(second.delivery.previous_result.as_ref().unwrap().summary, "read it");
    second.submit(r#"{"n": 2}"#).await.unwrap();
    let lineage = w.ready(&again).await.lineage;
    assert_eq!(
        lineage.iter().map(|entry| entry.agent.as_str()).collect::<Vec<_>>(),
        ["a", "analyst"]
    );
}

/// Fields with a schema, three routes of one attempt each, and then this fixed result.
fn falling_back_to(text: &str) -> Value {
    let routes = in_steps(
        json!([[{ "agent": "supervisor", "pickupTimeout": "30s" }, { "agent": "a" }, { "agent": "analyst" }]]),
    );
    let fixed = json!({ "delivery": { "retry": { "maxAttempts": 1 }, "fallbackResult": { "outputJson": text } } });
    and(and(routes, with_schema()), fixed)
}

#[tokio::test]
async fn a_fixed_result_must_fit_the_contract() {
    let w = World::new().await;
    reader(&w, "a").await;
    refused(
        w.supervisor.send(falling_back_to(r#"{"n": "0"}"#)).await,
        InvalidRequest,
        "fallback_result",
    );
}

#[tokio::test]
async fn routes_fall_back_in_order_down_to_the_fixed_result() {
    let w = World::new().await;
    let a = reader(&w, "a").await;
    for last_succeeds in [true, false] {
        let id = w.send(falling_back_to(r#"{"n": 0}"#)).await;
        assert!(nothing_for(&a).await);
        w.pass(31, &id, EventReason::PickupTimedOut).await;
        assert_eq!(a.take().await.fail("no").await, Queued);
        let last = w.analyst.take().await;
        if last_succeeds {
            last.submit(r#"{"n":1}"#).await.unwrap().state()
        } else {
            last.fail("no").await
        };
        let ended = w.ready(&id).await;
        let expected =
            if last_succeeds { (Completed, r#"{"n":1}"#) } else { (Partial, r#"{"n": 0}"#) };
        assert_eq!(
            ((ended.state(), output(&ended)), ended.disposition()),
            (expected, Disposition::Fallback)
        );
    }
}

#[tokio::test]
async fn a_retry_goes_first_to_an_agent_that_has_not_failed_it() {
    let w = World::new().await;
    let (a, b) = (reader(&w, "a").await, reader(&w, "b").await);
    w.send(to_any("ocr")).await;
    a.take().await.fail("no").await;
    assert!(nothing_for(&a).await);
    b.take().await.fail("no").await;
    w.clock.advance(seconds(6));
    assert_eq!(a.take().await.handoff.attempt, 3);
}

#[tokio::test]
async fn an_agents_limit_spares_only_what_its_own_work_waits_for() {
    let w = World::new().await;
    w.cli().run(&["agent", "set", "analyst", "--max-concurrent", "2"]).await.ok();
    let ids = join_all((0..6).map(|_| w.send(json!({})))).await;
    let taken = join_all((0..6).map(|_| w.analyst.receive(json!({ "accept": true })))).await;
    let [first, second] = &taken.into_iter().flatten().collect::<Vec<_>>()[..] else {
        panic!("the limit is 2")
    };
    let queued = ids.iter().find(|id| ![&first.id, &second.id].contains(id)).unwrap();
    refused(
        w.analyst.with_patience(seconds(0)).receive_handoff(msg! { "handoffId": queued }).await,
        Overloaded,
        "2 leases",
    );

    let child = first.lease.send(json!({})).await.unwrap().id;
    let held = w.analyst.take().await;
    assert!(held.id == child && nothing_for(&w.analyst).await);
    held.submit("done").await.unwrap();
    tokio::join!(w.analyst.take(), async { second.submit("done").await.unwrap() });
    assert!(nothing_for(&w.analyst).await);
}

#[tokio::test]
async fn the_others_finish_a_failing_agents_work_once_its_breaker_opens() {
    const TASKS: u32 = 60;
    let w = World::with(&["--breaker-cooldown", "10m", "--default-lease", "1h"]).await;
    let agents = [reader(&w, "bad").await, reader(&w, "b").await, reader(&w, "c").await];
    let ids = join_all((0..TASKS).map(|_| w.send(to_any("ocr")))).await;
    let serve = async |agent: &Client| loop {
        let held = agent.take().await;
        if held.handoff.agent == "bad" {
            held.fail("broken").await
        } else {
            held.submit("done").await.unwrap().state()
        };
    };
    let ended = tokio::select! {
        _ = join_all(agents.iter().map(serve)) => unreachable!(),
        ended = join_all(ids.iter().map(|id| w.ready(id))) => ended,
    };
    assert!(ended.iter().all(|handoff| handoff.state() == Completed));
    assert_eq!(ended.iter().map(|handoff| handoff.attempt).sum::<u32>(), TASKS + 5);
    assert_eq!(status_of(&w, "bad").await.breaker(), BreakerState::Open);
}

#[tokio::test]
async fn no_change_strands_a_later_route_or_step() {
    let w = World::new().await;
    reader(&w, "a").await;
    let id = w
        .send(in_steps(
            json!([[{ "agent": "a" }, { "agent": "analyst" }], [{ "agent": "supervisor" }]]),
        ))
        .await;
    w.admin.delete_agent(msg! { "name": "a" }).await.unwrap();
    let held = w.analyst.take().await;
    assert_eq!(held.id, id);
    w.supervisor
        .describe_agent(msg! { "description": { "inputSchemas": { "*": r#"{"type": "null"}"# } } })
        .await
        .unwrap();
    let transfer = msg! { "routes": [{ "agent": "analyst" }], "transfer": { "payloadJson": "1" } };
    refused(held.lease.transfer_handoff(transfer).await, InvalidPayload, "a later step");
}
