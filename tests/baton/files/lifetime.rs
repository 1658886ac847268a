//! A file lasts as long as its last handoff, and no longer.

use ErrorReason::*;
use futures_util::{StreamExt, stream};
use nix::sys::signal::SIGKILL;

use super::MIB;
use crate::support::{file_service_client::FileServiceClient, *};

const DAY: u64 = 24 * 3600;

async fn ended_with(w: &World, file: &File) -> String {
    let id = w.send(with_files(&[file])).await;
    w.supervisor.cancel(&id).await.unwrap();
    id
}

#[tokio::test]
async fn an_upload_is_swept_unless_a_handoff_has_come_to_use_it() {
    let w = World::new().await;
    let (used, unused) = (
        w.supervisor.put("a", "used").await.unwrap(),
        w.supervisor.put("b", "unused").await.unwrap(),
    );
    ended_with(&w, &used).await;
    w.clock.advance(seconds(2 * DAY));
    until(async || w.stored_segments().len() == 1).await;
    assert_eq!(w.supervisor.get(&used).await.unwrap(), b"used");
    refused(w.supervisor.send(with_files(&[&unused])).await, InvalidRequest, "upload it first");
}

#[tokio::test]
async fn erasure_removes_a_file_with_its_last_handoff() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "personal").await.unwrap();
    let ids = [ended_with(&w, &file).await, ended_with(&w, &file).await];
    w.admin.erase_handoffs(msg! { "handoffId": ids[0] }).await.unwrap();
    assert_eq!(w.supervisor.get(&file).await.unwrap(), b"personal");
    w.admin.erase_handoffs(msg! { "handoffId": ids[1] }).await.unwrap();
    assert_eq!(w.stored_segments().len(), 0);
    w.until_no_files().await;
}

#[tokio::test]
async fn retention_removes_a_file_with_its_last_handoff() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "text").await.unwrap();
    let first = ended_with(&w, &file).await;
    w.clock.advance(seconds(20 * DAY));
    ended_with(&w, &file).await;
    w.clock.advance(seconds(20 * DAY));
    let is_gone = |error: baton::Error| error.reason() == NotFound;
    until(async || w.admin.status(&first).await.is_err_and(is_gone)).await;
    until(async || w.count("SELECT COUNT(*) FROM files WHERE due_at IS NULL").await == 1).await;
    assert_eq!(w.supervisor.get(&file).await.unwrap(), b"text");
    w.clock.advance(seconds(20 * DAY));
    w.until_no_files().await;
}

#[tokio::test]
async fn a_send_that_races_an_erasure_is_refused_or_keeps_the_file() {
    let w = World::new().await;
    for round in 0..30 {
        let file = w.supervisor.put("a", round.to_string()).await.unwrap();
        let erasure = msg! { "handoffId": ended_with(&w, &file).await };
        let late = async {
            for _ in 0..round % 6 {
                w.admin.list(json!({ "pageSize": 1 })).await;
            }
            w.supervisor.send(with_files(&[&file])).await
        };
        match tokio::join!(w.admin.erase_handoffs(erasure), late).1 {
            Ok(_) => {
                assert_eq!(w.supervisor.get(&file).await.unwrap(), round.to_string().as_bytes())
            }
            refusal => _ = refused(refusal, InvalidRequest, "upload it"),
        }
    }
}

#[tokio::test]
async fn a_crash_leaves_exactly_the_files_that_were_taken() {
    let mut w = World::on(None, &[]).await;
    w.stop().await;
    let mut server = w.cli().serve(&[]).await;
    let file = w.supervisor.put("a", "taken").await.unwrap();
    w.send(with_files(&[&file])).await;
    let piece = || UploadFileRequest { data: noise(MIB).into(), ..Default::default() };
    let messages = stream::iter([msg! { "file": { "size": 20 * MIB } }])
        .chain(stream::repeat_with(piece).take(5));
    let (mut client, request) =
        (FileServiceClient::new(w.channel().await), w.request(messages.chain(stream::pending())));
    tokio::spawn(async move { client.upload_file(request).await });
    until(async || w.stored_segments().len() == 2).await;
    server.end(SIGKILL).await;
    w.start_again().await;
    w.clock.advance(seconds(2 * 3600));
    until(async || w.stored_segments().len() == 1).await;
    assert_eq!(w.supervisor.get(&file).await.unwrap(), b"taken");
}

