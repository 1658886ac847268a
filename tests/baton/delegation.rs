//! Children and transfers: nothing is dropped, and authority only narrows.

use ErrorReason::*;
use HandoffState::*;
use futures_util::future::join_all;

use crate::support::*;

const TRACEPARENT: &str = "00-5d1c0f3a9b7e4c28a6f2e8d4b0c19a73-a6f2e8d4b0c19a73-01";

fn guarded() -> Value {
    json!({
        "task": { "id": "t", "timeout": "600s" },
        "policy": { "allowedTools": { "values": ["search", "read"] }, "disallowedActions": ["delete"] },
        "budget": { "maxToolCalls": 3, "maxTokens": 100, "maxRetries": 1 },
    })
}

/// A guarded handoff with a trace, which the analyst holds.
async fn guarded_parent(w: &World) -> Held {
    w.supervisor
        .send_handoff(
            msg! { "envelope": envelope(guarded()), "trace": { "traceparent": TRACEPARENT } },
        )
        .await
        .unwrap();
    w.analyst.take().await
}

#[tokio::test]
async fn a_child_cannot_ask_for_more_than_its_parent_has() {
    let w = World::new().await;
    let parent = guarded_parent(&w).await;
    for (fields, text) in [
        (
            json!({ "policy": { "allowedTools": { "values": ["read", "shell"] } } }),
            "the tool \"shell\"",
        ),
        (json!({ "policy": { "scopes": { "values": ["mail"] } } }), "the scope \"mail\""),
        (json!({ "policy": { "classification": "CLASSIFICATION_PUBLIC" } }), "classification"),
        (json!({ "budget": { "maxToolCalls": 4 } }), "max_tool_calls"),
        (json!({ "task": { "timeout": "601s" } }), "task.timeout"),
    ] {
        refused(parent.lease.send(fields).await, AuthorityExceeded, text);
    }
    assert_eq!(
        (w.admin.list(json!({})).await.len(), w.status(&parent.id).await),
        (1, parent.handoff.clone())
    );
}

#[tokio::test]
async fn a_child_inherits_what_it_leaves_unset() {
    let w = World::new().await;
    let parent = guarded_parent(&w).await;
    let (child, held) =
        (parent.lease.send(json!({ "task": { "id": "t" } })).await.unwrap(), &parent.handoff);
    assert_eq!(
        (&child.policy, &child.policy_checksum, child.budget),
        (&held.policy, &held.policy_checksum, held.budget)
    );
    assert_eq!(
        (child.deadline, &child.trace, &child.parent_id),
        (held.deadline, &held.trace, &held.id)
    );
    assert_eq!((child.lineage[0].agent.as_str(), child.policy_checksum.len()), ("analyst", 64));
}

#[tokio::test]
async fn a_child_can_narrow_its_policy() {
    let w = World::new().await;
    let parent = guarded_parent(&w).await;
    let child = parent.lease.send(json!({ "task": { "id": "t" } })).await.unwrap();
    let narrower = json!({ "policy": { "allowedTools": { "values": ["read"] }, "disallowedActions": ["mail"] } });
    let narrower = w
        .analyst
        .send_handoff(msg! { "envelope": envelope(narrower), "leaseToken": parent.token })
        .await
        .unwrap()
        .handoff
        .unwrap();
    assert_eq!(narrower.policy.unwrap().disallowed_actions, ["mail", "delete"]);
    assert_ne!(narrower.policy_checksum, child.policy_checksum);
    assert_eq!(w.supervisor.list(json!({ "parentId": parent.id })).await, [narrower.id, child.id]);
}

