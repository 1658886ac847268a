//! Tokens, namespaces and who sees what.

use std::pin::pin;

use ErrorReason::*;
use futures_util::TryStreamExt;

use crate::support::*;

#[tokio::test]
async fn to_a_stranger_a_handoff_does_not_exist() {
    let w = World::new().await;
    w.admin.put_namespace(msg! { "namespace": { "name": "other" } }).await.unwrap();
    let namesake = w.admin.in_namespace("other").unwrap().register("supervisor").await;
    let id = w.send(json!({})).await;
    // The analyst is addressed, but has not held it yet.
    for stranger in [&w.admin.register("stranger").await, &namesake, &w.analyst] {
        refused(stranger.status(&id).await, NotFound, "no handoff");
        refused(stranger.cancel(&id).await, NotFound, "no handoff");
        refused(
            stranger.stream_progress(msg! { "handoffId": id }).try_collect::<Vec<_>>().await,
            NotFound,
            "no handoff",
        );
        assert!(stranger.list(json!({})).await.is_empty());
    }
    refused(namesake.send(json!({})).await, UnknownAgent, "analyst");
    w.analyst.take().await;
    assert_eq!(w.analyst.list(json!({})).await, [id.as_str()]);
    refused(w.analyst.cancel(&id).await, PermissionDenied, "sender");
}

#[tokio::test]
async fn a_lease_token_serves_its_own_attempt_only() {
    let w = World::new().await;
    let (held, other) = (w.begin(json!({})).await, w.begin(json!({})).await);
    held.lease.status(&held.id).await.unwrap();
    refused(held.lease.status(&other.id).await, NotFound, "no handoff");
    refused(held.lease.receive_handoff(msg! {}).await, PermissionDenied, "lease token");
    for client in [&held.lease, &w.supervisor] {
        refused(
            client.report_progress(msg! { "leaseToken": other.token }).await,
            PermissionDenied,
            "lease_token",
        );
    }
    w.analyst.submit_result(msg! { "leaseToken": held.token, "rawText": "done" }).await.unwrap();
    refused(held.lease.status(&held.id).await, LeaseLost, "completed");
    refused(held.lease.list_agents(msg! {}).await, LeaseLost, "completed");
}

#[tokio::test]
async fn only_an_administrator_acts_as_another() {
    let w = World::new().await;
    refused(
        w.analyst.acting_as("supervisor").unwrap().send(json!({})).await,
        PermissionDenied,
        "administrator",
    );
}

#[tokio::test]
async fn only_an_administrator_creates_an_agent() {
    let w = World::new().await;
    refused(
        w.analyst.create_agent(msg! { "agent": { "name": "x" } }).await,
        PermissionDenied,
        "administrator",
    );
}

#[tokio::test]
async fn a_send_is_refused_if_the_caller_is_not_the_expected_sender() {
    let w = World::new().await;
    refused(
        w.analyst
            .send_handoff(msg! { "envelope": envelope(json!({})), "expectedSender": "supervisor" })
            .await,
        PermissionDenied,
        "expected_sender",
    );
}

#[tokio::test]
async fn a_send_as_another_records_the_administrator() {
    let w = World::new().await;
    let id = w.admin.acting_as("supervisor").unwrap().send(json!({})).await.unwrap().id;
    let sent = w.supervisor.event_after(&id, 0, EventReason::Sent).await;
    assert_eq!((sent.actor.as_str(), sent.administrator.as_str()), ("supervisor", "admin"));
}

#[tokio::test]
async fn revoking_a_token_ends_only_its_own_calls() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let second = w.admin.create_token(msg! { "agent": "supervisor" }).await.unwrap();
    let client = w.admin.with_token(&second.secret).unwrap();
    let mut stream = pin!(client.stream_progress(msg! { "handoffId": id }));
    stream.try_next().await.unwrap();
    let revoke = w.admin.revoke_token(msg! { "id": second.token.unwrap().id });
    let (waited, polled, revoked) = soon(async {
        tokio::join!(
            client.get_status(msg! { "handoffId": id, "wait": "60s" }),
            client.receive_handoff(msg! { "wait": "60s" }),
            revoke
        )
    })
    .await;
    revoked.unwrap();
    refused(waited, Unauthenticated, "revoked");
    refused(polled, Unauthenticated, "revoked");
    refused(soon(stream.try_next()).await, Unauthenticated, "revoked");
    w.supervisor.status(&id).await.unwrap();
}

#[tokio::test]
async fn no_token_is_in_the_database_or_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let cli = Cli::new(folder.path(), &format!("http://{}", own_address()));
    let mut server = cli.serve(&["--log", "baton=trace", "--log-format", "json"]).await;
    let token = cli.run(&["agent", "add", "analyst"]).await.ok();
    let analyst = cli.admin().with_token(&token).unwrap();
    analyst.send(json!({})).await.unwrap();
    let held = analyst.take().await;
    held.submit("done").await.unwrap();
    assert_eq!(server.end(nix::sys::signal::SIGTERM).await, Some(0));
    server.says("stopped").await;

    let database = String::from_utf8_lossy(&std::fs::read(folder.path().join("baton.db")).unwrap())
        .into_owned();
    assert!(database.contains(&held.id) && server.log().contains(&held.id));
    let admin_token = std::fs::read_to_string(folder.path().join("admin.token")).unwrap();
    for secret in [token.as_str(), &held.token, admin_token.trim()] {
        assert!(!database.contains(secret) && !server.log().contains(secret));
    }
    assert!(server.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    for file in ["admin.token", "keyring.json", "baton.db"] {
        let mode = std::os::unix::fs::MetadataExt::mode(
            &std::fs::metadata(folder.path().join(file)).unwrap(),
        );
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
}

#[tokio::test]
async fn a_new_agent_has_nothing_of_a_removed_one_with_its_name() {
    let w = World::new().await;
    let keyed = || msg! { "envelope": envelope(json!({ "route": { "agent": "supervisor" } })), "idempotencyKey": "k" };
    let mut earlier = w.analyst.clone();
    for _ in 0..2 {
        w.send(json!({})).await;
        let (held, sent) = (earlier.take().await, earlier.send_handoff(keyed()).await.unwrap());
        assert!(!sent.is_repeat);
        assert_eq!(earlier.list(json!({})).await.len(), 2);
        let secret = earlier.get_webhook_secret(msg! {}).await.unwrap().secret;
        w.admin.delete_agent(msg! { "name": "analyst" }).await.unwrap();

        let namesake = w.admin.register("analyst").await;
        refused(namesake.status(&held.id).await, NotFound, "no handoff");
        refused(namesake.cancel(&sent.handoff.unwrap().id).await, NotFound, "no handoff");
        refused(held.submit("late").await, LeaseLost, "removed");
        assert_eq!(namesake.list(json!({})).await, [""; 0]);
        assert_ne!(namesake.get_webhook_secret(msg! {}).await.unwrap().secret, secret);
        earlier = namesake;
    }
}
