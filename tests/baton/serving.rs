//! Starting, health, reflection and stopping.

use futures_util::{TryStreamExt, future::join_all};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::support::{handoff_service_client::HandoffServiceClient, *};

async fn probe(w: &World, path: &str) -> u16 {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client
        .get(format!("{}/{path}", w.server.as_ref().unwrap().http_url()))
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test]
async fn health_follows_the_database() {
    let w = World::new().await;
    let mut health = HealthClient::new(w.channel().await)
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    let mut next = async || soon(health.try_next()).await.unwrap().unwrap().status();
    assert_eq!(next().await, ServingStatus::Serving);
    let lock = w.sql("BEGIN IMMEDIATE", "BEGIN; LOCK TABLE handoffs").await;
    assert_eq!(next().await, ServingStatus::NotServing);
    let liveness = HealthClient::new(w.channel().await)
        .check(HealthCheckRequest { service: "liveness".into() })
        .await;
    assert_eq!(liveness.unwrap().into_inner().status(), ServingStatus::Serving);
    assert_eq!((probe(&w, "livez").await, probe(&w, "readyz").await), (200, 503));
    refused(
        w.supervisor.with_patience(seconds(0)).send(json!({})).await,
        ErrorReason::Unavailable,
        "database",
    );
    drop(lock);
    assert_eq!(next().await, ServingStatus::Serving);
    w.send(json!({})).await;
}

#[tokio::test]
async fn a_command_that_the_database_refuses_fails_alone() {
    let w = World::new().await;
    let trigger =
        "CREATE TRIGGER poison BEFORE INSERT ON tasks BEGIN SELECT RAISE(ABORT, 'poisoned'); END";
    w.sql(trigger, "ALTER TABLE tasks ADD CHECK (false)").await;
    let send = |index| {
        w.supervisor.send(if index == 25 { json!({ "task": { "id": "t" } }) } else { json!({}) })
    };
    let (mut outcomes, taken) =
        tokio::join!(join_all((0..50).map(send)), join_all((0..49).map(|_| w.analyst.take())));
    refused(outcomes.remove(25), ErrorReason::Internal, "its log has the cause");
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(w.admin.list(json!({})).await.len(), taken.len());
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let w = World::new().await;
    let list = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let mut client = ServerReflectionClient::new(w.channel().await);
    let mut replies = client
        .server_reflection_info(w.request(tokio_stream::once(list)))
        .await
        .unwrap()
        .into_inner();
    let Some(MessageResponse::ListServicesResponse(list)) =
        replies.try_next().await.unwrap().unwrap().message_response
    else {
        panic!("no list");
    };
    for service in CONTRACT.services() {
        assert!(list.service.iter().any(|listed| listed.name == service.full_name()));
    }
}

#[tokio::test]
async fn a_stop_ends_open_calls_without_waiting_for_the_drain_timeout() {
    let mut w = World::with(&["--drain-timeout", "1h"]).await;
    let held = w.begin(json!({})).await;
    let channel = w.channel().await;
    let client = || HandoffServiceClient::new(channel.clone());
    let _health =
        HealthClient::new(channel.clone()).watch(HealthCheckRequest::default()).await.unwrap();
    let (mut waiter, wait) =
        (client(), w.request::<GetStatusRequest>(msg! { "handoffId": held.id, "wait": "60s" }));
    let follow =
        w.request::<StreamProgressRequest>(msg! { "handoffId": held.id, "afterSequence": 2 });
    let (waited, streamed) = tokio::join!(biased; waiter.get_status(wait), async {
        let mut stream = client().stream_progress(follow).await.unwrap().into_inner();
        w.stop().await;
        stream.try_next().await
    });
    assert_eq!(waited.unwrap().into_inner().handoff.unwrap().state(), HandoffState::Working);
    assert_eq!(streamed.unwrap_err().code(), tonic::Code::Unavailable);
}

#[tokio::test]
async fn a_stopping_server_serves_through_its_delay_while_not_ready() {
    let mut w = World::with(&["--drain-delay", "1h"]).await;
    let mut health = HealthClient::new(w.channel().await)
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    health.try_next().await.unwrap();
    drop(w.server.take());
    assert_eq!(soon(health.try_next()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
    w.begin(json!({})).await.submit("done").await.unwrap();
}

#[tokio::test]
async fn the_drain_is_bounded() {
    let mut w = World::with(&["--drain-timeout", "50ms"]).await;
    let mut client = ServerReflectionClient::new(w.channel().await);
    let _endless = client.server_reflection_info(w.request(tokio_stream::pending())).await.unwrap();
    w.stop().await;
    w.start_again().await;
    assert!(Client::new(&w.url, &w.admin_token).unwrap().list(json!({})).await.is_empty());
}

#[tokio::test]
async fn after_an_outage_every_lease_gets_one_full_period() {
    let mut w = World::new().await;
    let (kept, lost) = (w.begin(json!({})).await, w.begin(json!({})).await);
    let timed = w.send(json!({ "task": { "timeout": "600s" } })).await;
    w.stop().await;
    w.clock.advance(seconds(3600));
    w.start_again().await;
    // The deadline is a later timer than the leases', so by now they have been swept.
    assert_eq!(w.ready(&timed).await.reason(), EventReason::DeadlinePassed);
    assert_eq!(kept.submit("done").await.unwrap().state(), HandoffState::Completed);
    w.pass(61, &lost.id, EventReason::LeaseLost).await;
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why_in_one_line() {
    let mut w = World::new().await;
    let (cli, free) = (w.cli(), own_address());
    let database: Vec<_> = w.database_flags().into_iter().map(str::to_owned).collect();
    let serve = async |address: &str| {
        finish(cli.command(&["serve", "--listen", address]).args(&database), b"").await
    };
    serve("0.0.0.0:0").await.fails_with("--allow-plaintext");
    serve(w.url.trim_start_matches("http://")).await.fails_with("choose another with --listen");
    if database.is_empty() {
        serve(&free).await.fails_with("another server is running on it");
    }
    w.stop().await;
    cli.run(&["list"]).await.fails_with("start `baton serve`");
    cli.run(&["list", "--token", "any"]).await.fails_with("is `baton serve` running there?");

    let (keyring, other) = (w.folder.path().join("keyring.json"), World::new().await);
    std::fs::remove_file(&keyring).unwrap();
    serve(&free).await.fails_with("it is missing");
    std::fs::copy(other.folder.path().join("keyring.json"), &keyring).unwrap();
    serve(&free).await.fails_with("does not belong to this database");
    let later = "INSERT INTO migrations VALUES (99, 99)";
    w.sql(later, later).await;
    serve(&free).await.fails_with("the database is too new");
}
