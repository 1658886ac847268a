//! What an agent signs is verified at the send, and again offline.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

use crate::support::*;

/// Makes a key, and gives its file and its public key.
async fn new_key(w: &World, name: &str) -> (String, String) {
    let file = w.folder.path().join(format!("{name}.key")).display().to_string();
    let public = w.cli().run(&["signing-key", "new", &file]).await.ok();
    (file, public)
}

async fn register_key(w: &World, agent: &str) -> (String, String) {
    let (file, public) = new_key(w, agent).await;
    w.cli().run(&["agent", "set", agent, "--public-key", &public]).await.ok();
    (file, public)
}

async fn sign(w: &World, key: &str, packet: Value) -> String {
    w.cli().feed(&["sign", "-", "--signing-key", key], packet.to_string().as_bytes()).await.ok()
}

fn refund() -> Value {
    json!({ "packet_schema": "handoff/v1", "route": "analyst", "task": { "goal": "Refund 20" } })
}

fn result_for(id: &str) -> Value {
    json!({ "packet_schema": "handoff-result/v1", "in_reply_to": id, "result": { "summary": "Paid 20" } })
}

async fn send(w: &World, packet: &str, flags: &[&str]) -> Ran {
    w.cli().feed(&[&["send", "-", "--as", "supervisor"], flags].concat(), packet.as_bytes()).await
}

async fn verify(w: &World, export: &str, agent_keys: &str, flags: &[&str]) -> Ran {
    let keys = w.file("agents.txt", agent_keys);
    let command = ["audit", "verify", "--any-signer", "--agent-keys", &keys];
    w.cli().feed(&[&command, flags].concat(), export.as_bytes()).await
}

async fn require_signatures(w: &World) {
    w.cli().run(&["namespace", "set", "default", "--require-signatures"]).await.ok();
}

