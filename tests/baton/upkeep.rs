//! Retention, backups and migrations.

use futures_util::future::join_all;

use crate::support::*;

async fn until_removed(w: &World, id: &str) {
    let is_gone = |error: baton::Error| error.reason() == ErrorReason::NotFound;
    until(async || w.admin.status(id).await.is_err_and(is_gone)).await;
}

#[tokio::test]
async fn retention_removes_only_whole_trees_that_ended_long_enough_ago() {
    let w = World::with(&["--retention", "1h"]).await;
    let live = w.begin(json!({})).await;
    live.lease.send(json!({})).await.unwrap();
    w.analyst.take().await.submit("an ended child of a live tree").await.unwrap();
    let old =
        w.begin(json!({ "task": { "id": "t" }, "metadata": { "labels": { "a": "b" } } })).await;
    join_all((0..300).map(|_| old.lease.send(json!({})))).await;
    old.submit("done").await.unwrap();
    w.pass(3000, &live.id, EventReason::LeaseLost).await;
    let recent = w.send(json!({})).await;
    w.supervisor.cancel(&recent).await.unwrap();

    w.clock.advance(seconds(1000));
    until_removed(&w, &old.id).await;
    assert_eq!(w.admin.list(json!({})).await.len(), 3);
    let strays = "SELECT (SELECT COUNT(*) FROM tasks)
        + (SELECT COUNT(*) FROM tags WHERE handoff_id NOT IN (SELECT id FROM handoffs))
        + (SELECT COUNT(*) FROM events WHERE log_id NOT IN (SELECT id FROM handoffs) AND log_id <> 'namespace/default')";
    assert_eq!(w.count(strays).await, 0);
}

#[tokio::test]
async fn a_backup_of_a_busy_database_restores_to_a_server_that_finishes_the_work() {
    let w = World::on(None, &[]).await;
    let held = w.begin(json!({})).await;
    let (elsewhere, mut before) = (tempfile::tempdir().unwrap(), Vec::new());
    for _ in 0..20 {
        before.push(w.send(json!({})).await);
    }
    let copy = elsewhere.path().join("copy");
    let (cli, arguments) = (w.cli(), ["backup", copy.to_str().unwrap()]);
    tokio::select! {
        ran = cli.run(&arguments) => ran.ok(),
        _ = async { loop { w.send(json!({})).await; } } => unreachable!(),
    };
    cli.run(&arguments).await.fails_with("not empty");

    let restored = Cli::new(&copy, &format!("http://{}", own_address()));
    let _server = restored.serve(&[]).await;
    let stored = restored.admin().list(json!({ "pageSize": 1000 })).await;
    assert!(before.iter().all(|id| stored.contains(id)));
    restored
        .admin()
        .with_token(&held.token)
        .unwrap()
        .submit_result(msg! { "rawText": "done" })
        .await
        .unwrap();
    restored
        .feed(
            &["audit", "verify", "--any-signer"],
            restored.run(&["audit", "export"]).await.ok().as_bytes(),
        )
        .await
        .ok();
}

#[tokio::test]
async fn migrate_prepares_a_database_alone() {
    let (folder, database) = (tempfile::tempdir().unwrap(), new_database().await);
    let flags = database.iter().flat_map(|url| ["--database", url]);
    let arguments: Vec<_> = ["migrate"].into_iter().chain(flags).collect();
    for _ in 0..2 {
        assert!(Cli::new(folder.path(), "").run(&arguments).await.ok().contains("format 2"));
    }
    let w = World::on(database, &[]).await;
    w.begin(json!({})).await.submit("done").await.unwrap();
}

#[tokio::test]
async fn a_later_format_that_allows_it_still_opens() {
    let mut w = World::new().await;
    let later = "INSERT INTO migrations VALUES (3, 2); ALTER TABLE handoffs ADD COLUMN later TEXT";
    w.stop().await;
    w.sql(later, later).await;
    w.start_again().await;
    w.begin(json!({})).await.submit("done").await.unwrap();
}

