//! Results as models write them, and schemas: through the server and `baton extract`.

use ErrorReason::*;
use RecoveryStep::*;

use crate::support::*;

#[tokio::test]
async fn a_recovered_result_shows_how_it_came_from_the_raw_text() {
    let w = World::new().await;
    let held = w.begin(with_schema()).await;
    let cut = held.submit("Here: {\"n\": 1").await.unwrap().refusal.unwrap();
    assert_eq!(cut.kind(), RefusalKind::Truncated);
    let text =
        "<think>{\"n\": 2}</think>\n```json\n{'output': {z: 1.10, n: 9007199254740993,}}\n```";
    assert_eq!(held.submit(text).await.unwrap().state(), HandoffState::Completed);
    let done = w
        .supervisor
        .get_status(msg! { "handoffId": held.id, "view": "VIEW_FULL" })
        .await
        .unwrap()
        .handoff
        .unwrap();
    assert_eq!(output(&done), r#"{"z":1.10,"n":9007199254740993}"#);
    let result = done.result.unwrap();
    assert_eq!(
        result.recovery().collect::<Vec<_>>(),
        [ReasoningSkipped, FromFence, TrailingCommas, SingleQuotes, BareKeys, Unwrapped]
    );
    assert_eq!(result.raw_text, text);
}

const ASKING: &str = r#"{"packet_schema": "handoff-result/v1", "status": "needs_input", "result": {"question": "Which?"}}"#;

#[tokio::test]
async fn the_wreck_of_a_result_packet_is_not_taken_for_text() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    for (wreck, kind) in [
        (&ASKING[..60], RefusalKind::Truncated),
        (ASKING.replace("\"Which?\"", "Which?").as_str(), RefusalKind::NoJson),
    ] {
        let refusal = held.submit(&format!("Sorry:\n{wreck}")).await.unwrap().refusal;
        assert_eq!(refusal.map(|refusal| refusal.kind()), Some(kind), "{wreck}");
    }
}

#[tokio::test]
async fn a_result_packet_is_found_in_prose() {
    let w = World::new().await;
    let held = w.begin(json!({})).await;
    assert_eq!(
        held.submit(&format!("Sorry:\n```json\n{ASKING}\n```")).await.unwrap().state(),
        HandoffState::NeedsInput
    );
}

#[tokio::test]
async fn prose_that_only_names_the_result_packet_is_text() {
    let w = World::new().await;
    let prose = "Use handoff-result/v1, with its packet_schema key [1] {";
    let held = w.begin(json!({})).await;
    held.submit(prose).await.unwrap();
    assert_eq!(output(&w.ready(&held.id).await), prose);
}

#[tokio::test]
async fn a_packet_is_not_taken_beside_a_rival_answer_or_as_a_template() {
    let w = World::new().await;
    let failed =
        r#"{"packet_schema": "handoff-result/v1", "status": "failed", "error": {"message": "no"}}"#;
    let held = w.begin(with_schema()).await;
    let refusal =
        held.submit(&format!("{{\"n\": 1}} Had it failed: {failed}")).await.unwrap().refusal;
    assert_eq!(refusal.unwrap().kind(), RefusalKind::Ambiguous);
    let held = w.begin(json!({})).await;
    let refusal = held.submit(&failed.replace("\"no\"", "<why>")).await.unwrap().refusal;
    assert_eq!(refusal.unwrap().kind(), RefusalKind::NoJson);
    assert_eq!(
        held.submit(&format!("{{\"output\": {failed}}}")).await.unwrap().state(),
        HandoffState::Queued
    );
}

/// A server that has the schema `count@1`, and the file that it came from.
async fn with_named_schema() -> (World, String) {
    let w = World::new().await;
    let file = w.file("count.json", SCHEMA);
    w.cli().run(&["schema", "add", "count@1", &file]).await.ok();
    (w, file)
}

fn asking(schema: Value) -> Value {
    json!({ "returnContract": { "outputSchemaJson": schema.to_string() } })
}

fn asking_for_counts() -> Value {
    asking(json!({ "type": "array", "items": { "$ref": "count@1" } }))
}

#[tokio::test]
async fn a_named_schema_is_fixed_under_its_version() {
    let (w, file) = with_named_schema().await;
    let cli = w.cli();
    cli.run(&["schema", "add", "count@1", &file]).await.ok();
    cli.feed(&["schema", "add", "count@1", "-"], b"{}").await.fails_with("use a new version");
    cli.run(&["schema", "add", "count", &file]).await.fails_with("report@1");
    assert_eq!(cli.run(&["schema", "list"]).await.ok(), "NAME\ncount@1");
    assert_eq!(
        cli.run(&["schema", "show", "count@1"]).await.json(),
        serde_json::from_str::<Value>(SCHEMA).unwrap()
    );
}

#[tokio::test]
async fn an_unknown_schemas_name_is_refused_with_the_nearest() {
    let (w, _) = with_named_schema().await;
    refused(
        w.supervisor.send(asking(json!({ "$ref": "count@2" }))).await,
        InvalidSchema,
        "did you mean count@1",
    );
}

