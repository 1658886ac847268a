//! Work that is sent for later.

use crate::support::*;

async fn send(w: &World, flags: &[&str]) -> Ran {
    w.cli()
        .run(
            &[&["send", "--as", "supervisor", "--to", "analyst", "--goal", "Report"], flags]
                .concat(),
        )
        .await
}

#[tokio::test]
async fn it_is_offered_once_its_delay_is_over() {
    let w = World::new().await;
    let id = send(&w, &["--delay", "1h"]).await.ok();
    assert!(w.analyst.receive(json!({})).await.is_none());
    assert!(w.cli().run(&["status", id.trim()]).await.ok().contains("earliest start"));
    w.clock.advance(seconds(3600));
    assert_eq!(w.analyst.take().await.id, id.trim());
}

#[tokio::test]
async fn its_timeout_counts_from_its_start() {
    let w = World::new().await;
    for (flags, allowed_s) in [
        (&["--delay", "3d", "--timeout", "90s"][..], 90),
        (&["--at", "2100-01-01T09:00+01:00"], 86_400),
    ] {
        let handoff = w.status(send(&w, flags).await.ok().trim()).await;
        assert_eq!(
            handoff.deadline.unwrap().seconds - handoff.earliest_start.unwrap().seconds,
            allowed_s
        );
    }
}

#[tokio::test]
async fn its_delay_is_not_counted_as_time_in_the_queue() {
    let w = World::new().await;
    let id = w.send(json!({ "task": { "delay": "3600s" } })).await;
    w.clock.advance(seconds(3600));
    w.analyst.take().await.submit("done").await.unwrap();
    assert!(w.status(&id).await.telemetry.unwrap().time_queued.unwrap().seconds < 600);
    assert!(
        w.admin.get_statistics(msg! {}).await.unwrap().total.unwrap().p50.unwrap().seconds < 600
    );
}

#[tokio::test]
async fn a_redrive_does_not_wait_again() {
    let w = World::new().await;
    let id = w.send(json!({ "task": { "delay": "3600s" } })).await;
    w.clock.advance(seconds(3600));
    w.analyst.take().await.give_up().await;
    assert_eq!(w.redrive(&id).await.handoff.earliest_start, None);
}

#[tokio::test]
async fn a_key_makes_it_safe_to_repeat() {
    let w = World::new().await;
    let flags = ["--delay", "1h", "--key", "nightly-1"];
    assert_eq!(send(&w, &flags).await.ok(), send(&w, &flags).await.ok());
}

#[tokio::test]
async fn a_time_with_no_zone_is_refused() {
    let w = World::new().await;
    let ran = send(&w, &["--at", "2100-01-01T09:00"]).await;
    assert!(ran.code == Some(2) && ran.err.contains("a time with its zone"), "{}", ran.err);
}

#[tokio::test]
async fn a_start_past_the_deadline_is_refused() {
    let w = World::new().await;
    let late = json!({ "task": { "delay": "3153600000s", "deadline": "2100-01-01T00:00:00Z" } });
    refused(w.supervisor.send(late).await, ErrorReason::InvalidRequest, "task.delay");
}

#[tokio::test]
async fn a_deadline_that_no_timestamp_can_hold_is_refused() {
    let w = World::new().await;
    send(&w, &["--at", "9999-12-30T12:00Z", "--timeout", "30d"]).await.fails_with("1970 to 9999");
}
