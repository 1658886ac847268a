//! Replicas, with a real S3 server and with no store.

use std::process::Stdio;

use ErrorReason::*;
use nix::sys::signal::SIGKILL;

use super::MIB;
use crate::support::*;

const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", "a-secret-key")];

/// A replica of the world's server, which keeps its files where `flags` say.
async fn replica(w: &World, flags: &[&str], endpoint: &str) -> (Running, Client) {
    let address = own_address();
    let mut command = w
        .cli()
        .command(&[&["serve", "--listen", &address], &w.database_flags()[..], flags].concat());
    let mut server = Running::start(
        command.envs(KEYS).env("AWS_ENDPOINT", endpoint).env("AWS_ALLOW_HTTP", "true"),
    );
    server.says("serving").await;
    (server, Client::new(&address, &w.admin_token).unwrap())
}

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn a_replica_with_no_shared_store_refuses_uploads() {
    let w = World::new().await;
    let (_server, client) = replica(&w, &[], "").await;
    refused(client.put("a", "text").await, NoFileStore, "start each with --files");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS; scripts/test runs it"]
async fn replicas_share_their_files_through_s3() {
    let (mut w, folder) = (World::new().await, tempfile::tempdir().unwrap());
    w.stop().await;
    let ports = [(); 8].map(|()| own_address().split_once(':').unwrap().1.to_owned());
    let mut weed = tokio::process::Command::new(root().join("scripts/s3-server"));
    let mut s3 = Running::start(
        weed.arg(folder.path()).args(&ports).envs(KEYS).stderr(Stdio::piped()).kill_on_drop(true),
    );
    s3.says("Start Seaweed S3 API Server").await;
    let (endpoint, flags) =
        (format!("http://127.0.0.1:{}", ports[0]), ["--files", "s3://baton/one"]);
    let ((first_server, first), (_second, second)) =
        (replica(&w, &flags, &endpoint).await, replica(&w, &flags, &endpoint).await);
    let listed = async || {
        segments_under(format!("http://127.0.0.1:{}/buckets/baton/one/", ports[6]).parse().unwrap())
            .await
    };

    let file = first.put("a", noise(9 * MIB)).await.unwrap();
    let id = first.send(with_files(&[&file])).await.unwrap().id;
    assert!(second.get(&file).await.unwrap() == noise(9 * MIB));
    assert_eq!(listed().await, 3);

    second.cancel(&id).await.unwrap();
    assert!(!second.erase_handoffs(msg! { "handoffId": id }).await.unwrap().has_copy_left);
    assert_eq!(listed().await, 0);

    s3.end(SIGKILL).await;
    refused(
        first.with_patience(seconds(0)).put("b", "text").await,
        Unavailable,
        "the file store cannot be reached",
    );
    assert_eq!(w.count("SELECT COUNT(*) FROM files WHERE name IS NOT NULL OR due_at > 0").await, 0);
    assert!(!first_server.log().contains(KEYS[1].1));
}

/// How many objects SeaweedFS's own file server lists under a folder.
async fn segments_under(folder: url::Url) -> usize {
    let listing = web()
        .get(folder.clone())
        .header("accept", "application/json")
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    let (listing, mut count) = (serde_json::from_str::<Value>(&listing).unwrap_or_default(), 0);
    for entry in listing["Entries"].as_array().into_iter().flatten() {
        let inner = folder.join(&format!("{}/", entry["FullPath"].as_str().unwrap())).unwrap();
        count += match entry["FileSize"].as_u64() {
            _ if inner.path().ends_with("/mark/") => 0,
            Some(0) => Box::pin(segments_under(inner)).await,
            _ => 1,
        };
    }
    count
}

#[tokio::test]
async fn a_store_that_cannot_be_meant_is_refused_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    for (place, cause) in [
        ("bucket", "absolute path"),
        ("memory:///", "s3://bucket"),
        ("s3://key:hunter2@bucket", "no password"),
    ] {
        let ran = Cli::new(folder.path(), "")
            .run(&["serve", "--listen", "127.0.0.1:0", "--files", place])
            .await;
        assert!(!ran.err.contains("hunter2"));
        ran.fails_with(cause);
    }
}
