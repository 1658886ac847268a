//! No caller takes the server from the others.

use ErrorReason::*;
use futures_util::{StreamExt, TryStreamExt, future::join_all};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::{handoff_service_client::HandoffServiceClient, *};

async fn connect(url: &str, first_bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(first_bytes.as_bytes()).await.map(|()| socket).unwrap()
}

/// All that the server says before it closes the connection.
async fn last_words(mut socket: TcpStream) -> String {
    let mut said = Vec::new();
    _ = soon(socket.read_to_end(&mut said)).await;
    String::from_utf8_lossy(&said).into_owned()
}

fn post(token: &str, length: usize) -> String {
    format!(
        "POST /v1/handoff HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_connection_that_brings_no_whole_request_is_closed() {
    let w = World::with(&["--read-timeout", "300ms"]).await;
    for (url, start) in
        [(w.url.clone(), ""), (w.http_url(""), ""), (w.http_url(""), "GET /livez HTTP/1.1\r\nHo")]
    {
        assert!(!last_words(connect(&url, start).await).await.contains("live"));
    }
}

#[tokio::test]
async fn a_body_that_stalls_is_refused_by_the_name_of_the_limit() {
    let w = World::with(&["--read-timeout", "300ms"]).await;
    let stalled = connect(&w.http_url(""), &(post(&w.admin_token, 9) + "{")).await;
    let answer = last_words(stalled).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("read_timeout"), "{answer}");
}

#[tokio::test]
async fn at_the_limit_on_connections_a_stranger_makes_way() {
    let w = World::with(&["--max-connections", "8", "--read-timeout", "1h"]).await;
    let first = connect(&w.http_url(""), "").await;
    let _others = join_all((0..8).map(|_| connect(&w.url, ""))).await;
    last_words(first).await;
    Client::new(&w.url, &w.admin_token).unwrap().list_agents(msg! {}).await.unwrap();
}

#[tokio::test]
async fn an_upload_takes_no_room_for_what_it_has_not_sent() {
    let w = World::with(&["--max-bytes-in-flight", "5000000"]).await;
    let token = w.token_of("supervisor").await;
    let (url, head) = (w.http_url(""), post(&token, 4_000_000));
    let _stalled = join_all((0..16).map(|_| connect(&url, &head))).await;
    w.supervisor.with_patience(seconds(0)).send(json!({})).await.unwrap();
}

#[tokio::test]
async fn one_callers_streams_leave_waits_for_another() {
    let w = World::with(&["--max-waits", "4"]).await;
    let held = w.begin(json!({})).await;
    let follow = |client: &Client| {
        client.with_patience(seconds(0)).stream_progress(msg! { "handoffId": held.id }).boxed()
    };
    let mut streams = [(); 3].map(|()| follow(&w.supervisor));
    for stream in &mut streams[..2] {
        stream.try_next().await.unwrap();
    }
    refused(streams[2].try_next().await, Overloaded, "its share of the limit max_waits");
    follow(&w.analyst).try_next().await.unwrap();
}

#[tokio::test]
async fn replies_that_are_not_read_count_against_their_caller_alone() {
    let w = World::with(&["--max-bytes-held", "4200000"]).await;
    let id = w.send(json!({ "payloadJson": format!("{:?}", "x".repeat(900_000)) })).await;
    let endpoint =
        tonic::transport::Endpoint::new(w.url.clone()).unwrap().initial_stream_window_size(1024);
    let mut slow = HandoffServiceClient::new(endpoint.connect().await.unwrap());
    let mut unread = Vec::new();
    let shed = loop {
        match slow.stream_progress(w.request(msg! { "handoffId": id, "view": "VIEW_FULL" })).await {
            Ok(stream) => unread.push(stream),
            Err(status) => break status,
        }
        assert!(unread.len() < 50);
    };
    assert!(shed.message().contains("max_bytes_held"), "{shed}");
    assert_eq!(shed.metadata().get("grpc-retry-pushback-ms").unwrap(), "1000");
    w.supervisor
        .with_patience(seconds(0))
        .get_status(msg! { "handoffId": id, "view": "VIEW_FULL" })
        .await
        .unwrap();
}

#[tokio::test]
async fn a_wait_for_many_counts_each_of_them() {
    let w = World::with(&["--max-bytes-held", "4200000"]).await;
    let ids = join_all((0..1000).map(|_| w.send(json!({})))).await;
    let client = w.supervisor.with_patience(seconds(0));
    let waits = (0..4)
        .map(|_| Box::pin(client.wait_for_handoffs(msg! { "handoffIds": ids, "wait": "60s" })));
    refused(futures_util::future::select_all(waits).await.0, Overloaded, "max_bytes_held");
}

