//! Exports verify offline, and show any change.

use crate::support::*;

async fn export(w: &World, arguments: &[&str]) -> Vec<Value> {
    let text = w.cli().run(&[&["audit", "export"], arguments].concat()).await.ok();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn verify(w: &World, lines: &[Value], flags: &[&str]) -> Ran {
    let own_keys = ["--keys", &w.file("own-keys.json", w.cli().run(&["audit", "keys"]).await.ok())];
    let flags = if flags.is_empty() { &own_keys } else { flags };
    let text: String = lines.iter().map(|line| format!("{line}\r\n")).collect();
    Cli::new(w.folder.path(), "127.0.0.1:1")
        .feed(&[&["audit", "verify"], flags].concat(), text.as_bytes())
        .await
}

#[tokio::test]
async fn a_changed_removed_reordered_or_cut_off_event_fails_verification() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.report(json!({ "note": "half" })).await.unwrap();
    held.submit("done").await.unwrap();
    w.send(json!({})).await;
    let lines = export(&w, &[]).await;
    assert_eq!(
        verify(&w, &lines, &[]).await.ok(),
        "verified 7 events in 3 logs (0 erased), with 4 signatures"
    );
    assert!(
        lines[2]["readable"]["content"]["note"]
            .as_str()
            .unwrap()
            .starts_with("create agent supervisor")
    );

    let sent = lines.iter().position(|line| line["readable"]["handoffId"] == held.id).unwrap();
    let after = async |change: &dyn Fn(&mut Vec<Value>), text: &str| {
        let mut changed = lines.clone();
        change(&mut changed);
        verify(&w, &changed, &[]).await.fails_with(text);
    };
    let relink = |lines: &mut Vec<Value>, index: usize| {
        use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
        use prost::Message;
        let mut link = EventLink::decode(
            BASE64.decode(lines[index]["event"]["link"].as_str().unwrap()).unwrap().as_slice(),
        )
        .unwrap();
        link.event.as_mut().unwrap().actor = "mallory".into();
        lines[index]["event"]["link"] = BASE64.encode(link.encode_to_vec()).into();
        lines[index]["readable"]["actor"] = "mallory".into();
    };
    after(&|lines| relink(lines, sent + 1), "one of them was changed").await;
    after(&|lines| relink(lines, sent + 3), "signature that does not match").await;
    after(
        &|lines| lines[sent + 2]["readable"]["content"]["note"] = "all".into(),
        "readable: was changed",
    )
    .await;
    after(
        &|lines| lines[sent + 2]["event"]["content"] = lines[sent]["event"]["content"].clone(),
        "content that was changed",
    )
    .await;
    after(
        &|lines| lines[sent] = json!({ "event": { "link": lines[sent]["event"]["link"] } }),
        "no erasure is recorded",
    )
    .await;
    after(&|lines| lines[sent + 3]["event"]["signature"] = Value::Null, "lacks its signature")
        .await;
    after(&|lines| _ = lines.remove(sent + 1), "missing or out of order").await;
    after(&|lines| lines.swap(sent + 1, sent + 2), "missing or out of order").await;
    after(&|lines| _ = lines.remove(sent + 3), "3 of its 4 events").await;
    after(&|lines| _ = lines.drain(sent - 1..sent + 4), "a whole log removed").await;
    after(&|lines| _ = lines.pop(), "no seal").await;

    let other = World::new().await;
    let keys = w.file("keys.json", other.cli().run(&["audit", "keys"]).await.ok());
    verify(&w, &lines, &["--keys", &keys]).await.fails_with("not trusted");
}

#[tokio::test]
async fn erasure_empties_a_redriven_tree_without_breaking_the_chain() {
    let w = World::new().await;
    let personal = json!({ "task": { "goal": "Help Zebedee", "id": "Zebedee-1" }, "metadata": { "labels": { "user": "Zebedee" } } });
    w.supervisor
        .send_handoff(msg! { "envelope": envelope(personal), "idempotencyKey": "for-Zebedee" })
        .await
        .unwrap();
    let parent = w.analyst.take().await;
    parent
        .lease
        .send(json!({ "payloadJson": json!("Zebedee ".repeat(2000)).to_string() }))
        .await
        .unwrap();
    parent
        .give(json!({ "status": "RESULT_STATUS_PARTIAL", "summary": "Zebedee is half helped" }))
        .await;
    let redrive = w.cli().run(&["redrive", &parent.id]).await.ok();
    let kept = w.send(json!({ "task": { "goal": "Help Yolanda" } })).await;
    assert!(w.stored_text().await.contains("Zebedee"));

    w.cli().run(&["audit", "erase", &redrive]).await.fails_with("has not ended");
    w.supervisor.cancel(&redrive).await.unwrap();
    assert_eq!(w.cli().run(&["audit", "erase", "--label", "user=Zebedee"]).await.ok(), "erased 3");
    assert_eq!(w.cli().run(&["audit", "erase", &parent.id]).await.ok(), "erased 0");
    let lines = export(&w, &[]).await;
    assert!(verify(&w, &lines, &[]).await.ok().contains("(3 erased)"));
    assert_eq!(
        export(&w, &[&parent.id]).await.iter().filter(|line| line.get("log").is_some()).count(),
        2
    );
    let status = w.cli().run(&["status", &parent.id, "--json", "--full"]).await.ok();
    let everything = format!(
        "{lines:?} {status} {:?} {}",
        w.admin.history(&parent.id).await,
        w.stored_text().await
    );
    assert!(!everything.contains("Zebedee") && everything.contains("Yolanda"));
    assert!(!w.status(&kept).await.is_erased);
}

