//! A watch token reads one tree's progress and result, and nothing else.

use reqwest::Response;

use crate::support::*;

const ORIGIN: &str = "https://app.example";

async fn token_for(w: &World, id: &str) -> String {
    w.supervisor.create_watch_token(msg! { "handoffId": id }).await.unwrap().token
}

async fn get(w: &World, path: &str, headers: &[(&str, &str)]) -> Response {
    let request = headers
        .iter()
        .fold(web().get(w.http_url(path)), |request, (name, value)| request.header(*name, *value));
    soon(request.send()).await.unwrap()
}

async fn tree(w: &World, id: &str, token: &str, headers: &[(&str, &str)]) -> Response {
    get(w, &format!("/v1/handoff/{id}/tree?token={token}"), headers).await
}

#[tokio::test]
async fn it_shows_no_content_but_text_or_the_result() {
    let w = World::new().await;
    let (root, clerk) =
        w.family(json!({ "task": { "goal": "hidden" }, "payloadJson": r#""hidden""# })).await;
    root.child("hidden", json!({})).await.unwrap();
    let child = clerk.take().await;
    child
        .report(json!({ "text": "Dear Ana", "note": "hidden", "checkpointJson": r#""hidden""# }))
        .await
        .unwrap();
    child.save("hidden", r#""hidden""#).await;
    child.authorize("hidden", r#""hidden""#, "1").await;
    child.submit("hidden").await.unwrap();
    root.fail("hidden").await;
    w.analyst.take().await.submit("The letter").await.unwrap();
    let seen = tree(&w, &root.id, &token_for(&w, &root.id).await, &[]).await.text().await.unwrap();
    assert!(
        seen.contains("Dear Ana") && seen.contains("The letter") && !seen.contains("hidden"),
        "{seen}"
    );
}

#[tokio::test]
async fn it_shows_notes_if_it_is_made_to() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.report(json!({ "note": "Reading page 2" })).await.unwrap();
    held.submit("done").await.unwrap();
    let token = w.cli().run(&["token", "watch", &held.id, "--show-notes"]).await.ok();
    assert!(tree(&w, &held.id, &token, &[]).await.text().await.unwrap().contains("Reading page 2"));
}

#[tokio::test]
async fn it_shows_a_result_that_was_a_draft_first() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    held.give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "?", "outputText": "The draft" })).await;
    w.supervisor
        .provide_input(msg! { "handoffId": held.id, "questionNumber": 1, "acceptDraft": true })
        .await
        .unwrap();
    assert!(
        tree(&w, &held.id, &token_for(&w, &held.id).await, &[])
            .await
            .text()
            .await
            .unwrap()
            .contains("The draft")
    );
}

#[tokio::test]
async fn it_reads_only_the_files_of_the_result() {
    let w = World::new().await;
    let given = w.supervisor.put("a", "given").await.unwrap();
    let held = w.begin(with_files(&[&given])).await;
    let made = held.lease.put("b", "made").await.unwrap();
    held.give(json!({ "outputJson": referring_to(&made) })).await;
    let token = token_for(&w, &held.id).await;
    for (file, status) in [(made, 200), (given, 404)] {
        assert_eq!(
            get(&w, &format!("/v1/files/{}?token={token}&handoff={}", file.sha256, held.id), &[])
                .await
                .status(),
            status
        );
    }
}

#[tokio::test]
async fn it_serves_no_other_handoff() {
    let w = World::new().await;
    let (id, other) = (w.send(json!({})).await, w.send(json!({})).await);
    let token = token_for(&w, &id).await;
    assert_eq!(tree(&w, &other, &token, &[]).await.status(), 403);
}

#[tokio::test]
async fn it_serves_no_other_call() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let token = token_for(&w, &id).await;
    for path in [format!("/v1/handoff/{id}"), format!("/v1/handoff/{id}/events"), "/metrics".into()]
    {
        assert_eq!(get(&w, &format!("{path}?token={token}"), &[]).await.status(), 401);
    }
    refused(
        w.admin.with_token(&token).unwrap().status(&id).await,
        ErrorReason::Unauthenticated,
        "unknown",
    );
}

#[tokio::test]
async fn it_is_no_login_to_the_console() {
    let w = World::new().await;
    let link = w.supervisor.create_console_link(msg! {}).await.unwrap().path;
    let login = get(&w, &link, &[]).await;
    let (name, own) = login.headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap()
        .split_once('=')
        .unwrap();
    let token = token_for(&w, &w.send(json!({})).await).await;
    for (pass, gets_in) in [(own, true), (&token, false), (&token[3..], false)] {
        assert_eq!(
            get(&w, "/console", &[("cookie", &format!("{name}={pass}"))]).await.status() == 200,
            gets_in
        );
    }
}

#[tokio::test]
async fn it_ends_an_open_stream_when_it_expires() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let token = w.cli().run(&["token", "watch", &id, "--lifetime", "1m"]).await.ok();
    let open = tree(&w, &id, &token, &[]).await;
    w.clock.advance(seconds(61));
    soon(open.text()).await.unwrap();
    assert_eq!(tree(&w, &id, &token, &[]).await.status(), 401);
}

#[tokio::test]
async fn it_ends_with_the_credential_that_made_it() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let token = token_for(&w, &id).await;
    w.admin.delete_agent(msg! { "name": "supervisor" }).await.unwrap();
    assert_eq!(tree(&w, &id, &token, &[]).await.status(), 401);
}

#[tokio::test]
async fn it_cannot_be_made_to_last() {
    let w = World::new().await;
    let request = msg! { "handoffId": w.send(json!({})).await, "lifetime": "3601s" };
    refused(
        w.supervisor.create_watch_token(request).await,
        ErrorReason::LimitExceeded,
        "max_watch_lifetime",
    );
}

#[tokio::test]
async fn an_allowed_origin_gets_in_with_a_watch_token_only() {
    let w =
        World::with(&["--allow-origin", "https://App.example:443/", "--anonymous", "supervisor"])
            .await;
    let id = w.send(json!({})).await;
    let token = token_for(&w, &id).await;
    let allowed = tree(&w, &id, &token, &[("origin", ORIGIN)]).await;
    assert_eq!(
        (
            allowed.status().as_u16(),
            allowed.headers()["access-control-allow-origin"].to_str().unwrap()
        ),
        (200, ORIGIN)
    );
    assert_eq!(tree(&w, &id, &token, &[("origin", "https://other.example")]).await.status(), 403);
    for path in [format!("/v1/handoff/{id}/tree"), format!("/v1/handoff/{id}?token={token}")] {
        assert_eq!(get(&w, &path, &[("origin", ORIGIN)]).await.status(), 403);
    }
}

#[tokio::test]
async fn a_browser_that_has_seen_the_end_is_told_to_stay_away() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    w.supervisor.cancel(&id).await.unwrap();
    let token = token_for(&w, &id).await;
    let seen = tree(&w, &id, &token, &[]).await.text().await.unwrap();
    let last = seen.lines().filter_map(|line| line.strip_prefix("id: ")).next_back().unwrap();
    assert_eq!(tree(&w, &id, &token, &[("last-event-id", last)]).await.status(), 204);
}
