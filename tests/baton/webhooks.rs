//! Webhooks, to a receiver on loopback.

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use nix::sys::signal::SIGKILL;
use tokio::sync::{mpsc, oneshot};

use crate::support::*;

struct Receiver {
    url: String,
    posts: mpsc::UnboundedReceiver<Post>,
}

/// It is not answered until its status is sent.
struct Post {
    path: String,
    headers: HeaderMap,
    body: String,
    status: oneshot::Sender<StatusCode>,
}

impl Receiver {
    async fn new() -> Self {
        let (listener, (posted, posts)) = (
            tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
            mpsc::unbounded_channel(),
        );
        let url = format!("http://{}", listener.local_addr().unwrap());
        let take = async move |uri: Uri, headers: HeaderMap, body: String| {
            let (status, answer) = oneshot::channel();
            _ = posted.send(Post { path: uri.path().into(), headers, body, status });
            let status = answer.await.unwrap_or(StatusCode::OK);
            let pause = if status == StatusCode::TOO_MANY_REQUESTS { "86400" } else { "0" };
            (status, [("location", "/elsewhere"), ("retry-after", pause)])
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(take)).into_future());
        Self { url, posts }
    }

    async fn next(&mut self) -> Post {
        soon(self.posts.recv()).await.unwrap()
    }

    fn as_return_path(&self) -> Value {
        json!({ "returnContract": { "returnPath": format!("{}/results", self.url) } })
    }
}

impl Post {
    fn verified(&self, secret: &str) -> Option<Value> {
        standardwebhooks::Webhook::new(secret)
            .unwrap()
            .verify(self.body.as_bytes(), &self.headers)
            .ok()?;
        Some(serde_json::from_str(&self.body).unwrap())
    }
}

