//! A setup file's drift and its input schemas, and what an upgrade would do.

use crate::support::*;

const SETUP: &str = r#"
[schemas]
"order@1" = { type = "object", required = ["id"] }
[roles.shop]
rights = ["start"]
max_priority = "high"
max_send_rate = "600/m"
[agents.analyst]
role = "shop"
input_schemas = { "*" = "order@1", note = { type = "string" } }
[namespaces.staging.agents.tester]
"#;

#[tokio::test]
async fn a_diff_only_says_what_would_change() {
    let w = World::new().await;
    let (file, before) = (w.file("baton.toml", SETUP), w.administered().await);
    let ran = w.cli().run(&["apply", "--diff", &file]).await;
    assert_eq!(ran.code, Some(1));
    for line in [
        "schema order@1: missing",
        "role shop: missing",
        r#"agent analyst: role: (default) -> "shop""#,
        "agent analyst: input_schemas",
        "namespace staging: missing",
        "agent staging/tester: missing",
    ] {
        assert!(ran.out.contains(line), "{line} is not in {}", ran.out);
    }
    assert_eq!(w.administered().await, before);
}

#[tokio::test]
async fn there_is_no_drift_until_something_that_the_file_names_is_changed() {
    let w = World::new().await;
    let file = w.file("baton.toml", SETUP);
    w.cli().run(&["apply", &file]).await.ok();
    w.cli().run(&["agent", "pause", "analyst"]).await.ok();
    assert_eq!(w.cli().run(&["apply", "--diff", &file]).await.ok(), "");
    w.cli().run(&["role", "set", "shop", "--max-backlog", "5"]).await.ok();
    assert_eq!(
        w.cli().run(&["apply", "--diff", &file]).await.out,
        "role shop: max_backlog: 5 -> (default)\n"
    );
}

#[tokio::test]
async fn the_files_input_schemas_are_held_against_a_send() {
    let w = World::new().await;
    w.cli().run(&["apply", &w.file("baton.toml", SETUP)]).await.ok();
    refused(
        w.supervisor.send(json!({ "payloadJson": "{}" })).await,
        ErrorReason::InvalidPayload,
        "id",
    );
    w.send(json!({ "task": { "type": "note" }, "payloadJson": "\"a\"" })).await;
}

#[tokio::test]
async fn a_check_beside_a_running_server_finds_no_migration_pending() {
    let w = World::new().await;
    let said = w.cli().run(&[&["migrate", "--check"][..], &w.database_flags()].concat()).await.ok();
    assert!(said.contains("ready for format"));
}

#[tokio::test]
async fn a_metric_gives_the_version() {
    let w = World::new().await;
    let metrics = web()
        .get(w.http_url("/metrics"))
        .bearer_auth(&w.admin_token)
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(
        metrics
            .contains(&format!("baton_build_info{{version=\"{}\"}} 1", env!("CARGO_PKG_VERSION")))
    );
}