#[tokio::test]
async fn a_wrong_database_url_stops_the_start_without_showing_the_password() {
    let folder = tempfile::tempdir().unwrap();
    for (url, cause) in [
        (format!("postgres://u:hunter2@{}/db", own_address()), "refused"),
        ("mysql://u:hunter2@127.0.0.1/db".into(), "must be like postgres://"),
        ("postgres://u:12/hunter2@127.0.0.1/db".into(), "percent-encoded"),
        ("postgres://u:hunter2@127.0.0.1/db?sslmod=require".into(), "the nearest is `sslmode`"),
        ("postgres://u:hunter2@127.0.0.1/db?sslmode=sure".into(), "ssl_mode"),
    ] {
        let ran = Cli::new(folder.path(), "")
            .run(&["serve", "--listen", "127.0.0.1:0", "--database", &url])
            .await;
        assert!(!ran.err.contains("hunter2"), "{ran:?}");
        ran.fails_with(cause);
    }
}

#[tokio::test]
async fn a_keyring_opens_however_an_editor_saved_it() {
    let mut w = World::new().await;
    let text = std::fs::read_to_string(w.folder.path().join("keyring.json")).unwrap();
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
        w.stop().await;
        w.file("keyring.json", bytes);
        w.start_again().await;
        assert_eq!(w.server.as_ref().unwrap().admin_token(), w.admin_token);
    }
}

#[tokio::test]
async fn retention_keeps_a_tree_until_its_dead_letters_are_closed() {
    let w = World::with(&["--retention", "1h"]).await;
    let once = json!({ "delivery": { "retry": { "maxAttempts": 1 } } });
    let (failed, parent) = (w.begin(once.clone()).await, w.begin(json!({})).await);
    let child = parent.lease.send(once).await.unwrap().id;
    w.analyst.take().await.fail("no").await;
    failed.fail("no").await;
    parent.submit("done").await.unwrap();
    let plain = w.send(json!({})).await;
    w.supervisor.cancel(&plain).await.unwrap();

    w.clock.advance(seconds(4000));
    until_removed(&w, &plain).await;
    assert_eq!(w.admin.list(json!({})).await.len(), 3);
    for id in [failed.id, child] {
        w.admin.dismiss_handoff(msg! { "handoffId": id }).await.unwrap();
    }
    w.clock.advance(seconds(100));
    until(async || w.admin.list(json!({})).await.is_empty()).await;
}

#[tokio::test]
async fn a_lease_issued_since_the_backup_is_refused_after_a_restore() {
    let (w, elsewhere) = (World::on(None, &[]).await, tempfile::tempdir().unwrap());
    w.send(json!({})).await;
    w.cli().run(&["backup", elsewhere.path().to_str().unwrap()]).await.ok();
    let forgotten = w.analyst.take().await;
    let restored = Cli::new(elsewhere.path(), &format!("http://{}", own_address()));
    let _server = restored.serve(&[]).await;
    let successor = restored.admin().acting_as("analyst").unwrap().take().await;
    let stale = restored.admin().with_token(&forgotten.token).unwrap();
    refused(
        stale.submit_result(msg! { "rawText": "stale" }).await,
        ErrorReason::LeaseLost,
        "has ended",
    );
    assert_eq!(successor.submit("fresh").await.unwrap().state(), HandoffState::Completed);
}

#[tokio::test]
async fn an_emptied_or_removed_database_is_not_taken_for_a_new_one() {
    let mut w = World::on(None, &[]).await;
    w.stop().await;
    let (path, serve) = (w.file("baton.db", ""), ["serve", "--listen", "127.0.0.1:0"]);
    w.cli().run(&serve).await.fails_with("baton.db is missing or empty");
    std::fs::remove_file(path).unwrap();
    w.cli().run(&serve).await.fails_with("baton.db is missing or empty");
    w.cli().run(&["migrate"]).await.fails_with("baton.db is missing or empty");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_move_to_postgresql_the_old_database_is_neither_copied_nor_served() {
    let (mut w, elsewhere) = (World::on(None, &[]).await, tempfile::tempdir().unwrap());
    w.stop().await;
    let _server = w.cli().serve(&["--database", &new_database().await.unwrap()]).await;
    w.cli()
        .run(&["backup", elsewhere.path().to_str().unwrap()])
        .await
        .fails_with("last ran on PostgreSQL");
    w.cli().run(&["serve", "--listen", "127.0.0.1:0"]).await.fails_with("last ran on PostgreSQL");
}
