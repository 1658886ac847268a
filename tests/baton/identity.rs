//! JWTs, the end user's token, and `baton apply`.

use std::pin::pin;

use ErrorReason::*;
use base64::Engine;
use futures_util::TryStreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

async fn with_agent_issuer() -> (World, SigningKey) {
    let (w, key) = (World::new().await, SigningKey::new("k1"));
    w.admin.put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": issuer(&w.file("jwks.json", key.jwks())) } }).await.unwrap();
    (w, key)
}

#[tokio::test]
async fn a_jwt_that_fails_any_check_is_refused() {
    let (w, key) = with_agent_issuer().await;
    let claims = json!({ "iss": "https://id.example", "aud": "baton", "sub": "supervisor", "exp": in_hours(1) });
    let shared = signing_input(json!({ "alg": "HS256", "kid": "shared" }), claims.clone());
    let mac = aws_lc_rs::hmac::sign(
        &aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"secret"),
        shared.as_bytes(),
    );
    for token in [
        SigningKey::new("k1").token("supervisor", json!({})),
        key.token("supervisor", json!({ "iss": "https://other.example" })),
        key.token("supervisor", json!({ "aud": ["other"] })),
        key.token("supervisor", json!({ "exp": in_hours(-1) })),
        key.token("supervisor", json!({ "exp": null })),
        key.token("supervisor", json!({ "nbf": in_hours(1) })),
        key.token("nobody", json!({})),
        key.token("admin", json!({})),
        signing_input(json!({ "alg": "none" }), claims) + ".",
        format!("{shared}.{}", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(mac)),
    ] {
        assert!(
            !refused(
                w.admin.with_token(&token).unwrap().send(json!({})).await,
                Unauthenticated,
                "token"
            )
            .to_string()
            .contains(&token)
        );
    }
}

#[tokio::test]
async fn a_jwt_stands_for_its_subject() {
    let (w, key) = with_agent_issuer().await;
    let client =
        w.admin.with_token(&key.token("supervisor", json!({ "aud": ["other", "baton"] }))).unwrap();
    let sent = client.send(json!({})).await.unwrap();
    assert_eq!(sent.sender, "supervisor");
}

#[tokio::test]
async fn a_stream_ends_when_its_jwt_expires() {
    let (w, key) = with_agent_issuer().await;
    let client =
        w.admin.with_token(&key.token("supervisor", json!({ "aud": ["other", "baton"] }))).unwrap();
    let sent = client.send(json!({})).await.unwrap();
    let mut stream = pin!(client.stream_progress(msg! { "handoffId": sent.id }));
    stream.try_next().await.unwrap();
    w.clock.advance(seconds(3700));
    refused(soon(stream.try_next()).await, Unauthenticated, "expired");
}

#[tokio::test]
async fn the_keys_last_fetched_from_a_url_are_the_ones_trusted() {
    let (w, old, new) = (World::new().await, SigningKey::new("old"), SigningKey::new("new"));
    let (published, jwks) = tokio::sync::watch::channel(old.jwks());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/jwks", listener.local_addr().unwrap());
    let provider = tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let body = jwks.borrow().clone();
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            socket
                .write_all(
                    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                        .as_bytes(),
                )
                .await
                .unwrap();
        }
    });
    w.admin
        .put_namespace(msg! { "namespace": { "name": "default", "agentIssuer": issuer(&url) } })
        .await
        .unwrap();
    let call = async |key: &SigningKey| {
        w.admin.with_token(&key.token("analyst", json!({}))).unwrap().list_agents(msg! {}).await
    };
    call(&old).await.unwrap();
    refused(call(&new).await, Unauthenticated, "no key");
    published.send_replace(new.jwks());
    w.clock.advance(seconds(2));
    call(&new).await.unwrap();
    refused(call(&old).await, Unauthenticated, "no key");
    provider.abort();
    w.clock.advance(seconds(120));
    call(&new).await.unwrap();
}

async fn with_users() -> (World, SigningKey) {
    let (w, key) = (World::new().await, SigningKey::new("k1"));
    w.admin.put_namespace(msg! { "namespace": { "name": "default", "userIssuer": issuer(&w.file("jwks.json", key.jwks())) } }).await.unwrap();
    (w, key)
}

async fn send_for(sender: &Client, token: &str) -> Result<String, baton::Error> {
    let request = msg! { "envelope": envelope(json!({ "policy": { "scopes": { "values": ["orders:read"] } } })), "userToken": token };
    Ok(sender.send_handoff(request).await?.handoff.unwrap().id)
}