#[tokio::test]
async fn a_webhook_comes_again_after_a_crash_signed_for_its_sender() {
    let (folder, mut receiver, database) =
        (tempfile::tempdir().unwrap(), Receiver::new().await, new_database().await);
    let cli = Cli::new(folder.path(), &own_address());
    let flags: Vec<_> = database
        .iter()
        .flat_map(|url| ["--database", url])
        .chain(["--webhook-allow", "127.0.0.1"])
        .collect();
    let mut server = cli.serve(&flags).await;
    let (supervisor, analyst) =
        (cli.admin().register("supervisor").await, cli.admin().register("analyst").await);
    let secret = cli.run(&["webhook-secret", "--as", "supervisor"]).await.ok();
    supervisor.send(and(receiver.as_return_path(), with_schema())).await.unwrap();
    analyst.take().await.submit(r#"{"n": 9007199254740993}"#).await.unwrap();

    let unanswered = receiver.next().await;
    server.end(SIGKILL).await;
    cli.run(&["keyring", "rotate"]).await.ok();
    let _server = cli.serve(&flags).await;
    let post = receiver.next().await;
    assert_eq!(post.headers["webhook-id"], unanswered.headers["webhook-id"]);
    assert_eq!(
        post.verified(&secret).unwrap()["result"]["artifacts"][0]["content"]["n"],
        9007199254740993_u64
    );
    assert_eq!(post.verified(&analyst.get_webhook_secret(msg! {}).await.unwrap().secret), None);
}

#[tokio::test]
async fn a_url_that_is_not_allowed_is_refused() {
    let receiver = Receiver::new().await;
    let w = World::new().await;
    refused(
        w.supervisor.send(receiver.as_return_path()).await,
        ErrorReason::InvalidRequest,
        "return_path",
    );
    refused(
        w.admin
            .put_namespace(msg! { "namespace": { "name": "default", "webhookUrl": receiver.url } })
            .await,
        ErrorReason::InvalidRequest,
        "--webhook-allow",
    );
}

#[tokio::test]
async fn a_redirect_is_retried_like_an_error_without_being_followed() {
    let mut receiver = Receiver::new().await;
    let w = World::with(&["--webhook-allow", &receiver.url]).await;
    w.supervisor.cancel(&w.send(receiver.as_return_path()).await).await.unwrap();
    for status in
        [StatusCode::TEMPORARY_REDIRECT, StatusCode::INTERNAL_SERVER_ERROR, StatusCode::NO_CONTENT]
    {
        let post = receiver.next().await;
        assert_eq!(post.path, "/results");
        post.status.send(status).unwrap();
    }
    until(async || w.count("SELECT COUNT(*) FROM outbox").await == 0).await;
}

#[tokio::test]
async fn a_namespace_gets_its_notices_while_other_receivers_hang() {
    let (mut slow, mut receiver) = (Receiver::new().await, Receiver::new().await);
    let w = World::with(&["--webhook-allow", "127.0.0.1"]).await;
    w.cli()
        .feed(
            &["apply", "-"],
            format!("namespaces.default.webhook_url = '{}'", receiver.url).as_bytes(),
        )
        .await
        .ok();
    let secret = w.cli().run(&["webhook-secret", "--of-namespace"]).await.ok();
    for _ in 0..150 {
        w.supervisor.cancel(&w.send(slow.as_return_path()).await).await.unwrap();
    }
    let _hanging = slow.next().await;
    let mut crowd = Vec::new();
    for _ in 0..16 {
        let other = Receiver::new().await;
        for _ in 0..8 {
            w.supervisor.cancel(&w.send(other.as_return_path()).await).await.unwrap();
        }
        crowd.push(other);
    }
    for other in &crowd {
        until(async || !other.posts.is_empty()).await;
    }

    let held = w.begin(json!({ "policy": { "allowedTools": { "values": ["pay"] }, "approvalRequired": ["pay"] } })).await;
    let approval_id = held.authorize("pay", "[20]", "a").await.approval_id;
    let notice = receiver.next().await.verified(&secret).unwrap();
    assert_eq!(
        (&notice["type"], &notice["data"]["id"], &notice["data"]["arguments"]),
        (&json!("approval.requested"), &json!(approval_id), &json!([20]))
    );
    held.give(json!({ "status": "RESULT_STATUS_FAILED", "failure": { "message": "no funds", "retryable": false } })).await;
    let notice = receiver.next().await.verified(&secret).unwrap();
    assert_eq!(
        (&notice["type"], &notice["data"]["result"]["error"]["message"]),
        (&json!("handoff.dead_letter"), &json!("no funds"))
    );
    assert!(slow.posts.len() < 100, "the hanging receiver took every slot");
}

#[tokio::test]
async fn a_receiver_that_asks_for_a_pause_gets_it_up_to_an_hour() {
    let mut receiver = Receiver::new().await;
    let w = World::with(&["--webhook-allow", &receiver.url]).await;
    w.supervisor.cancel(&w.send(receiver.as_return_path()).await).await.unwrap();
    receiver.next().await.status.send(StatusCode::TOO_MANY_REQUESTS).unwrap();
    until(async || w.count("SELECT MAX(attempts) FROM outbox").await == 1).await;
    let pause_ms =
        w.count("SELECT MAX(due_at) FROM outbox").await - jiff::Timestamp::now().as_millisecond();
    assert!((3_400_000..=3_600_000).contains(&pause_ms), "{pause_ms}");
    w.clock.advance(seconds(3600));
    assert_eq!(receiver.next().await.path, "/results");
}

#[tokio::test]
async fn a_return_path_is_refused_for_its_real_cause() {
    let w = World::with(&["--webhook-allow", "127.0.0.1"]).await;
    let send = |path: &str| w.supervisor.send(json!({ "returnContract": { "returnPath": path } }));
    for path in [
        "host:8080/done",
        "127.0.0.1/done",
        "hooks.example.com",
        "example.com/done",
        "//host/a",
        "https//example.com/done",
        "[::1]/done",
        "ana:hunter2@host/done",
    ] {
        refused(send(path).await, ErrorReason::InvalidRequest, "has no scheme");
    }
    let error = refused(
        send("http://ana:hunter2@127.0.0.1/").await,
        ErrorReason::InvalidRequest,
        "password",
    );
    assert!(!error.to_string().contains("hunter2"));
    for word in ["poll", "results/out.json", "queue.results", "ask me at 10:30"] {
        send(word).await.unwrap();
    }
}