#[tokio::test]
async fn a_named_schema_applies_inside_another() {
    let (w, _) = with_named_schema().await;
    let held = w.begin(asking_for_counts()).await;
    assert!(held.delivery.bundled_output_schema_json.contains("integer"));
    assert_eq!(
        held.submit(r#"[{"n": "1"}]"#).await.unwrap().refusal.unwrap().violations[0].pointer,
        "/0/n"
    );
}

#[tokio::test]
async fn a_named_schema_belongs_to_its_namespace() {
    let (w, _) = with_named_schema().await;
    // A schema that has been compiled for one namespace must not serve another.
    w.send(asking_for_counts()).await;
    w.admin.put_namespace(msg! { "namespace": { "name": "other" } }).await.unwrap();
    let elsewhere = w.admin.in_namespace("other").unwrap().register("analyst").await;
    refused(elsewhere.send(asking_for_counts()).await, InvalidSchema, "no named schema");
}

#[tokio::test]
async fn a_named_schema_reaches_a_command_whole() {
    let (w, _) = with_named_schema().await;
    let cli = w.cli();
    let id =
        cli.run(&["send", "--to", "analyst", "--goal", "Count", "--schema", "count@1"]).await.ok();
    cli.run(&[
        "work",
        "--as",
        "analyst",
        "--once",
        "--",
        "sh",
        "-c",
        r#"grep -q integer "$BATON_SCHEMA_FILE" && echo '{n: 1}'"#,
    ])
    .await
    .ok();
    assert_eq!(output(&w.ready(&id).await), r#"{"n":1}"#);
}

#[tokio::test]
async fn a_payload_is_checked_against_the_receivers_input_schema_at_the_send() {
    let w = World::new().await;
    let described = format!("count={}", w.file("count.json", SCHEMA));
    w.cli().run(&["agent", "describe", "--as", "analyst", "--input-schema", &described]).await.ok();
    let counting = |payload: &str| {
        w.supervisor.send(json!({ "task": { "type": "count" }, "payloadJson": payload }))
    };
    let error = refused(counting(r#"{"n": "1"}"#).await, InvalidPayload, "input schema of analyst");
    assert_eq!(error.fields().next().unwrap().0, "envelope.payload_json/n");
    refused(counting("").await, InvalidPayload, "object");
    assert!(w.admin.list(json!({})).await.is_empty());
    counting(r#"{"n": 1}"#).await.unwrap();
    w.send(json!({ "task": { "type": "other" }, "payloadJson": "1" })).await;
    refused(
        w.analyst
            .describe_agent(msg! { "description": { "inputSchemas": { "*": r#"{"type": 1}"# } } })
            .await,
        InvalidSchema,
        "input_schemas",
    );
}

#[tokio::test]
async fn a_costly_check_is_cut_off_without_holding_up_other_calls() {
    let w = World::with(&["--max-check-time", "2s"]).await;
    let branch = |n: usize| json!({ "anyOf": [{ "$ref": format!("#/$defs/{n}") }, { "$ref": format!("#/$defs/{n}") }] });
    let mut schema = json!({ "$ref": "#/$defs/0", "$defs": { "50": { "type": "string" } } });
    (0..50).for_each(|n| schema["$defs"][n.to_string()] = branch(n + 1));
    let slow =
        w.begin(json!({ "returnContract": { "outputSchemaJson": schema.to_string() } })).await;
    let mut checking = std::pin::pin!(slow.submit("1"));
    tokio::select! {
        biased;
        _ = &mut checking => panic!("the other handoff had to wait for it"),
        _ = async { w.begin(with_schema()).await.submit(r#"{"n": 1}"#).await.unwrap() } => {}
    }
    let refusal = checking.await.unwrap().refusal.unwrap();
    assert!(
        refusal.kind() == RefusalKind::TooCostly && refusal.repair_text.contains("max_check_time"),
        "{refusal:?}"
    );
}

#[tokio::test]
async fn extract_prints_the_value_or_names_the_refusal() {
    let folder = tempfile::tempdir().unwrap();
    let (cli, schema) = (Cli::new(folder.path(), "127.0.0.1:1"), folder.path().join("schema.json"));
    std::fs::write(&schema, SCHEMA).unwrap();
    let arguments = ["extract", "--schema", schema.to_str().unwrap()];
    assert_eq!(
        cli.feed(&arguments, "\u{feff}So: {n: 1e2, 'é': None}\r\n".as_bytes()).await.ok(),
        r#"{"n":1e2,"é":null}"#
    );
    for (text, name) in [
        ("{\"n\": 1", "truncated"),
        ("{n: 1} {n: 2}", "ambiguous"),
        ("{n: '1'}", "schema"),
        ("No.", "no_json"),
    ] {
        let ran = cli.feed(&arguments, text.as_bytes()).await;
        assert_eq!((ran.code, ran.out.as_str(), ran.err.lines().next()), (Some(1), "", Some(name)));
    }
    cli.feed(&arguments, &vec![b' '; 2 << 20]).await.fails_with("max_result_bytes");
}