#[tokio::test]
async fn a_tree_shares_one_budget_however_many_spend_at_once() {
    let w = World::new().await;
    let parent = w.begin(guarded()).await;
    join_all((0..4).map(|_| parent.lease.send(json!({})))).await;
    let children = join_all((0..4).map(|_| w.analyst.take())).await;
    let answers = join_all(
        children.iter().flat_map(|child| ["1", "2"].map(|id| child.authorize("read", "", id))),
    )
    .await;
    assert_eq!(answers.iter().filter(|answer| answer.decision() == ToolDecision::Allow).count(), 3);
    let states = join_all(children[..3].iter().map(|child| child.fail("no"))).await;
    assert_eq!(states.iter().filter(|state| **state == Queued).count(), 1);

    let left = children[3]
        .report(json!({ "usage": { "inputTokens": 150 } }))
        .await
        .unwrap()
        .remaining_budget
        .unwrap();
    assert_eq!(
        (left.max_tokens, left.max_tool_calls, left.max_retries),
        (Some(0), Some(0), Some(0))
    );
    refused(parent.lease.send(json!({})).await, BudgetSpent, "max_tokens");
    assert_eq!(children[3].submit("the result in hand").await.unwrap().state(), Completed);
    let spend = w.status(&parent.id).await.spend.unwrap();
    assert_eq!(
        (spend.retries, spend.usage.unwrap().tool_calls, spend.usage.unwrap().input_tokens),
        (1, 3, 150)
    );
}

/// Four held handoffs, each the child of the one before, which is as deep as the server allows.
async fn deepest_chain() -> (World, Vec<Held>) {
    let w = World::with(&["--max-depth", "3"]).await;
    let mut chain = vec![w.begin(json!({})).await];
    for depth in 0..3 {
        chain[depth].lease.send(json!({})).await.unwrap();
        chain.push(w.analyst.take().await);
    }
    (w, chain)
}

#[tokio::test]
async fn depth_is_bounded() {
    let (_w, chain) = deepest_chain().await;
    refused(chain[3].lease.send(json!({})).await, LimitExceeded, "max_depth");
}

#[tokio::test]
async fn an_end_cancels_every_descendant() {
    let (w, chain) = deepest_chain().await;
    w.supervisor.cancel(&chain[0].id).await.unwrap();
    for held in &chain[1..] {
        let ended = w.supervisor.status(&held.id).await.unwrap();
        assert_eq!((ended.state(), ended.reason()), (Canceled, EventReason::ParentEnded));
        assert!(held.report(json!({})).await.unwrap().stop);
    }
    refused(chain[0].lease.send(json!({})).await, LeaseLost, "canceled");
}

#[tokio::test]
async fn a_parent_that_lets_go_is_woken_when_its_children_need_it() {
    let w = World::new().await;
    let helper = w.admin.register("helper").await;
    let parent = w.begin(json!({})).await;
    let send = async |held: &Held, key: &str| {
        let request = msg! { "envelope": envelope(json!({ "route": { "agent": "helper" } })), "idempotencyKey": key };
        held.lease.send_handoff(request).await.unwrap().handoff.unwrap().id
    };
    let ids = [send(&parent, "a").await, send(&parent, "b").await];
    assert_eq!(parent.wait_for(WaitFor::Children).await, Waiting);
    refused(w.analyst.cancel(&ids[0]).await, PermissionDenied, "current holder");
    helper.take().await.submit("first").await.unwrap();
    assert_eq!(w.status(&parent.id).await.state(), Waiting);
    helper
        .take()
        .await
        .give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Which?" }))
        .await;

    let parent = w.analyst.take().await;
    assert_eq!(
        parent.delivery.children.iter().map(ChildSummary::state).collect::<Vec<_>>(),
        [Completed, NeedsInput]
    );
    assert_eq!(send(&parent, "a").await, ids[0]);
    assert_eq!(parent.wait_for(WaitFor::Children).await, NeedsInput, "one question wakes it once");
    w.supervisor
        .provide_input(
            msg! { "handoffId": parent.id, "questionNumber": 1, "parts": [{ "text": "This" }] },
        )
        .await
        .unwrap();
    assert_eq!(w.analyst.take().await.wait_for(WaitFor::Children).await, Waiting);
    helper
        .take()
        .await
        .give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Or?" }))
        .await;
    let parent = w.analyst.take().await;
    parent
        .lease
        .provide_input(
            msg! { "handoffId": ids[1], "questionNumber": 2, "parts": [{ "text": "That" }] },
        )
        .await
        .unwrap();
    assert_eq!(parent.wait_for(WaitFor::Children).await, Waiting);
    helper.take().await.submit("second").await.unwrap();
    let parent = w.analyst.take().await;
    assert_eq!(
        (parent.handoff.attempt, output(&parent.lease.status(&ids[1]).await.unwrap())),
        (1, "second")
    );
    assert_eq!(parent.wait_for(WaitFor::Children).await, Queued);
}