fn user_token(held: &Held) -> &str {
    &held.delivery.lease.as_ref().unwrap().user_token
}

#[tokio::test]
async fn scopes_come_from_the_end_users_token_or_else_from_the_senders_role() {
    let (w, key) = with_users().await;
    for token in [String::new(), key.token("ann", json!({ "scope": "mail" }))] {
        refused(send_for(&w.supervisor, &token).await, AuthorityExceeded, "orders:read");
    }
    refused(
        send_for(
            &w.supervisor,
            &SigningKey::new("k1").token("ann", json!({ "scope": "orders:read" })),
        )
        .await,
        InvalidRequest,
        "signature",
    );
    send_for(&w.supervisor, &key.token("ann", json!({ "scp": ["orders:read"] }))).await.unwrap();

    let w = World::new().await;
    refused(send_for(&w.supervisor, "opaque").await, AuthorityExceeded, "role");
    send_for(
        &w.admin
            .with_role("desk", json!({ "rights": ["RIGHT_START"], "scopes": ["orders:read"] }))
            .await,
        "",
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn a_tree_whose_users_token_has_expired_waits_for_a_fresh_one() {
    let (w, key) = with_users().await;
    let token = |user, hours| {
        key.token(user, json!({ "scope": "mail orders:read", "exp": in_hours(hours) }))
    };
    let (first, fresh, last) = (token("ann", 1), token("ann", 3), token("ann", 4));
    let id = send_for(&w.supervisor, &first).await.unwrap();
    let parent = w.analyst.take().await;
    assert_eq!(user_token(&parent), first);
    let child = parent.lease.send(json!({})).await.unwrap().id;
    parent.wait_for(WaitFor::Children).await;
    w.pass(3700, &id, EventReason::UserTokenExpired).await;
    assert_eq!(w.status(&child).await.state(), HandoffState::NeedsInput);

    let answer = |token: &str| msg! { "handoffId": id, "questionNumber": 1, "userToken": token, "parts": [{ "text": "go" }], "timeout": "600s" };
    refused(w.supervisor.provide_input(answer("")).await, InvalidRequest, "user_token");
    refused(
        w.supervisor.provide_input(answer(&token("bob", 3))).await,
        PermissionDenied,
        "another user",
    );
    refused(w.analyst.provide_input(answer(&fresh)).await, PermissionDenied, "first sender");
    let moved = w.supervisor.provide_input(answer(&fresh)).await.unwrap().handoff.unwrap().deadline;
    let both = [w.analyst.take().await, w.analyst.take().await];
    assert!(
        moved != parent.handoff.deadline
            && both.iter().all(|held| user_token(held) == fresh && held.handoff.deadline == moved)
    );

    w.pass(700, &id, EventReason::DeadlinePassed).await;
    let again = w.cli().run(&["redrive", &id]).await.ok();
    assert_eq!(w.status(&again).await.reason(), EventReason::UserTokenExpired);
    w.cli().feed(&["answer", &again, "--user-token-file", "-"], last.as_bytes()).await.ok();
    assert_eq!(user_token(&w.analyst.take().await), last);
}

#[tokio::test]
async fn the_end_users_token_is_nowhere_in_the_database_the_logs_or_an_export() {
    let folder = tempfile::tempdir().unwrap();
    let cli = Cli::new(folder.path(), &format!("http://{}", own_address()));
    let server = cli.serve(&["--log", "baton=trace"]).await;
    cli.run(&["agent", "add", "analyst"]).await.ok();
    let token = SigningKey::new("k1").token("ann", json!({}));
    let id = cli
        .feed(
            &["send", "--to", "analyst", "--goal", "Look it up", "--user-token-file", "-"],
            token.as_bytes(),
        )
        .await
        .ok();
    let script = r#"cat >&2; echo "calling with $BATON_USER_TOKEN" >&2; baton checkpoint --text "$BATON_USER_TOKEN"
        baton authorize t "\"$BATON_USER_TOKEN\""; baton send --to analyst --goal "$BATON_USER_TOKEN"; echo "${#BATON_USER_TOKEN}""#;
    let worker = cli.run(&["work", "--as", "analyst", "--once", "--", "sh", "-c", script]).await;
    assert_eq!(cli.run(&["wait", "--output", &id]).await.ok(), token.len().to_string());

    let files = ["baton.db", "baton.db-wal"]
        .map(|name| std::fs::read(folder.path().join(name)).unwrap())
        .concat();
    let (export, status) = (
        cli.run(&["audit", "export"]).await.ok(),
        cli.run(&["status", &id, "--json", "--full"]).await.ok(),
    );
    for place in
        [String::from_utf8_lossy(&files).into_owned(), server.log(), worker.err, export, status]
    {
        assert!(
            place.contains(&id) && token.split('.').skip(1).all(|part| !place.contains(part)),
            "{place}"
        );
    }
}

const SETUP: &str = "\u{feff}[schemas]\r\n\"count@1\" = \"count.json\"\r\n[namespaces.prod]\nwarnings_are_errors = true\n\
    user_issuer = { issuer = 'i', audience = 'a', jwks = 'keys.json' }\n\
    [namespaces.prod.agents.billing]\nrole = 'cashier'\n[namespaces.prod.roles.cashier]\ntools = []\nclearance = 'confidential'\n";
const ALL_SET: &str =
    "schema count@1: set\nnamespace prod: set\nrole prod/cashier: set\nagent prod/billing: set";

async fn apply(w: &World, text: &str) -> Ran {
    w.file("count.json", SCHEMA);
    w.cli().run(&["apply", &w.file("setup.toml", text)]).await
}

async fn applied() -> World {
    let w = World::new().await;
    assert_eq!(apply(&w, SETUP).await.ok(), ALL_SET);
    w
}

#[tokio::test]
async fn a_mistake_in_a_setup_file_changes_nothing() {
    let w = World::new().await;
    for (right, wrong, cause) in [
        (
            "tools",
            "tool",
            "namespaces.prod.roles.cashier.tool: unknown key; the nearest is `tools`",
        ),
        ("prod.roles", "prod.role", "the nearest is `roles`"),
        ("= true", "= yes", "line 4"),
        ("role = 'cashier'", "role = 'cashiers'", "did you mean cashier"),
    ] {
        apply(&w, &SETUP.replace(right, wrong)).await.fails_with(cause);
    }
    assert_eq!(apply(&w, SETUP).await.ok(), ALL_SET);
}

#[tokio::test]
async fn apply_is_safe_to_repeat() {
    let w = applied().await;
    assert_eq!(apply(&w, SETUP).await.ok(), ALL_SET.replace("set", "unchanged"));
}

#[tokio::test]
async fn an_applied_role_is_stored_as_written() {
    let w = applied().await;
    let prod = w.admin.in_namespace("prod").unwrap();
    let role = prod.list_roles(msg! {}).await.unwrap().roles.remove(0);
    assert_eq!(
        (role.clearance(), role.tools),
        (Classification::Confidential, Some(StringList::default()))
    );
}

#[tokio::test]
async fn a_role_that_an_agent_has_cannot_be_deleted() {
    let w = applied().await;
    let prod = w.admin.in_namespace("prod").unwrap();
    refused(prod.delete_role(msg! { "name": "cashier" }).await, WrongState, "billing");
}

#[tokio::test]
async fn a_change_to_a_namespace_keeps_the_settings_that_it_leaves_out() {
    let w = applied().await;
    w.cli().run(&["namespace", "set", "prod"]).await.ok();
    apply(&w, "[namespaces.prod]\nagent_issuer = { issuer = 'i', audience = 'a', jwks = '/k' }")
        .await
        .ok();
    let settings = w.admin.list_namespaces(msg! {}).await.unwrap().namespaces.remove(1);
    assert_eq!(
        settings.user_issuer.unwrap().jwks,
        w.folder.path().join("keys.json").display().to_string()
    );
}

#[tokio::test]
async fn work_that_was_narrowed_to_no_scopes_gets_no_end_users_token() {
    let w = World::new().await;
    let (scoped, none) =
        (json!({ "policy": { "scopes": { "values": ["bank"] } } }), json!({ "scopes": {} }));
    w.admin
        .send_handoff(msg! { "envelope": envelope(scoped), "userToken": "token-of-ana" })
        .await
        .unwrap();
    let root = w.analyst.take().await;
    let child_of = async |parent: &Held, fields| {
        parent.lease.send(fields).await.unwrap();
        w.analyst.take().await
    };
    let token = |held: &Held| held.delivery.lease.clone().unwrap().user_token;
    assert_eq!(token(&child_of(&root, json!({})).await), "token-of-ana");
    let narrowed = child_of(&root, json!({ "policy": none })).await;
    assert_eq!(token(&narrowed) + &token(&child_of(&narrowed, json!({})).await), "");
    root.lease
        .transfer_handoff(msg! { "routes": [{ "agent": "supervisor" }], "policy": none })
        .await
        .unwrap();
    assert_eq!(token(&w.supervisor.take().await), "");
}