/// Restarts the server with a new key, and gives its id.
async fn rotate(w: &mut World) -> String {
    let staged = w.cli().run(&["keyring", "rotate", "--stage"]).await.ok();
    assert_eq!(w.cli().run(&["keyring", "rotate"]).await.ok(), staged);
    w.stop().await;
    w.start_again().await;
    staged
}

#[tokio::test]
async fn a_lease_outlasts_a_rotation() {
    let mut w = World::new().await;
    let held = w.begin(json!({})).await;
    rotate(&mut w).await;
    held.submit("after").await.unwrap();
}

#[tokio::test]
async fn an_end_users_token_outlasts_a_rotation() {
    let mut w = World::new().await;
    w.supervisor
        .send_handoff(msg! { "envelope": envelope(json!({})), "userToken": "opaque" })
        .await
        .unwrap();
    rotate(&mut w).await;
    assert_eq!(w.analyst.take().await.delivery.lease.unwrap().user_token, "opaque");
}

#[tokio::test]
async fn an_export_verifies_across_a_rotation() {
    let mut w = World::new().await;
    w.begin(json!({})).await.submit("before").await.unwrap();
    let held = w.begin(json!({})).await;
    let staged = rotate(&mut w).await;
    held.submit("after").await.unwrap();
    let (lines, keys) =
        (export(&w, &[]).await, w.file("keys.json", w.cli().run(&["audit", "keys"]).await.ok()));
    let signers: std::collections::BTreeSet<_> =
        lines.iter().filter_map(|line| line["event"]["signature"]["keyId"].as_str()).collect();
    assert!(signers.len() == 2 && signers.contains(staged.as_str()));
    verify(&w, &lines, &["--keys", &keys]).await.ok();
}

#[tokio::test]
async fn a_keyring_from_before_a_rotation_stops_the_start() {
    let mut w = World::new().await;
    let held = w.begin(json!({})).await;
    let old_keyring = std::fs::read(w.folder.path().join("keyring.json")).unwrap();
    let staged = rotate(&mut w).await;
    held.submit("after").await.unwrap();
    w.stop().await;
    w.file("keyring.json", old_keyring);
    w.cli()
        .run(&[&["serve", "--listen", "127.0.0.1:0"], &w.database_flags()[..]].concat())
        .await
        .fails_with(&format!("lacks the key {staged}"));
}

#[tokio::test]
async fn replacing_the_operators_token_ends_only_that_token() {
    let mut w = World::new().await;
    let held = w.begin(json!({})).await;
    let replaced = w.cli().run(&["keyring", "replace-token"]).await;
    assert!(!replaced.err.contains("bt_") && replaced.ok().is_empty());
    w.stop().await;
    w.start_again().await;
    refused(w.admin.status(&held.id).await, ErrorReason::Unauthenticated, "unknown");
    held.submit("done").await.unwrap();
    assert_eq!(w.supervisor.list(json!({})).await, w.cli().admin().list(json!({})).await);
}

#[tokio::test]
async fn an_export_is_called_verified_only_against_given_keys() {
    let w = World::new().await;
    let text = w.cli().run(&["audit", "export"]).await.ok();
    let ran = w.cli().feed(&["audit", "verify"], text.as_bytes()).await;
    assert!(ran.code == Some(2) && ran.err.contains("not provided:\n  --keys"), "{ran:?}");
    let said = w.cli().feed(&["audit", "verify", "--any-signer"], text.as_bytes()).await.ok();
    assert!(said.contains("unchecked") && !said.contains("verified"), "{said}");
}

#[tokio::test]
async fn an_export_verifies_although_logs_are_removed_or_erased_while_it_runs() {
    use tokio::io::AsyncReadExt;
    for is_erased in [false, true] {
        let w = World::with(&["--retention", "1h"]).await;
        // Far more than the pipe and the stream hold, so that the export waits for its reader.
        let fields = json!({ "payloadJson": format!("\"{}\"", "x".repeat(100_000)), "metadata": { "labels": { "a": "b" } } });
        for _ in 0..60 {
            w.supervisor.cancel(&w.send(fields.clone()).await).await.unwrap();
        }
        let mut exporting = w.cli().command(&["audit", "export"]).spawn().unwrap();
        let (mut out, mut text) = (exporting.stdout.take().unwrap(), vec![0; 50_000]);
        out.read_exact(&mut text).await.unwrap();
        if is_erased {
            w.admin.erase_handoffs(msg! { "labels": { "a": "b" } }).await.unwrap();
        } else {
            w.clock.advance(seconds(4000));
            until(async || w.admin.list(json!({})).await.is_empty()).await;
        }
        out.read_to_end(&mut text).await.unwrap();
        assert!(exporting.wait().await.unwrap().success());
        w.cli().feed(&["audit", "verify", "--any-signer"], &text).await.ok();
    }
}

#[tokio::test]
async fn an_erasure_beside_a_reader_reports_a_copy_until_the_reader_is_gone() {
    let w = World::on(None, &[]).await;
    let id = w.send(json!({ "task": { "goal": "The diagnosis of Ana" } })).await;
    w.supervisor.cancel(&id).await.unwrap();
    let reader = w.sql("BEGIN; SELECT COUNT(*) FROM events", "").await;
    let ran = w.cli().run(&["audit", "erase", &id]).await;
    assert!(ran.code == Some(1) && ran.err.contains("a copy is left"), "{ran:?}");
    drop(reader);
    until(async || !w.stored_text().await.contains("diagnosis")).await;
    w.cli().run(&["audit", "erase", &id]).await.ok();
}
