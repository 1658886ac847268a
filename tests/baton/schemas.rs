//! Schemas as people write them, alignment, and the comparison of two versions.

use ErrorReason::*;

use crate::support::*;

const MISSPELT: &str = r#"{"type":"object","requierd":["n"]}"#;

fn asking(schema: impl ToString) -> Value {
    json!({ "returnContract": { "outputSchemaJson": schema.to_string() } })
}

#[tokio::test]
async fn a_wrapped_schema_is_taken_out_of_its_wrapper() {
    let w = World::new().await;
    let tool = format!(r#"{{"name": "count", "input_schema": {SCHEMA}}}"#);
    w.admin
        .create_schema(msg! { "schema": { "name": "count@1", "schemaJson": tool } })
        .await
        .unwrap();
    for schema in [tool.as_str(), r#"{"$ref": "count@1"}"#] {
        let held = w.begin(asking(schema)).await;
        assert_eq!(held.delivery.bundled_output_schema_json, SCHEMA);
        assert_eq!(held.submit(r#"{"oops": 1}"#).await.unwrap().state(), HandoffState::Working);
    }
}

#[tokio::test]
async fn a_misspelt_schema_is_refused_wherever_it_enters() {
    let (w, hint) = (World::new().await, r#"did you mean "required""#);
    refused(w.supervisor.send(asking(MISSPELT)).await, InvalidSchema, hint);
    refused(
        w.admin.create_schema(msg! { "schema": { "name": "n@1", "schemaJson": MISSPELT } }).await,
        InvalidSchema,
        hint,
    );
    refused(
        w.analyst
            .describe_agent(msg! { "description": { "inputSchemas": { "*": MISSPELT } } })
            .await,
        InvalidSchema,
        hint,
    );
    w.cli()
        .feed(&["extract", "--schema", &w.file("n.json", MISSPELT)], b"{}")
        .await
        .fails_with(hint);
    let packet = format!(
        r#"{{"packet_schema": "handoff/v1", "route": {{"agent": "a"}}, "payload": 1, "return_contract": {{"output_schema": {MISSPELT}}}}}"#
    );
    w.cli().feed(&["check", "-"], packet.as_bytes()).await.fails_with(hint);
}

#[tokio::test]
async fn a_stored_schema_keeps_working_although_it_would_now_be_refused() {
    for stored in [MISSPELT, r#"{"name":"n","schema":{"type":"strng"}}"#] {
        let mut w = World::new().await;
        // It has the length of the stored one, so that it can be replaced inside the blobs.
        let stand_in = format!(r#"{{"title":"{}"}}"#, "x".repeat(stored.len() - 12));
        let named = |text: &str| -> CreateSchemaRequest {
            msg! { "schema": { "name": "n@1", "schemaJson": text } }
        };
        w.admin.create_schema(named(&stand_in)).await.unwrap();
        let id = w.send(asking(&stand_in)).await;
        w.stop().await;
        w.replace_stored(&stand_in, stored).await;
        w.start_again().await;
        let held = w.analyst.take().await;
        assert_eq!(
            held.delivery.envelope.clone().unwrap().return_contract.unwrap().output_schema_json,
            stored
        );
        held.give(json!({ "status": "RESULT_STATUS_PARTIAL" })).await;
        w.supervisor.redrive_handoff(msg! { "handoffId": id }).await.unwrap();
        assert_eq!(
            w.analyst.take().await.submit("{}").await.unwrap().state(),
            HandoffState::Completed
        );
        assert!(!w.admin.create_schema(named(stored)).await.unwrap().changed);
        let sent = w.supervisor.send(asking(r#"{"$ref": "n@1"}"#)).await;
        let expected = (stored != MISSPELT).then_some(InvalidSchema);
        assert_eq!(sent.err().map(|error| error.reason()), expected);
    }
}

#[tokio::test]
async fn a_result_is_aligned_only_if_the_sender_asks() {
    let w = World::new().await;
    let text = r#"{"N": "12"}"#;
    assert_eq!(
        w.begin(with_schema()).await.submit(text).await.unwrap().state(),
        HandoffState::Working
    );
    let send = ["send", "--to", "analyst", "--goal", "Count", "--align"];
    w.cli().run(&send).await.fails_with("needs an output schema");
    let id =
        w.cli().run(&[&send[..], &["--schema", &w.file("n.json", SCHEMA)]].concat()).await.ok();
    w.analyst.take().await.give(json!({ "outputJson": text })).await;
    let done = w.ready(&id).await;
    assert_eq!(output(&done), r#"{"n":12}"#);
    assert_eq!(
        done.result.unwrap().recovery().collect::<Vec<_>>(),
        [RecoveryStep::NumberUnquoted, RecoveryStep::KeyAligned]
    );
}

#[tokio::test]
async fn diff_exits_with_0_only_for_a_safe_change() {
    let folder = tempfile::tempdir().unwrap();
    let [loose, strict] =
        ["loose", "strict"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&loose, SCHEMA.replace(r#"["n"]"#, "[]")).unwrap();
    std::fs::write(&strict, SCHEMA).unwrap();
    let breaking = |narrow, wide| {
        format!("at /n: the {narrow} schema allows leaving this out, and the {wide} one does not\n")
    };
    for (arguments, code, out) in [
        (vec![&*loose, &strict], 0, String::new()),
        (vec![&*strict, &loose], 1, breaking("new", "old")),
        (vec![&*strict, &loose, "--as", "input"], 0, String::new()),
        (vec!["--as", "input", &loose, &strict], 1, breaking("old", "new")),
    ] {
        let mut diff = Cli::new(folder.path(), "127.0.0.1:1").command(&["schema", "diff"]);
        let ran = finish(diff.args(arguments).env("BATON_AS", "analyst"), b"").await;
        assert_eq!((ran.code, ran.out, ran.err), (Some(code), out, String::new()));
    }
}

#[tokio::test]
async fn adding_a_version_says_when_it_breaks_the_one_before() {
    let w = World::new().await;
    let add = async |name, schema: &str| {
        let ran = w.cli().feed(&["schema", "add", name, "-"], schema.as_bytes()).await;
        assert_eq!(ran.code, Some(0));
        ran.err
    };
    assert_eq!(
        add("n@1", r#"{"type": "number"}"#).await + &add("n@2", r#"{"type": "integer"}"#).await,
        ""
    );
    assert_eq!(
        add("n@10", r#"{"$ref": "n@1"}"#).await,
        "note: n@10 is stored, and breaks those who read outputs of n@2:\n\
         at the top: the new schema allows a fraction, and the old one does not\n"
    );
}