#[tokio::test]
async fn small_compressed_results_are_not_shed() {
    let w = World::with(&["--max-bytes-in-flight", "5000000"]).await;
    let held = join_all((0..40).map(|_| w.send(json!({})))).await;
    let client = HandoffServiceClient::new(w.channel().await).send_compressed(Gzip);
    let submit = async |_| {
        let token = w.analyst.take().await.delivery.lease.unwrap().token;
        let text: String = (0..200).map(|_| format!("{:x}", rand::random::<u64>())).collect();
        let mut request =
            tonic::Request::new(message::<SubmitResultRequest>(json!({ "rawText": text })));
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        client.clone().submit_result(request).await.unwrap().into_inner().state()
    };
    assert_eq!(join_all(held.iter().map(submit)).await, [HandoffState::Completed; 40]);
}

#[tokio::test]
async fn a_message_of_too_many_items_is_refused_before_it_is_decoded() {
    let w = World::new().await;
    let state =
        Some(WorkState { artifacts: vec![Artifact::default(); 60_000], ..Default::default() });
    let request = SendHandoffRequest {
        envelope: Some(Envelope { state, ..Default::default() }),
        ..Default::default()
    };
    refused(w.supervisor.send_handoff(request).await, LimitExceeded, "max_message_items");
}

#[tokio::test]
async fn a_body_of_too_many_values_is_refused_before_it_is_parsed() {
    let w = World::new().await;
    let body = format!("[{}0]", "0,".repeat(1_000_000));
    let sent = connect(&w.http_url(""), &(post(&w.admin_token, body.len()) + &body)).await;
    assert!(last_words(sent).await.contains("too many values"));
}

fn named(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

#[tokio::test]
async fn health_knows_a2a() {
    let w = World::new().await;
    let mut health = HealthClient::new(w.channel().await);
    assert_eq!(
        health.check(named("lf.a2a.v1.A2AService")).await.unwrap().get_ref().status(),
        ServingStatus::Serving
    );
}

#[tokio::test]
async fn health_says_that_another_name_is_unknown() {
    let w = World::new().await;
    let mut health = HealthClient::new(w.channel().await);
    assert_eq!(health.check(named("other")).await.unwrap_err().code(), tonic::Code::NotFound);
    let told = health.watch(named("other")).await.unwrap().into_inner().message().await.unwrap();
    assert_eq!(told.unwrap().status(), ServingStatus::ServiceUnknown);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn postgres_ends_a_read_that_waits_for_a_lock() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let _lock = w.sql("", "BEGIN; LOCK TABLE handoffs").await;
    refused(w.admin.with_patience(seconds(0)).status(&id).await, Unavailable, "statement timeout");
}

#[tokio::test]
async fn an_otel_value_that_baton_lacks_does_not_stop_the_start() {
    for (name, value) in
        [("OTEL_TRACES_EXPORTER", "zipkin"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")]
    {
        let (folder, address) = (tempfile::tempdir().unwrap(), own_address());
        let mut command =
            Cli::new(folder.path(), &address).command(&["serve", "--listen", &address]);
        let collector = format!("http://{}", own_address());
        let mut server =
            Running::start(command.env(name, value).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector));
        server.says("serving").await;
        assert!(server.log().contains(name));
    }
}

#[tokio::test]
async fn a_setup_past_its_limit_is_refused_unread() {
    let w = World::new().await;
    let setup = w.file("setup.toml", format!("a = [{}0]", "0,".repeat(2 << 20)));
    w.cli().run(&["apply", &setup]).await.fails_with("past the limit");
}

#[tokio::test]
async fn work_that_its_receiver_has_no_room_for_stays_in_the_queue() {
    let w = World::with(&["--max-bytes-held", "4200000"]).await;
    let large = and(at_most_once(), json!({ "payloadJson": format!("{:?}", "x".repeat(900_000)) }));
    let held = w.begin(large.clone()).await;
    let id = w.send(large).await;
    let endpoint =
        tonic::transport::Endpoint::new(w.url.clone()).unwrap().initial_stream_window_size(1024);
    let mut slow = HandoffServiceClient::new(endpoint.connect().await.unwrap());
    let follow = || {
        let mut request = w.request(msg! { "handoffId": held.id, "view": "VIEW_FULL" });
        request.metadata_mut().insert("baton-as", "analyst".parse().unwrap());
        request
    };
    let mut unread = Vec::new();
    while let Ok(stream) = slow.stream_progress(follow()).await {
        unread.push(stream);
    }
    let hasty = w.analyst.with_patience(seconds(0));
    refused(hasty.receive_handoff(msg! { "accept": true }).await, Overloaded, "max_bytes_held");
    drop(unread);
    assert_eq!(w.analyst.take().await.id, id);
}