#[tokio::test]
async fn a_signed_send_with_a_signing_workers_result_verifies_offline() {
    let w = World::new().await;
    let ((own, supervisor), (theirs, analyst)) =
        (register_key(&w, "supervisor").await, register_key(&w, "analyst").await);
    require_signatures(&w).await;
    let flags = ["--signing-key", &own, "--schema", &w.file("schema.json", SCHEMA), "--align"];
    let id = send(&w, &refund().to_string(), &flags).await.ok();
    let script = r#"echo x > "$BATON_OUTPUTS/note.txt"; echo 'It is {"n": "3"}'"#;
    let work =
        ["work", "--as", "analyst", "--once", "--signing-key", &theirs, "--", "sh", "-c", script];
    w.cli().run(&work).await.ok();
    assert_eq!(output(&w.ready(&id).await), r#"{"n":3}"#);
    let keys = format!("# ours\r\nsupervisor {supervisor}\r\n\r\nanalyst\t{analyst} # new\r\n");
    let said = verify(&w, &w.administered().await, &keys, &[]).await.ok();
    assert!(said.ends_with("agents signed 2 and left 0 unsigned"), "{said}");
}

#[tokio::test]
async fn a_signing_workers_question_is_signed() {
    let w = World::new().await;
    let (key, _) = register_key(&w, "analyst").await;
    let id = w.send(with_schema()).await;
    require_signatures(&w).await;
    let ask = ["baton", "ask", "Which?", "--draft", r#"So far: {"n": 1}"#];
    w.cli()
        .run(
            &[&["work", "--as", "analyst", "--once", "--signing-key", &key, "--"][..], &ask]
                .concat(),
        )
        .await
        .ok();
    assert_eq!(w.ready(&id).await.state(), HandoffState::NeedsInput);
}

#[tokio::test]
async fn identity_sig_is_verified_over_the_bytes_that_the_manual_names() {
    let w = World::new().await;
    let key = Ed25519KeyPair::generate().unwrap();
    w.cli()
        .run(&["agent", "set", "supervisor", "--public-key", &hex::encode(key.public_key())])
        .await
        .ok();
    let bytes =
        r#"{"sender":{"agent_id":"supervisor"},"context":{"task_description":"Zählen 1.10"}}"#;
    let header = BASE64.encode(r#"{"alg":"Ed25519","kid":"k"}"#);
    let signature =
        BASE64.encode(key.sign(format!("{header}.{}", BASE64.encode(bytes)).as_bytes()));
    let with = |jws: &str| {
        bytes
            .replace(r#""supervisor""#, &format!("\"supervisor\",\r\n \"identity_sig\": \"{jws}\""))
    };
    let sent = send(&w, &with(&format!("{header}..{signature}")), &["--to", "analyst"]).await;
    assert!(!sent.err.contains("unchecked") && sent.code == Some(0), "{sent:?}");
    send(&w, &with("00"), &["--to", "analyst"]).await.fails_with("no detached JWS");
}

#[tokio::test]
async fn a_packet_that_is_not_as_it_was_signed_is_refused() {
    let w = World::new().await;
    let ((key, _), (other, _)) = (register_key(&w, "supervisor").await, new_key(&w, "other").await);
    let signed = sign(&w, &key, and(refund(), json!({ "packet_id": "once" }))).await;
    send(&w, &signed, &["--key", "twice"])
        .await
        .fails_with("id or its sender is not as it was signed");
    send(&w, &signed.replace("Refund 20", "Refund 9"), &["--signing-key", &key])
        .await
        .fails_with("matches no key");
    send(&w, &signed.replace("Refund 20", "Refund 9000"), &[])
        .await
        .fails_with("matches no key of supervisor");
    send(&w, &sign(&w, &other, refund()).await, &[])
        .await
        .fails_with("matches no key of supervisor");
    send(&w, &signed, &["--goal", "Refund 9000"])
        .await
        .fails_with("task.goal is not as it was signed");
    send(&w, &signed, &["--to", "supervisor"]).await.fails_with("route is not as it was signed");
    assert_eq!(w.admin.list(json!({})).await, Vec::<String>::new());
}

#[tokio::test]
async fn over_grpc_a_signed_packet_stands_for_the_whole_envelope() {
    let w = World::new().await;
    let packet = sign(&w, &register_key(&w, "supervisor").await.0, refund()).await;
    w.supervisor.send_handoff(msg! { "envelope": { "signedPacket": packet } }).await.unwrap();
    assert_eq!(w.analyst.take().await.handoff.title, "Refund 20");
}

#[tokio::test]
async fn a_signed_packet_with_an_end_users_token_is_refused() {
    let w = World::new().await;
    let packet =
        and(refund(), json!({ "user_token": "a-long-secret", "signature": "x" })).to_string();
    let refusal = w
        .supervisor
        .send_handoff(msg! { "envelope": { "signedPacket": packet } })
        .await
        .unwrap_err();
    assert_eq!(refusal.reason(), ErrorReason::BadSignature);
}

#[tokio::test]
async fn with_no_key_registered_the_signer_hears_that_nothing_was_checked() {
    let w = World::new().await;
    let (key, _) = new_key(&w, "loose").await;
    let sent = send(&w, &sign(&w, &key, refund()).await, &[]).await;
    assert!(sent.err.contains("went unchecked, since supervisor"), "{sent:?}");
    let held = w.analyst.take().await;
    let submitted = held.submit(&sign(&w, &key, result_for(&held.id)).await).await.unwrap();
    assert_eq!(submitted.warnings[0].code, "unchecked_signature");
    assert!(!w.administered().await.contains("signedPacket"));
}

#[tokio::test]
async fn a_namespace_that_requires_signatures_takes_nothing_unverified() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    require_signatures(&w).await;
    send(&w, &refund().to_string(), &[]).await.fails_with("this has none");
    let (key, _) = new_key(&w, "loose").await;
    send(&w, &sign(&w, &key, refund()).await, &[]).await.fails_with("supervisor has no public key");
    assert_eq!(held.submit("done").await.unwrap_err().reason(), ErrorReason::BadSignature);
}

#[tokio::test]
async fn a_result_that_was_signed_for_another_handoff_is_refused() {
    let w = World::new().await;
    let (key, _) = register_key(&w, "analyst").await;
    let (first, second) = (w.begin(json!({})).await, w.begin(json!({})).await);
    let signed = sign(&w, &key, result_for(&first.id)).await;
    assert_eq!(second.submit(&signed).await.unwrap_err().reason(), ErrorReason::BadSignature);
    assert_eq!(first.submit(&signed).await.unwrap().state(), HandoffState::Completed);
}

#[tokio::test]
async fn an_operator_who_swaps_an_agents_key_is_found_out() {
    let w = World::new().await;
    let ((_, real), (forgers, _)) =
        (new_key(&w, "real").await, register_key(&w, "supervisor").await);
    send(&w, &refund().to_string(), &["--signing-key", &forgers]).await.ok();
    verify(&w, &w.administered().await, &format!("supervisor {real}"), &[])
        .await
        .fails_with("matches no key of supervisor");
}

#[tokio::test]
async fn an_unsigned_send_in_a_signers_name_fails_verification_unless_that_is_allowed() {
    let w = World::new().await;
    let keys = format!("supervisor {}", register_key(&w, "supervisor").await.1);
    w.send(json!({})).await;
    let export = w.administered().await;
    verify(&w, &export, &keys, &[]).await.fails_with("supervisor did not sign it");
    let said = verify(&w, &export, &keys, &["--allow-unsigned"]).await.ok();
    assert!(said.ends_with("agents signed 0 and left 1 unsigned"), "{said}");
}

#[tokio::test]
async fn a_redrive_keeps_its_senders_signature() {
    let w = World::new().await;
    let (key, public) = register_key(&w, "supervisor").await;
    let id = send(&w, &refund().to_string(), &["--signing-key", &key]).await.ok();
    w.analyst.take().await.give_up().await;
    w.cli().run(&["redrive", &id]).await.ok();
    let said = verify(&w, &w.administered().await, &format!("supervisor {public}"), &[]).await.ok();
    assert!(said.ends_with("agents signed 2 and left 1 unsigned"), "{said}");
}

#[tokio::test]
async fn a_new_key_replaces_no_file() {
    let w = World::new().await;
    let (file, public) = new_key(&w, "only").await;
    w.cli().run(&["signing-key", "new", &file]).await.fails_with("exists");
    assert_eq!(w.cli().run(&["signing-key", "show", &file]).await.ok(), public);
}

#[tokio::test]
async fn a_signing_worker_does_not_sign_a_result_for_another_handoff() {
    let w = World::new().await;
    let (key, _) = register_key(&w, "analyst").await;
    let id = w.send(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
    let echo = ["echo", &result_for("another").to_string()];
    w.cli()
        .run(
            &[&["work", "--as", "analyst", "--once", "--signing-key", &key, "--"][..], &echo]
                .concat(),
        )
        .await;
    assert_eq!(w.ready(&id).await.failure_code, "misaddressed");
}
