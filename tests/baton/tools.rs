//! Calls to tools, and approvals.

use DenialReason::*;
use ToolDecision::{Allow, PendingApproval};

use crate::support::*;

fn refunding() -> Value {
    json!({
        "task": { "timeout": "172800s" },
        "policy": {
            "allowedTools": { "values": ["read", "refund", "delete", "shell"] },
            "disallowedActions": ["delete"],
            "approvalRequired": ["refund"],
        },
    })
}

#[tokio::test]
async fn a_call_is_denied_unless_everything_allows_it() {
    let w = World::new().await;
    w.admin.put_role(msg! { "role": { "name": "default", "rights": ["RIGHT_START"], "tools": { "values": ["read", "delete", "mail"] } } }).await.unwrap();
    assert_eq!(
        w.begin(json!({})).await.authorize("read", "", "1").await.denial_reason(),
        NotInPolicy
    );
    let held = w.begin(and(refunding(), json!({ "budget": { "maxToolCalls": 1 } }))).await;
    for (tool, reason) in [("delete", Disallowed), ("mail", NotInPolicy), ("shell", NotInRole)] {
        let answer = held.authorize(tool, "{}", tool).await;
        assert_eq!((answer.decision(), answer.denial_reason()), (ToolDecision::Deny, reason));
    }
    for _ in 0..2 {
        assert_eq!(held.authorize("read", "{}", "1").await.decision(), Allow);
    }
    assert_eq!(held.authorize("read", "[1]", "1").await.denial_reason(), BudgetSpent);
    held.give(json!({ "usage": { "toolCalls": 1 } })).await;
    assert_eq!(w.status(&held.id).await.spend.unwrap().usage.unwrap().tool_calls, 1);
    assert_eq!(held.authorize("read", "{}", "1").await.denial_reason(), NoLease);
    refused(
        w.supervisor
            .send(and(refunding(), json!({ "policy": { "approvalRequired": ["Refund"] } })))
            .await,
        ErrorReason::InvalidRequest,
        "did you mean",
    );
    assert_eq!(
        w.analyst.authorize_tool_call(msg! { "tool": "read" }).await.unwrap().denial_reason(),
        NoLease
    );
    assert_eq!(
        w.admin
            .history(&held.id)
            .await
            .iter()
            .filter(|event| event.content.as_ref().is_some_and(|c| c.tool_call.is_some()))
            .count(),
        5
    );
}

