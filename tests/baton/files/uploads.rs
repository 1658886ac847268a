//! Uploads and downloads over gRPC, and those that go wrong.

use ErrorReason::*;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::MIB;
use crate::support::{file_service_client::FileServiceClient, *};

fn piece(bytes: Vec<u8>) -> UploadFileRequest {
    UploadFileRequest { data: bytes.into(), ..Default::default() }
}

async fn upload_raw(w: &World, file: Value, bytes: &[u8]) -> Result<File, tonic::Status> {
    let pieces: Vec<_> = bytes.chunks(MIB).map(|bytes| piece(bytes.to_vec())).collect();
    let messages = stream::iter([msg! { "file": file }]).chain(stream::iter(pieces));
    let mut client = FileServiceClient::new(w.channel().await);
    Ok(soon(client.upload_file(w.request(messages))).await?.into_inner().file.unwrap())
}

#[tokio::test]
async fn a_file_of_any_size_comes_back_as_it_was() {
    let w = World::new().await;
    for size in [0, 1, MIB, 4 * MIB, 9 * MIB + 7] {
        let file = w.supervisor.put("scan.pdf", noise(size)).await.unwrap();
        assert_eq!((file.size, file.media_type.as_str()), (size as u64, "application/pdf"));
        assert!(w.supervisor.get(&file).await.unwrap() == noise(size));
    }
}

#[tokio::test]
async fn the_server_describes_an_uploaded_file() {
    let file = upload_raw(&World::new().await, json!({ "name": "a.png", "size": 3 }), b"abc")
        .await
        .unwrap();
    assert_eq!(file.sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_eq!(file.media_type, "image/png");
}

#[tokio::test]
async fn the_same_bytes_are_kept_once() {
    let w = World::new().await;
    let (first, second) = tokio::join!(w.supervisor.put("a", "same"), w.analyst.put("b", "same"));
    until(async || w.count("SELECT COUNT(*) FROM files").await == 1).await;
    assert_eq!(w.stored_segments().len(), 1);
    assert_eq!(w.supervisor.get(&first.unwrap()).await, w.analyst.get(&second.unwrap()).await);
}

#[tokio::test]
async fn an_upload_mends_a_file_whose_bytes_were_lost() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "bytes").await.unwrap();
    std::fs::remove_file(&w.stored_segments()[0]).unwrap();
    w.supervisor.put("a", "bytes").await.unwrap();
    assert_eq!(w.supervisor.get(&file).await.unwrap(), b"bytes");
}

#[tokio::test]
async fn a_client_notices_bytes_that_were_changed_in_the_store() {
    let w = World::new().await;
    let file = w.supervisor.put("a", "bytes").await.unwrap();
    std::fs::write(&w.stored_segments()[0], "BYTES").unwrap();
    refused(w.supervisor.get(&file).await, Internal, "another digest");
}

#[tokio::test]
async fn a_download_resumes_where_it_broke() {
    let w = World::new().await;
    let (proxy, bytes) = (Proxy::to(&w.url).await, noise(24 * MIB));
    let client = Client::new(&proxy.url, &w.admin_token).unwrap();
    let mut pieces = Box::pin(client.download_file(&client.put("a", &bytes).await.unwrap(), ""));
    let mut read = pieces.try_next().await.unwrap().unwrap().to_vec();
    proxy.cut();
    read.extend(soon(pieces.map_ok(Vec::from).try_concat()).await.unwrap());
    assert!(read == bytes);
}

#[tokio::test]
async fn a_bad_upload_is_refused_whole_with_its_fault() {
    let w = World::with(&["--max-file-bytes", "6000000"]).await;
    let size = 5 * MIB;
    for (file, cause) in [
        (json!({ "size": size, "sha256": "0".repeat(64) }), "is not that of the bytes"),
        (json!({ "size": size, "sha256": "abc" }), "64 hex digits"),
        (json!({ "size": size + 1 }), "cut off after 5242880"),
        (json!({ "size": size - 1 }), "more came"),
        (json!({ "size": 6_000_001 }), "max_file_bytes"),
        (json!({ "size": size, "name": "a\nb" }), "control character"),
        (Value::Null, "required in the first message"),
    ] {
        let status = upload_raw(&w, file, &noise(size)).await.unwrap_err();
        assert_eq!(status.code(), tonic::Code::InvalidArgument, "{status}");
        assert!(status.message().contains(cause), "{status} lacks {cause}");
        assert_eq!(w.stored_segments().len(), 0);
    }
    w.until_no_files().await;
}

#[tokio::test]
async fn an_upload_whose_client_hangs_up_leaves_nothing() {
    let w = World::new().await;
    let (proxy, (messages, inbox)) = (Proxy::to(&w.url).await, mpsc::unbounded_channel());
    let channel = tonic::transport::Endpoint::new(proxy.url.clone()).unwrap().connect_lazy();
    let request = w.request(UnboundedReceiverStream::new(inbox));
    tokio::spawn(async { FileServiceClient::new(channel).upload_file(request).await });
    messages.send(msg! { "file": { "size": 20 * MIB } }).unwrap();
    (0..5).for_each(|_| messages.send(piece(noise(MIB))).unwrap());
    until(async || !w.stored_segments().is_empty()).await;
    proxy.cut();
    w.until_no_files().await;
}

#[tokio::test]
async fn an_upload_that_stalls_is_given_up() {
    let w = World::with(&["--read-timeout", "1s"]).await;
    let messages = stream::iter([msg! { "file": { "size": 9 } }]).chain(stream::pending());
    let status = soon(FileServiceClient::new(w.channel().await).upload_file(w.request(messages)))
        .await
        .unwrap_err();
    assert!(status.message().contains("read_timeout"), "{status}");
    w.until_no_files().await;
}

#[tokio::test]
async fn one_callers_stalled_uploads_leave_room_for_anothers() {
    let w = World::new().await;
    let client = FileServiceClient::new(w.channel().await);
    let stalled = (0..16).map(|_| {
        let messages =
            stream::iter([msg! { "file": { "size": 9 * MIB } }]).chain(stream::pending());
        let (mut client, request) = (client.clone(), w.request(messages));
        async move { client.upload_file(request).await }
    });
    let mut stalled: stream::FuturesUnordered<_> = stalled.collect();
    let status = soon(stalled.next()).await.unwrap().unwrap_err();
    assert!(status.message().contains("its share of the limit max_bytes_for_files"), "{status}");
    w.supervisor.with_patience(seconds(0)).put("a", noise(9 * MIB)).await.unwrap();
}

#[tokio::test]
async fn a_namespace_has_a_quota_that_removals_give_back() {
    let w = World::with(&["--max-namespace-file-bytes", "10"]).await;
    w.supervisor.put("a", "123456").await.unwrap();
    refused(w.supervisor.put("b", "12345").await, LimitExceeded, "max_namespace_file_bytes of 10");
    w.clock.advance(seconds(25 * 3600));
    w.until_no_files().await;
    w.supervisor.put("b", "12345").await.unwrap();
}

#[tokio::test]
async fn a_namespaces_own_quota_comes_before_the_servers() {
    let w = World::new().await;
    w.cli().run(&["namespace", "set", "default", "--file-quota-bytes", "4"]).await.ok();
    refused(w.supervisor.put("a", "12345").await, LimitExceeded, "file_quota_bytes of 4");
}
