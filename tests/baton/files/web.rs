//! Files over HTTP.

use reqwest::{RequestBuilder, Response};

use crate::support::*;

const PAGE: &str = "<script>alert(1)</script>";

fn upload(w: &World, query: &str) -> RequestBuilder {
    web().post(w.http_url(&format!("/v1/files?{query}"))).bearer_auth(&w.admin_token).body(PAGE)
}

async fn json_of(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
}

async fn download(w: &World, query: &str, range: &str) -> Response {
    let (_, file) = json_of(upload(w, "name=a.html").header("content-type", "text/html")).await;
    let url = w.http_url(&format!("/v1/files/{}?{query}", file["baton_file"].as_str().unwrap()));
    web().get(url).bearer_auth(&w.admin_token).header("range", range).send().await.unwrap()
}

#[tokio::test]
async fn an_uploads_answer_is_what_a_packet_refers_to_it_by() {
    let w = World::new().await;
    let (status, file) = json_of(
        upload(&w, "name=a.html").header("content-type", "application/x-www-form-urlencoded"),
    )
    .await;
    assert_eq!(
        (status, &file["size"], &file["media_type"]),
        (201, &json!(25), &json!("text/html"))
    );
    let packet = json!({ "packet_schema": "handoff/v1", "task": { "goal": "Read it" }, "state": { "artifacts": [{ "file": file }] } });
    let send = web()
        .post(w.http_url("/v1/handoff?to=analyst"))
        .bearer_auth(&w.admin_token)
        .body(packet.to_string());
    assert_eq!(json_of(send).await.0, 202);
    let (_, work) =
        json_of(web().post(w.http_url("/v1/receive")).bearer_auth(w.token_of("analyst").await))
            .await;
    assert_eq!(work["packet"]["state"]["artifacts"][0]["file"], file);
}

#[tokio::test]
async fn a_download_is_never_a_page() {
    let response = download(&World::new().await, "name=a%22%0d%0a.html", "").await;
    let header = |name| response.headers()[name].to_str().unwrap();
    assert_eq!(header("content-type"), "application/octet-stream");
    assert_eq!(header("content-disposition"), "attachment; filename*=UTF-8''a%22%0D%0A%2Ehtml");
    assert_eq!(header("x-content-type-options"), "nosniff");
    assert_eq!(response.text().await.unwrap(), PAGE);
}

#[tokio::test]
async fn a_range_resumes_a_download() {
    let response = download(&World::new().await, "", "bytes=16-").await;
    assert_eq!(
        (response.status().as_u16(), response.headers()["content-range"].to_str().unwrap()),
        (206, "bytes 16-24/25")
    );
    assert_eq!(response.text().await.unwrap(), "</script>");
}

#[tokio::test]
async fn a_range_past_the_end_is_told_the_size() {
    let w = World::new().await;
    for range in ["bytes=25-", "bytes=26-"] {
        let response = download(&w, "", range).await;
        assert_eq!(response.status(), 416);
        assert_eq!(response.headers()["content-range"], "bytes */25");
    }
}

#[tokio::test]
async fn a_bad_upload_names_its_fault() {
    let w = World::with(&["--max-file-bytes", "100"]).await;
    for (request, status, cause) in [
        (
            upload(&w, &format!("sha256={}", "0".repeat(64))),
            400,
            "sha256: is not that of the bytes",
        ),
        (upload(&w, "size=26"), 400, "cut off"),
        (upload(&w, "size=101"), 413, "max_file_bytes"),
        (
            upload(&w, "").header("content-type", "multipart/form-data; boundary=a"),
            400,
            "not a form",
        ),
    ] {
        let (given, error) = json_of(request).await;
        assert!(
            given == status && error["error_message"].as_str().unwrap().contains(cause),
            "{given} {error}"
        );
    }
    w.until_no_files().await;
}