/// A transfer to `billing` that allows these tools.
fn transfer(tools: Value) -> TransferHandoffRequest {
    msg! {
        "routes": [{ "agent": "billing" }],
        "transfer": { "summary": "it is about money", "state": { "currentStep": "refund" } },
        "policy": { "allowedTools": { "values": tools } },
        "requestId": "once",
    }
}

/// A server that allows one transfer, the agent `billing`, and a guarded handoff that is held.
async fn before_a_transfer() -> (World, Client, Held) {
    let w = World::with(&["--max-transfers", "1"]).await;
    let billing = w.admin.register("billing").await;
    let first = w.begin(guarded()).await;
    (w, billing, first)
}

#[tokio::test]
async fn a_transfer_cannot_widen_the_policy() {
    let (_w, _, first) = before_a_transfer().await;
    refused(
        first.lease.transfer_handoff(transfer(json!(["shell"]))).await,
        AuthorityExceeded,
        "shell",
    );
    first.lease.transfer_handoff(transfer(json!(["read"]))).await.unwrap();
}

#[tokio::test]
async fn a_transfer_lets_another_agent_finish_for_the_same_sender() {
    let (w, billing, first) = before_a_transfer().await;
    for _ in 0..2 {
        first.lease.transfer_handoff(transfer(json!(["read"]))).await.unwrap();
    }
    refused(first.submit("late").await, LeaseLost, "queued");
    let second = billing.take().await;
    assert_eq!(
        second.delivery.transfer.as_ref().unwrap().state.as_ref().unwrap().current_step,
        "refund"
    );
    assert_eq!(second.handoff.lineage[0].summary, "it is about money");
    second.submit("refunded").await.unwrap();
    assert_eq!(output(&w.supervisor.status(&first.id).await.unwrap()), "refunded");
}

#[tokio::test]
async fn a_transfer_hands_the_children_over_under_the_narrower_policy() {
    let (_w, billing, first) = before_a_transfer().await;
    let child = first.lease.send(json!({})).await.unwrap().id;
    first.lease.transfer_handoff(transfer(json!(["read"]))).await.unwrap();
    billing.take().await;
    assert_eq!(
        billing.status(&child).await.unwrap().policy.unwrap().allowed_tools.unwrap().values,
        ["read"]
    );
    billing.cancel(&child).await.unwrap();
}

#[tokio::test]
async fn transfers_are_bounded() {
    let (_w, billing, first) = before_a_transfer().await;
    first.lease.transfer_handoff(transfer(json!(["read"]))).await.unwrap();
    let second = billing.take().await;
    refused(
        second.lease.transfer_handoff(transfer(json!([]))).await,
        LimitExceeded,
        "max_transfers",
    );
    second.submit("refunded").await.unwrap();
}

#[tokio::test]
async fn a_command_can_wait_for_its_own_agent_at_a_concurrency_of_one() {
    let w = World::new().await;
    let script = r#"n=$(sed 's/.*"payload":\([0-9]*\).*/\1/')
        if [ "$n" = 0 ]; then echo bottom; else echo "$n $(baton send --to analyst --goal Descend --payload $((n - 1)) --output)"; fi"#;
    let _worker = w.cli().spawn(&["work", "--as", "analyst", "--", "sh", "-c", script]);
    let ids =
        [w.send(json!({ "payloadJson": "3" })).await, w.send(json!({ "payloadJson": "1" })).await];
    assert_eq!(
        (output(&w.ready(&ids[0]).await), output(&w.ready(&ids[1]).await)),
        ("3 2 1 bottom\n", "1 bottom\n")
    );
}

#[tokio::test]
async fn a_short_request_from_the_tasks_holder_is_a_transfer() {
    let w = World::new().await;
    let id = w.send(guarded()).await;
    let request = r#"{"task_id": "t", "current_agent": "analyst", "target_agent": "supervisor", "handoff_reason": "not mine"}"#;
    w.cli()
        .run(&[
            "work",
            "--as",
            "analyst",
            "--once",
            "--",
            "baton",
            "send",
            &w.file("request.json", request),
        ])
        .await
        .ok();
    let held = w.supervisor.take().await;
    assert_eq!((held.id, held.delivery.transfer.unwrap().reason), (id, "not mine".into()));
}

