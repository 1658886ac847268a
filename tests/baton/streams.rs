//! Streams have no gap and no repeat, whatever happens to connections.

use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};

use crate::support::{handoff_service_client::HandoffServiceClient, *};

#[tokio::test]
async fn cut_connections_lose_nothing_of_a_handoff() {
    let w = World::new().await;
    let proxy = Proxy::to(&w.url).await;
    let analyst = Client::new(&proxy.url, &w.admin_token).unwrap().acting_as("analyst").unwrap();
    let id = w.send(json!({})).await;
    let held = analyst.take().await;
    let work = async {
        for step in 0..40 {
            held.report(json!({ "note": step.to_string() })).await.unwrap();
            if step % 8 == 7 {
                proxy.cut();
            }
        }
        held.submit("done").await.unwrap();
    };
    let (events, ()) = tokio::join!(analyst.history(&id), work);
    assert_eq!(
        events.iter().map(|event| event.sequence).collect::<Vec<_>>(),
        (1..=43).collect::<Vec<_>>()
    );
    assert_eq!((events[42].state(), events[42].attempt), (HandoffState::Completed, 1));
}

#[tokio::test]
async fn a_stream_replays_from_a_sequence_number_after_a_restart() {
    let mut w = World::new().await;
    let held = w.begin(json!({})).await;
    let chunk = json!({ "artifact": { "id": "report", "parts": [{ "text": "a\u{0}b" }] } });
    held.report(json!({ "chunk": chunk })).await.unwrap();
    held.submit("done").await.unwrap();
    w.stop().await;
    w.start_again().await;
    let after = |sequence: u32| {
        w.supervisor
            .stream_progress(msg! { "handoffId": held.id, "afterSequence": sequence })
            .try_collect::<Vec<_>>()
    };
    let events = after(2).await.unwrap();
    assert_eq!(reasons(&events), [EventReason::Progress, EventReason::ResultAccepted]);
    assert_eq!(events[0].content.as_ref().unwrap().chunk, Some(message(chunk)));
    assert_eq!(after(4).await.unwrap(), []);
    refused(after(5).await, ErrorReason::InvalidRequest, "after_sequence");
}

#[tokio::test]
async fn an_idle_stream_sends_keepalives() {
    let w = World::with(&["--stream-keepalive", "10ms"]).await;
    let request = w.request::<StreamProgressRequest>(
        msg! { "handoffId": w.send(json!({})).await, "afterSequence": 1 },
    );
    let stream = HandoffServiceClient::new(w.channel().await)
        .stream_progress(request)
        .await
        .unwrap()
        .into_inner();
    let messages: Vec<_> = soon(stream.take(3).try_collect()).await.unwrap();
    assert_eq!(messages, vec![StreamProgressResponse::default(); 3]);
}

#[tokio::test]
async fn a_stalled_reader_does_not_hold_up_the_database() {
    let mut w = World::with(&["--max-event-bytes", "200000000"]).await;
    let held = w.begin(json!({})).await;
    let chunk = json!({ "chunk": { "artifact": { "id": "a", "parts": [{ "text": "x".repeat(1_000_000) }] } } });
    for _ in 0..8 {
        held.report(chunk.clone()).await.unwrap();
    }
    // After a restart the stream must read from the database.
    w.stop().await;
    w.start_again().await;
    let reader = Client::new(&w.url, &w.admin_token).unwrap();
    let mut stalled = pin!(reader.stream_progress(msg! { "handoffId": held.id }));
    stalled.try_next().await.unwrap();
    for _ in 0..40 {
        held.report(chunk.clone()).await.unwrap();
    }
    held.submit("done").await.unwrap();
    let wal_bytes =
        std::fs::metadata(w.folder.path().join("baton.db-wal")).map_or(0, |file| file.len());
    assert!(wal_bytes < 20 << 20, "the WAL has {wal_bytes} bytes");
    assert_eq!(soon(stalled.try_collect::<Vec<_>>()).await.unwrap().len(), 50);
}

#[tokio::test]
async fn only_the_full_view_has_the_bulky_fields() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    held.submit(" {\"n\": 1}\n").await.unwrap();
    for (view, raw_text) in [("VIEW_UNSPECIFIED", ""), ("VIEW_FULL", " {\"n\": 1}\n")] {
        let handoff = w
            .supervisor
            .get_status(msg! { "handoffId": held.id, "view": view })
            .await
            .unwrap()
            .handoff
            .unwrap();
        assert_eq!(
            (handoff.envelope.is_some(), handoff.result.unwrap().raw_text.as_str()),
            (view == "VIEW_FULL", raw_text)
        );
    }
}
