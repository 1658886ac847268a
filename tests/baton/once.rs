//! Saved results, in the server and with `baton once`.

use crate::support::*;

/// Works on one delivery with a script, which runs in the server's folder.
async fn work(w: &World, script: &str) -> Ran {
    let mut command =
        w.cli().command(&["work", "--as", "analyst", "--once", "--", "sh", "-ec", script]);
    finish(command.current_dir(w.folder.path()), b"").await
}

fn calls(w: &World) -> usize {
    std::fs::read_to_string(w.folder.path().join("calls")).unwrap().lines().count()
}

#[tokio::test]
async fn a_result_comes_back_after_any_interruption() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    held.save("plan", r#"{"exact":1.10}"#).await;
    let finds_it =
        async |held: &Held| assert_eq!(held.once("plan").await.unwrap(), r#"{"exact":1.10}"#);
    held.submit("no JSON").await.unwrap();
    finds_it(&held).await;
    held.ask("Which?").await;
    w.cli().run(&["answer", &held.id, "That"]).await.ok();
    let held = w.analyst.take().await;
    finds_it(&held).await;
    held.fail("broken").await;
    finds_it(&w.analyst.take().await).await;
}

#[tokio::test]
async fn a_name_is_used_once_in_a_run_also_in_a_replay() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.save("pay", "1").await;
    refused(held.once("pay").await, ErrorReason::IdempotencyKeyReused, "used already");
    held.fail("broken").await;
    let held = w.analyst.take().await;
    held.once("pay").await.unwrap();
    refused(held.once("pay").await, ErrorReason::IdempotencyKeyReused, "used already");
}

#[tokio::test]
async fn a_repeated_request_is_no_second_use() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    for _ in 0..2 {
        let request = msg! { "name": "pay", "atMostOnce": true, "requestId": "a" };
        assert_eq!(held.lease.begin_once(request).await.unwrap().value_json, "");
    }
    for _ in 0..2 {
        held.lease
            .finish_once(msg! { "name": "pay", "valueJson": "1", "requestId": "b" })
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_side_effect_that_began_may_have_run_unless_it_was_withdrawn() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    for name in ["pay", "mail"] {
        held.lease.begin_once(msg! { "name": name, "atMostOnce": true }).await.unwrap();
    }
    held.lease.finish_once(msg! { "name": "mail", "withdraw": true }).await.unwrap();
    w.pass(120, &held.id, EventReason::LeaseLost).await;
    let late = held.lease.finish_once(msg! { "name": "pay", "valueJson": "1" }).await;
    refused(late, ErrorReason::LeaseLost, "this lease has ended");
    let held = w.analyst.take().await;
    refused(held.once("pay").await, ErrorReason::MayHaveRun, "may have run");
    assert_eq!(held.once("mail").await.unwrap(), "");
}

#[tokio::test]
async fn the_record_does_not_grow_with_saved_results() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    let size = || w.count("SELECT CAST(LENGTH(record) AS BIGINT) FROM handoffs");
    held.save("first", "0").await;
    let before = size().await;
    futures_util::future::join_all(
        (0..1000).map(async |number| held.save(&number.to_string(), "1").await),
    )
    .await;
    assert!(size().await < before + 8);
}

#[tokio::test]
async fn the_command_line_prints_the_same_bytes_without_running_again() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let script = r#"baton once text -- sh -c 'echo >>calls; printf "no newline"'
        baton once bytes -- sh -c 'echo >>calls; printf "\377\001"' | od -An -tx1
        [ "$BATON_ATTEMPT" = 2 ]"#;
    work(&w, script).await;
    work(&w, script).await.ok();
    assert_eq!((output(&w.ready(&id).await).trim_end(), calls(&w)), ("no newline ff 01", 2));
}

#[tokio::test]
async fn a_command_that_fails_passes_its_status_on_unsaved() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work(&w, "baton once a -- sh -c 'exit 3' || echo $?; baton once a -- echo second").await.ok();
    assert_eq!(output(&w.ready(&id).await).trim_end(), "3\nsecond");
}

#[tokio::test]
async fn what_a_retry_cannot_mend_fails_the_handoff_at_once() {
    let pay = "-- sh -c 'echo >>calls; head -c $0 /dev/zero | tr \"\\0\" x; exit $1'";
    for (script, cause) in [
        (format!("for i in 1 2 3; do baton once pay {pay} 1 0; done"), "used already"),
        (format!("baton once pay {pay} 2000000 0 >/dev/null"), "max_result_bytes"),
        (format!("baton once pay --at-most-once {pay} 1 1"), "may have run"),
    ] {
        let w = World::new().await;
        let id = w.send(json!({})).await;
        while !w.status(&id).await.is_final {
            work(&w, &script).await;
        }
        let failures = w.status(&id).await.failures;
        assert!(
            failures.len() < 3 && failures.last().unwrap().message.contains(cause),
            "{failures:?}"
        );
        assert_eq!(calls(&w), 1);
    }
}

#[tokio::test]
async fn what_finishes_while_its_worker_stops_is_saved() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let script = r#"baton once pay --at-most-once -- sh -c '
        trap "echo paid; exit 0" TERM; echo >>calls; while :; do sleep 0.1; done'"#;
    let mut command = w.cli().command(&["work", "--as", "analyst", "--", "sh", "-ec", script]);
    let mut worker = Running::start(command.current_dir(w.folder.path()));
    until(async || w.folder.path().join("calls").exists()).await;
    worker.end(nix::sys::signal::SIGTERM).await;
    work(&w, script).await.ok();
    assert_eq!((output(&w.ready(&id).await).trim_end(), calls(&w)), ("paid", 1));
}

#[tokio::test]
async fn a_spent_budget_begins_no_new_work() {
    let w = World::new().await;
    let held = w.begin(json!({ "budget": { "maxCost": 100 } })).await;
    held.pay(100).await;
    refused(held.once("more").await, ErrorReason::BudgetSpent, "max_cost");
}