#[tokio::test]
async fn a_backup_holds_the_files() {
    let (w, copy) = (World::on(None, &[]).await, tempfile::tempdir().unwrap());
    let file = w.supervisor.put("a", noise(5 * MIB)).await.unwrap();
    w.send(with_files(&[&file])).await;
    w.cli().run(&["backup", copy.path().to_str().unwrap()]).await.ok();
    let restored = baton::Server::builder(copy.path()).start().await.unwrap();
    assert!(
        Client::new(&restored.url(), &w.admin_token).unwrap().get(&file).await.unwrap()
            == noise(5 * MIB)
    );
}

#[tokio::test]
async fn a_backup_of_the_wrong_store_leaves_nothing() {
    let (w, copy, other) =
        (World::on(None, &[]).await, tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    w.supervisor.put("a", "text").await.unwrap();
    w.cli()
        .run(&["backup", copy.path().to_str().unwrap(), "--files", other.path().to_str().unwrap()])
        .await
        .fails_with("check --files");
    assert_eq!(std::fs::read_dir(copy.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_file_that_was_lost_does_not_keep_a_backup_from_the_rest() {
    let (w, copy) = (World::on(None, &[]).await, tempfile::tempdir().unwrap());
    w.supervisor.put("a", "lost").await.unwrap();
    std::fs::remove_file(&w.stored_segments()[0]).unwrap();
    let file = w.supervisor.put("b", "kept").await.unwrap();
    w.cli()
        .run(&["backup", copy.path().to_str().unwrap()])
        .await
        .fails_with("had lost 1 of the files");
    let restored = baton::Server::builder(copy.path()).start().await.unwrap();
    assert_eq!(
        Client::new(&restored.url(), &w.admin_token)
            .unwrap()
            .acting_as("supervisor")
            .unwrap()
            .get(&file)
            .await
            .unwrap(),
        b"kept"
    );
}

#[tokio::test]
async fn a_restored_copy_refuses_to_touch_the_originals_store() {
    let (w, copy) = (World::on(None, &[]).await, tempfile::tempdir().unwrap());
    let file = w.supervisor.put("a", "text").await.unwrap();
    let id = ended_with(&w, &file).await;
    let (data, files) =
        (copy.path().display().to_string(), w.folder.path().join("files").display().to_string());
    w.cli().run(&["backup", &data]).await.ok();
    let flags = ["--data", &data, "--files", &files, "--listen", "127.0.0.1:0"];
    let server = baton::testing::start(&flags, Default::default()).await.unwrap();
    let restored = Client::new(&server.url(), &w.admin_token).unwrap();
    refused(restored.get(&file).await, NoFileStore, "check --files");
    assert!(restored.erase_handoffs(msg! { "handoffId": id }).await.unwrap().has_copy_left);
    assert_eq!(w.supervisor.get(&file).await.unwrap(), b"text");
}

#[tokio::test]
async fn no_bytes_are_removed_during_a_backup() {
    let w = World::on(None, &[]).await;
    let id = ended_with(&w, &w.supervisor.put("a", "text").await.unwrap()).await;
    let lock = std::fs::File::open(w.file("backup.lock", "")).unwrap();
    lock.lock_shared().unwrap();
    assert!(w.admin.erase_handoffs(msg! { "handoffId": id }).await.unwrap().has_copy_left);
    assert_eq!(w.stored_segments().len(), 1);
    lock.unlock().unwrap();
    w.clock.advance(seconds(61));
    w.until_no_files().await;
}