/// An approver, a held handoff, and the answer to its call `a`, which needs an approval.
async fn asking_to_refund(w: &World) -> (Client, Held, AuthorizeToolCallResponse) {
    let manager = w.admin.with_role("manager", json!({ "rights": ["RIGHT_APPROVE"] })).await;
    let held = w.begin(refunding()).await;
    let asked = held.authorize("refund", r#"{"order": 1, "sum": 20}"#, "a").await;
    (manager, held, asked)
}

/// The same, once the approval is given and the work is held again.
async fn approved_refund(w: &World) -> (Client, Held) {
    let (manager, held, asked) = asking_to_refund(w).await;
    assert_eq!(held.wait_for(WaitFor::Approval).await, HandoffState::Waiting);
    w.cli()
        .run(&["approvals", "approve", &asked.approval_id, "--as", "manager", "--note", "fine"])
        .await
        .ok();
    (manager, w.analyst.take().await)
}

/// The same in a second attempt. In the first, the call `c` used the approval, and `b` and `d` asked
/// for others.
async fn retried_refund(w: &World) -> (Client, Held) {
    let (manager, held) = approved_refund(w).await;
    for (sum, call_id) in [(2000, "b"), (20, "c"), (20, "d")] {
        held.authorize("refund", &format!(r#"{{"order": 1, "sum": {sum}}}"#), call_id).await;
    }
    held.fail("crashed").await;
    (manager, w.analyst.take().await)
}

#[tokio::test]
async fn an_approval_can_come_the_next_morning() {
    let mut w = World::new().await;
    let (manager, held, asked) = asking_to_refund(&w).await;
    assert_eq!(
        (asked.decision(), &held.authorize("refund", r#"{"order": 1, "sum": 20}"#, "a").await),
        (PendingApproval, &asked)
    );
    assert_eq!(held.wait_for(WaitFor::Approval).await, HandoffState::Waiting);
    w.stop().await;
    w.clock.advance(seconds(16 * 3600));
    w.start_again().await;

    assert!(
        w.cli()
            .run(&["approvals", "--as", "manager"])
            .await
            .ok()
            .contains(r#"{"order": 1, "sum": 20}"#)
    );
    w.cli()
        .run(&["approvals", "approve", &asked.approval_id, "--as", "manager", "--note", "fine"])
        .await
        .ok();
    refused(
        manager.decide_approval(msg! { "approvalId": asked.approval_id }).await,
        ErrorReason::WrongState,
        "approved already",
    );
    let held = w.analyst.take().await;
    assert_eq!((held.handoff.attempt, held.handoff.approvals[0].approver.as_str()), (1, "manager"));
    let call = held.authorize("refund", r#"{"sum": 20, "order": 1}"#, "c").await;
    assert_eq!(call.decision(), Allow);
}

#[tokio::test]
async fn an_approval_serves_one_call() {
    let w = World::new().await;
    let (_, held) = approved_refund(&w).await;
    assert_eq!(
        held.authorize("refund", r#"{"order": 1, "sum": 2000}"#, "b").await.decision(),
        PendingApproval
    );
    for (call_id, expected) in [("c", Allow), ("c", Allow), ("d", PendingApproval)] {
        assert_eq!(
            held.authorize("refund", r#"{"sum": 20, "order": 1}"#, call_id).await.decision(),
            expected
        );
    }
    let cut = held.submit(r#"{"packet_schema": "handoff-result/v1""#).await.unwrap();
    assert_eq!(cut.refusal.unwrap().kind(), RefusalKind::Truncated);
    assert_eq!(
        held.authorize("refund", r#"{"sum": 20, "order": 1}"#, "c").await.denial_reason(),
        ApprovalUsed
    );
}

#[tokio::test]
async fn a_used_approval_stays_used_in_the_next_attempt() {
    let w = World::new().await;
    let (_, held) = retried_refund(&w).await;
    assert_eq!(
        (held.handoff.approvals[0].state(), held.handoff.approvals[0].call_id.as_str()),
        (ApprovalState::Used, "c")
    );
    assert_eq!(
        held.authorize("refund", r#"{"order": 1, "sum": 20}"#, "c").await.denial_reason(),
        ApprovalUsed
    );
}

#[tokio::test]
async fn pending_approvals_are_listed_in_pages() {
    let w = World::new().await;
    let (manager, _) = retried_refund(&w).await;
    let page = manager.list_approvals(msg! { "pageSize": 1 }).await.unwrap();
    let rest = manager.list_approvals(msg! { "pageToken": page.next_page_token }).await.unwrap();
    assert_eq!(
        [&page, &rest].map(|page| page
            .approvals
            .iter()
            .map(|a| a.call_id.as_str())
            .collect::<String>()),
        ["b", "d"]
    );
}

#[tokio::test]
async fn decided_approvals_outlast_a_redrive() {
    let w = World::new().await;
    let (manager, held) = retried_refund(&w).await;
    let page = manager.list_approvals(msg! { "pageSize": 1 }).await.unwrap();
    w.cli().run(&["approvals", "deny", &page.approvals[0].id]).await.ok();
    assert_eq!(
        held.authorize("refund", r#"{"order": 1, "sum": 2000}"#, "b").await.denial_reason(),
        ApprovalDenied
    );

    held.give(json!({ "status": "RESULT_STATUS_PARTIAL" })).await;
    w.cli().run(&["redrive", &held.id]).await.ok();
    let held = w.analyst.take().await;
    assert_eq!(
        held.handoff.approvals.iter().map(Approval::state).collect::<Vec<_>>(),
        [ApprovalState::Used, ApprovalState::Denied]
    );
    assert_eq!(
        held.authorize("refund", r#"{"order": 1, "sum": 20}"#, "c").await.denial_reason(),
        ApprovalUsed
    );
}

#[tokio::test]
async fn a_requester_cannot_approve_its_own_call() {
    let w = World::new().await;
    let clerk = w.admin.with_role("clerk", json!({ "rights": ["RIGHT_APPROVE"] })).await;
    w.send(and(refunding(), json!({ "route": { "agent": "clerk" } }))).await;
    let held = clerk.take().await;
    let id = held.authorize("refund", "", "a").await.approval_id;
    for (client, text) in [
        (&clerk, "other than its requester"),
        (&held.lease, "`approve`"),
        (&w.supervisor, "`approve`"),
    ] {
        refused(
            client.decide_approval(msg! { "approvalId": id, "approve": true }).await,
            ErrorReason::PermissionDenied,
            text,
        );
    }
}

#[tokio::test]
async fn the_support_desk_example_runs() {
    let (home, address) = (tempfile::tempdir().unwrap(), own_address());
    let mut script = Cli::new(home.path(), &address).program("examples/support/run.sh");
    let shown = finish(script.env("BATON_LISTEN", &address), b"").await.ok();
    let mut rest = shown.as_str();
    for text in [
        "transferred",
        "approval requested",
        "approval granted",
        "tool call allowed",
        "review sent back",
        "review approved",
        "refunds made: 1",
        "verified",
    ] {
        rest = rest
            .split_once(text)
            .unwrap_or_else(|| panic!("{text:?} is not in its place in {shown}"))
            .1;
    }
}

#[tokio::test]
async fn a_denial_carries_the_approvers_note() {
    let w = World::new().await;
    let held = w.begin(refunding()).await;
    let id = held.authorize("refund", "{}", "c").await.approval_id;
    w.cli().run(&["approvals", "deny", &id, "--note", "Offer store credit"]).await.ok();
    assert_eq!(
        held.authorize("refund", "{}", "c").await.message,
        "an approver refused this call to refund: Offer store credit"
    );
}

#[tokio::test]
async fn an_approver_sees_that_the_same_call_was_made_before() {
    let w = World::new().await;
    let policy = json!({ "policy": { "allowedTools": { "values": ["refund"] }, "approvalRequired": ["refund"] } });
    let (first, second) = (w.begin(policy.clone()).await, w.begin(policy).await);
    let id = first.authorize("refund", r#"{"order":7}"#, "a").await.approval_id;
    w.cli().run(&["approvals", "approve", &id]).await.ok();
    second.authorize("refund", r#"{"order":8}"#, "a").await;
    let listed = async || w.cli().run(&["approvals"]).await.ok();
    assert!(!listed().await.contains(&id));
    second.authorize("refund", r#"{ "order": 7 }"#, "b").await;
    assert!(listed().await.contains(&format!("approved as {id}")));
    first.authorize("refund", r#"{"order":7}"#, "a").await;
    assert!(listed().await.contains(&format!("made as {id}")));
}
