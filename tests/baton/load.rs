//! Limits on senders, and shedding.

use ErrorReason::Overloaded;
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn the_backlog_is_limited_for_each_sender() {
    let w = World::with(&["--max-backlog", "20"]).await;
    let hasty = w.supervisor.with_patience(seconds(0));
    let keyed =
        || hasty.send_handoff(msg! { "envelope": envelope(json!({})), "idempotencyKey": "first" });
    let first = keyed().await.unwrap().handoff.unwrap().id;
    for _ in 1..20 {
        w.send(json!({})).await;
    }
    for outcome in join_all((0..5).map(|_| hasty.send(json!({})))).await {
        assert!(refused(outcome, Overloaded, "max_backlog").retry_after().is_some());
    }
    assert!(keyed().await.unwrap().is_repeat);
    w.analyst.send(json!({})).await.unwrap();
    w.supervisor.cancel(&first).await.unwrap();
    w.send(json!({})).await;
}

#[tokio::test]
async fn the_send_rate_is_limited_for_each_sender() {
    let w = World::with(&["--max-send-rate", "1"]).await;
    let hasty = w.supervisor.with_patience(seconds(0));
    let outcomes = join_all((0..50).map(|_| hasty.send(json!({})))).await;
    let refusal =
        refused(outcomes.into_iter().find(Result::is_err).unwrap(), Overloaded, "max_send_rate");
    assert!(refusal.retry_after() <= Some(seconds(1)));
    w.analyst.with_patience(seconds(0)).send(json!({})).await.unwrap();
}

/// Large sends that wait for their results, as many as one caller may have.
async fn waiting_sends() -> (World, tokio::task::JoinSet<Result<SendHandoffResponse, baton::Error>>)
{
    let w = World::with(&["--max-waits", "16", "--max-bytes-in-flight", "4300000"]).await;
    let large = envelope(json!({ "context": { "summary": "x".repeat(1_000_000) } }));
    let mut waiting = tokio::task::JoinSet::new();
    // One caller's share is half.
    for count in 1..=8 {
        let (sender, request) = (w.supervisor.clone(), msg! { "envelope": large, "wait": "60s" });
        waiting.spawn(async move { sender.send_handoff(request).await });
        until(async || w.admin.list(json!({})).await.len() == count).await;
    }
    (w, waiting)
}

#[tokio::test]
async fn a_callers_waits_are_bounded() {
    let (w, _waiting) = waiting_sends().await;
    let hasty = w.supervisor.with_patience(seconds(0));
    until(async || {
        hasty
            .receive_handoff(msg! { "wait": "0.001s" })
            .await
            .is_err_and(|error| error.to_string().contains("max_waits"))
    })
    .await;
}

#[tokio::test]
async fn a_send_that_waits_takes_no_room_from_others() {
    let (w, mut waiting) = waiting_sends().await;
    w.analyst.receive(json!({ "accept": true })).await.unwrap().submit("done").await.unwrap();
    soon(waiting.join_next()).await.unwrap().unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_sends_is_shed_while_holders_get_through() {
    let w = World::with(&["--max-bytes-in-flight", "4300000", "--default-lease", "1h"]).await;
    join_all((0..10).map(|_| w.send(json!({})))).await;
    let mut held = join_all((0..10).map(|_| w.analyst.take())).await;
    let flooder = Client::new(&w.url, &w.admin_token).unwrap().with_patience(seconds(0));
    let request: SendHandoffRequest =
        msg! { "envelope": envelope(json!({ "context": { "summary": "x".repeat(300_000) } })) };
    let (shed, mut sheddings) = tokio::sync::watch::channel(0);
    let flood = async || loop {
        if let Err(error) = flooder.send_handoff(request.clone()).await {
            assert!(
                refused::<()>(Err(error), Overloaded, "max_bytes_in_flight")
                    .retry_after()
                    .is_some()
            );
            shed.send_modify(|count| *count += 1);
        }
    };
    let finish = async {
        for held in &mut held {
            sheddings.mark_unchanged();
            sheddings.changed().await.unwrap();
            held.lease = held.lease.with_patience(seconds(0));
            held.report(json!({})).await.unwrap();
            held.submit("done").await.unwrap();
        }
    };
    tokio::select! {
        () = soon(finish) => {}
        _ = join_all((0..100).map(|_| flood())) => unreachable!(),
    }
}

#[tokio::test]
async fn new_work_through_mcp_is_shed_like_any_other() {
    let w = World::with(&["--max-bytes-in-flight", "4300000"]).await;
    let token = w.token_of("supervisor").await;
    let hand_off = async || {
        let arguments = json!({ "to": "analyst", "goal": "Count.", "payload": { "text": "x".repeat(200_000) }, "wait_seconds": 0 });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "hand_off", "arguments": arguments } });
        let request = web().post(w.http_url("/mcp")).bearer_auth(&token).body(call.to_string());
        let request = request
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        request.send().await.unwrap().text().await.unwrap()
    };
    // A send whose body never ends holds nearly all the room.
    let address = w.http_url("").replace("http://", "");
    let mut stalled = tokio::net::TcpStream::connect(&address).await.unwrap();
    let head = format!(
        "POST /v1/handoff HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {token}\r\ncontent-length: 4190000\r\n\r\n"
    );
    stalled.write_all(head.as_bytes()).await.unwrap();
    stalled.write_all(&vec![b' '; 4_180_000]).await.unwrap();
    until(async || hand_off().await.contains("max_bytes_in_flight")).await;
    let before = w.admin.list(json!({})).await.len();
    drop(stalled);
    until(async || hand_off().await.contains("queued")).await;
    assert_eq!(w.admin.list(json!({})).await.len(), before + 1);
}

/// Reports notes until the history has no room for another.
async fn fill_with_notes(held: &Held) {
    loop {
        let reported = held.report(json!({ "note": "DEBUG" })).await;
        if reported.is_err() {
            refused(reported, ErrorReason::LimitExceeded, "max_events");
            return;
        }
    }
}

#[tokio::test]
async fn notes_leave_room_for_the_events_that_work_needs() {
    let w = World::with(&["--max-events", "20"]).await;
    let held = w.begin(json!({ "policy": { "allowedTools": { "values": ["read"] } } })).await;
    fill_with_notes(&held).await;
    held.report(json!({ "note": "DEBUG", "checkpointJson": "7" })).await.unwrap();
    assert_eq!(held.authorize("read", "{}", "c").await.decision(), ToolDecision::Allow);
    held.lease.send(json!({})).await.unwrap();
    assert_eq!(w.status(&held.id).await.checkpoint_json, "7");
}

#[tokio::test]
async fn a_chunk_that_cannot_be_kept_is_refused_whatever_comes_with_it() {
    let w = World::with(&["--max-events", "20"]).await;
    let held = w.begin(json!({})).await;
    fill_with_notes(&held).await;
    let report = json!({ "chunk": { "artifact": { "id": "a" } }, "usage": { "inputTokens": 1 } });
    refused(held.report(report).await, ErrorReason::LimitExceeded, "max_events");
}
