//! `kill -9` under load.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use nix::sys::signal::SIGKILL;
use tokio::sync::watch;

use crate::support::*;

const SENDERS: usize = 16;
const SENDS_EACH: usize = 15;
/// A kill loses leases by the handful, and the usual cooldown would then stall the run.
const FLAGS: [&str; 2] = ["--breaker-cooldown", "1s"];

#[tokio::test(flavor = "multi_thread")]
async fn after_kills_every_acknowledged_handoff_ends_exactly_once() {
    let folder = tempfile::tempdir().unwrap();
    let cli = Cli::new(folder.path(), &format!("http://{}", own_address()));
    let mut server = cli.serve(&FLAGS).await;
    let admin = cli.admin();
    let (supervisor, analyst) =
        (admin.register("supervisor").await, admin.register("analyst").await);
    let (acknowledged, mut count) = watch::channel(0);

    // Each stream is opened at the send, so the kills break it.
    let send = async |number: usize| {
        let id = supervisor.send(json!({ "payloadJson": number.to_string() })).await.unwrap().id;
        acknowledged.send_modify(|count| *count += 1);
        let events = supervisor.history(&id).await;
        (number, id, events)
    };
    let sender = async |first: usize| {
        let mut sent = Vec::new();
        for number in first * SENDS_EACH..(first + 1) * SENDS_EACH {
            sent.push(send(number).await);
        }
        sent
    };
    let worker = async || loop {
        let request = json!({ "wait": "10s", "accept": true, "leasePeriod": "5s" });
        let Some(held) = analyst.receive(request).await else { continue };
        _ = held.report(json!({ "note": "working" })).await;
        _ = held.submit(&held.delivery.envelope.as_ref().unwrap().payload_json).await;
    };
    let killer = async {
        for threshold in [40, 100, 160] {
            count.wait_for(|count| *count >= threshold).await.unwrap();
            assert_eq!(server.end(SIGKILL).await, None);
            server = cli.serve(&FLAGS).await;
        }
    };
    let sent = tokio::select! {
        (sent, ()) = async { tokio::join!(join_all((0..SENDERS).map(sender)), killer) } => sent.concat(),
        _ = join_all((0..8).map(|_| worker())) => unreachable!(),
    };

    for (number, id, events) in &sent {
        assert!(
            events.iter().map(|event| event.sequence).eq(1..=events.len() as u32),
            "a gap in {id}"
        );
        assert_eq!(events.iter().filter(|event| event.state().is_final()).count(), 1);
        assert_eq!(*events, admin.history(id).await);
        assert_eq!(output(&admin.status(id).await.unwrap()), number.to_string());
    }
    let stored: BTreeSet<_> = admin.list(json!({ "pageSize": 1000 })).await.into_iter().collect();
    assert_eq!(stored, sent.into_iter().map(|(_, id, _)| id).collect());
    assert_eq!(stored.len(), SENDERS * SENDS_EACH);
}