#[tokio::test]
async fn a_short_request_that_is_a_transfer_cannot_set_an_expiry() {
    let w = World::new().await;
    let held = w.begin(guarded()).await;
    let request = json!({ "task_id": "t", "target_agent": "supervisor", "expiration_timestamp": "2099-01-01T00:00:00Z" });
    let mut send = w.cli().command(&["send", "-"]);
    send.env("BATON_TOKEN", &held.token).env("BATON_HANDOFF_ID", &held.id);
    finish(&mut send, request.to_string().as_bytes()).await.fails_with("the expiry");
}

/// Moves the clock, and waits until the timers that are due by then have fired.
async fn let_pass(w: &World, period_s: u64) {
    let witness = w.send(json!({ "route": { "agent": "supervisor" }, "task": { "timeout": format!("{}s", period_s - 1) } })).await;
    w.pass(period_s, &witness, EventReason::DeadlinePassed).await;
}

#[tokio::test]
async fn the_default_deadline_stands_still_up_the_tree_during_a_question() {
    let w = World::with(&["--default-timeout", "1h"]).await;
    let root = w.begin(json!({})).await;
    let child = root.lease.send(json!({})).await.unwrap().id;
    root.wait_for(WaitFor::Children).await;
    let held = w
        .analyst
        .receive(json!({ "handoffId": child, "accept": true, "leasePeriod": "9000s" }))
        .await
        .unwrap();
    let_pass(&w, 3000).await;
    held.submit("NEEDS_INPUT: Which day?").await.unwrap();
    let_pass(&w, 90_000).await;
    for (id, state) in [(&root.id, Queued), (&child, NeedsInput)] {
        let handoff = w.status(id).await;
        assert_eq!((handoff.state(), handoff.deadline), (state, None));
    }
    w.admin
        .provide_input(
            msg! { "handoffId": child, "questionNumber": 1, "parts": [{ "text": "Monday" }] },
        )
        .await
        .unwrap();
    let_pass(&w, 400).await;
    assert_eq!(w.status(&root.id).await.state(), Queued);
    w.pass(200, &root.id, EventReason::DeadlinePassed).await;
}

#[tokio::test]
async fn only_the_default_deadline_stands_still_for_an_approval() {
    let w = World::with(&["--default-timeout", "1h"]).await;
    let gated =
        json!({ "policy": { "allowedTools": { "values": ["pay"] }, "approvalRequired": ["pay"] } });
    let mut ids = Vec::new();
    for fields in [json!({}), json!({ "task": { "timeout": "3600s" } })] {
        let held = w.begin(and(gated.clone(), fields)).await;
        held.authorize("pay", "{}", "c").await;
        held.wait_for(WaitFor::Approval).await;
        ids.push(held.id);
    }
    let_pass(&w, 90_000).await;
    assert_eq!(
        (w.status(&ids[0]).await.state(), w.ready(&ids[1]).await.state()),
        (Waiting, Failed)
    );
}

#[tokio::test]
async fn a_wide_tree_goes_on_ending_after_a_restart() {
    let mut w = World::new().await;
    let (parent, clerk) = w.family(json!({})).await;
    parent.child("oldest", json!({})).await.unwrap();
    let oldest = clerk.take().await;
    let send = async |number: u32| parent.child(&number.to_string(), json!({})).await.unwrap();
    futures_util::future::join_all((0..600).map(send)).await;
    w.supervisor.cancel(&parent.id).await.unwrap();
    // It is the last that the slices reach.
    refused(oldest.lease.list_permitted_tools(msg! {}).await, ErrorReason::LeaseLost, "");
    w.stop().await;
    w.start_again().await;
    until(async || w.count("SELECT COUNT(*) FROM handoffs WHERE due_at IS NOT NULL").await == 0)
        .await;
    assert_eq!(
        w.admin.list(json!({ "states": ["HANDOFF_STATE_CANCELED"], "pageSize": 1000 })).await.len(),
        602
    );
}
