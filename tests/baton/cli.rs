//! The commands that people type.

use crate::support::*;

const PACKET: &str = "examples/packets/packet.json";

#[tokio::test]
async fn the_demo_plays_to_its_end() {
    let home = tempfile::tempdir().unwrap();
    let shown = Cli::new(home.path(), "").run(&["demo"]).await.ok();
    for text in [
        "result refused: /p95_ms",
        "lease lost",
        "resumed from the checkpoint at 1000000",
        r#"{"count":148933,"largest":1999993}"#,
    ] {
        assert!(shown.contains(text), "{shown}");
    }
}

#[tokio::test]
async fn send_prints_the_id_the_packet_or_the_output() {
    let w = World::new().await;
    let cli = w.cli();
    let send = ["send", "--as", "supervisor", PACKET, "--to", "analyst"];
    let id = cli.run(&send).await.ok();
    let held = w.analyst.take().await;
    assert!(
        held.delivery
            .envelope
            .as_ref()
            .unwrap()
            .metadata
            .as_ref()
            .unwrap()
            .extensions_json
            .contains("9007199254740993")
    );
    let result = std::fs::read_to_string(root().join("examples/packets/result.json")).unwrap();
    assert_eq!(
        (held.submit(&result).await.unwrap().state(), &held.id),
        (HandoffState::Completed, &id)
    );

    let (packet, given) = (
        cli.run(&[&send[..], &["--wait"]].concat()).await.json(),
        and(
            serde_json::from_str::<Value>(&result).unwrap(),
            json!({ "execution_log": { "run_usage": { "total": { "input_tokens": 910, "output_tokens": 140 } } } }),
        ),
    );
    for key in [
        "packet_schema",
        "packet_id",
        "in_reply_to",
        "task_id",
        "status",
        "result",
        "execution_log",
    ] {
        assert_eq!(packet[key], given[key], "{key}");
    }
    assert_eq!(
        cli.run(&[&send[..], &["--wait", "--output"]].concat()).await.json(),
        given["result"]["artifacts"][0]["content"]
    );
    assert_eq!(
        cli.run(&["status", &id, "--json"]).await.json()["handoff"]["state"],
        "HANDOFF_STATE_COMPLETED"
    );
    assert_eq!(cli.run(&["watch", &id]).await.ok().lines().count(), 3);
    assert_eq!(
        cli.run(&["list", "--json", "--state", "completed"]).await.json()["handoffs"][0]["id"],
        id
    );
}

/// Sends a handoff whose deadline then passes.
async fn overdue(w: &World) -> String {
    let cli = w.cli();
    let id =
        cli.run(&["send", "--goal", "Count", "--to", "analyst", "--timeout", "30s"]).await.ok();
    w.clock.advance(seconds(31));
    id
}

#[tokio::test]
async fn a_wait_for_a_handoff_that_fails_exits_with_1_saying_what_next() {
    let w = World::new().await;
    let (cli, id) = (w.cli(), overdue(&w).await);
    let waited = cli.run(&["wait", &id]).await;
    let packet: Value = serde_json::from_str(&waited.out).unwrap();
    assert_eq!(
        (waited.code, &packet["status"], &packet["error"]["code"]),
        (Some(1), &json!("failed"), &json!("deadline_passed"))
    );
    assert!(waited.err.contains(&format!("baton redrive {id}")));
}

#[tokio::test]
async fn a_listed_dead_letter_is_redriven_as_a_live_handoff() {
    let w = World::new().await;
    let (cli, id) = (w.cli(), overdue(&w).await);
    w.ready(&id).await;
    assert!(cli.run(&["list", "--dead-letters"]).await.ok().contains(&id));
    let new = cli.run(&["redrive", &id]).await.ok();
    cli.run(&["cancel", &new]).await.ok();
    assert_eq!(w.status(&new).await.state(), HandoffState::Canceled);
}

#[tokio::test]
async fn mistakes_get_one_line() {
    let w = World::new().await;
    let cli = w.cli();
    cli.run(&["send", "--goal", "x", "--to", "analist"]).await.fails_with("did you mean analyst?");
    cli.run(&["send", "--goal", "x"]).await.fails_with("route");
    cli.run(&["send", "missing.json"]).await.fails_with("cannot read missing.json");
    cli.run(&["send", PACKET, "--to", "analyst", "--as", "analyst"])
        .await
        .fails_with("metadata.sender_id");
    cli.run(&["status", "nonsense"]).await.fails_with("there is no handoff");
    cli.run(&["agent", "add", "no spaces"]).await.fails_with("agent.name");
    cli.run(&["list", "--token", ""]).await.fails_with("the token is empty");
    cli.run(&["list", "--token", "bt_wrong"]).await.fails_with("unknown");
    let ran = cli.run(&["list", "--state", "done"]).await;
    assert!(ran.code == Some(2) && ran.err.contains("expected one of queued"), "{ran:?}");
}

#[tokio::test]
async fn agents_text_reaches_a_table_as_text() {
    let w = World::new().await;
    let held = w.begin(json!({ "task": { "goal": "a\u{1b}[2Jb\nc\u{9b}" } })).await;
    held.report(json!({ "note": "\u{1b}]0;title\u{7}" })).await.unwrap();
    held.submit("\u{1b}[31m").await.unwrap();
    for arguments in [&["list"][..], &["status", &held.id], &["watch", &held.id]] {
        let shown = w.cli().run(arguments).await.ok();
        assert!(
            shown.contains("\\u001b") && !shown.contains(|c: char| c.is_control() && c != '\n'),
            "{shown:?}"
        );
    }
}

/// Adds a namespace with an agent, and gives the agent's token.
async fn add_to_staging(cli: &Cli) -> String {
    cli.run(&["namespace", "add", "staging"]).await.ok();
    cli.run(&["agent", "add", "CodeAgent", "--capability", "rust", "--namespace", "staging"])
        .await
        .ok()
}

#[tokio::test]
async fn an_added_namespace_is_listed() {
    let w = World::new().await;
    let cli = w.cli();
    cli.run(&["namespace", "add", "staging"]).await.ok();
    assert_eq!(cli.run(&["namespace", "list"]).await.ok().lines().count(), 3);
}

#[tokio::test]
async fn an_added_agent_is_listed_with_its_capabilities() {
    let w = World::new().await;
    let cli = w.cli();
    let token = add_to_staging(&cli).await;
    let agents = cli.run(&["agent", "list", "--json", "--token", &token]).await.json();
    assert_eq!(agents["agents"][0]["capabilities"], json!(["rust"]));
}

#[tokio::test]
async fn a_listed_token_can_be_revoked() {
    let w = World::new().await;
    let cli = w.cli();
    let token = add_to_staging(&cli).await;
    let tokens = cli.run(&["token", "list", "--json", "--namespace", "staging"]).await.json();
    cli.run(&[
        "token",
        "revoke",
        tokens["tokens"][0]["id"].as_str().unwrap(),
        "--namespace",
        "staging",
    ])
    .await
    .ok();
    cli.run(&["agent", "list", "--token", &token]).await.fails_with("revoked");
}

#[tokio::test]
async fn completions_name_the_commands() {
    let home = tempfile::tempdir().unwrap();
    let cli = Cli::new(home.path(), "");
    assert!(cli.run(&["completions", "bash"]).await.ok().contains("redrive"));
}

#[tokio::test]
async fn bench_counts_the_round_trips_that_it_made() {
    let w = World::new().await;
    let figures =
        w.cli().run(&["bench", "--senders", "2", "--seconds", "0.2", "--json"]).await.json();
    let completed =
        w.admin.list(json!({ "states": ["HANDOFF_STATE_COMPLETED"], "pageSize": 1000 })).await;
    assert_eq!(figures["round_trips"], completed.len());
    for name in ["round_trips_per_second", "p50_ms", "p99_ms", "echo_calls_per_second"] {
        assert!(figures[name].as_f64().unwrap() > 0.0, "{name}");
    }
}

#[tokio::test]
async fn a_timeout_in_capital_m_is_refused_wherever_it_is_written() {
    let w = World::new().await;
    let by_flag =
        w.cli().run(&["send", "--to", "analyst", "--goal", "Go", "--timeout", "30M"]).await;
    assert!(by_flag.code == Some(2) && by_flag.err.contains("minutes or months"), "{by_flag:?}");
    let packet = br#"{"packet_schema": "handoff/v1", "task": {"goal": "Go", "timeout": "30M"}}"#;
    w.cli().feed(&["send", "--to", "analyst", "-"], packet).await.fails_with("minutes or months");
}

#[tokio::test]
async fn a_change_leaves_what_it_does_not_name() {
    let w = World::new().await;
    let run = async |line: &str| w.cli().run(&line.split(' ').collect::<Vec<_>>()).await.ok();
    run("role add confined --tool search --send-to nobody --clearance public").await;
    run("agent add intern --role confined --capability ocr").await;
    run("agent describe --as intern --required-scope hr").await;
    run("namespace add strict --warnings-are-errors").await;
    for (line, printed) in [
        ("agent set intern --max-concurrent 8", "max_concurrent: (default) -> 8"),
        ("role set confined --right start", r#"rights: (default) -> ["start"]"#),
        ("role add confined --tool read", r#"tools: ["search"] -> ["read"]"#),
        ("role set default --scope hr", r#"scopes: (default) -> ["hr"]"#),
        ("agent describe --as intern --summary Reads", r#"summary: (default) -> "Reads""#),
        ("namespace set strict", ""),
    ] {
        assert_eq!(run(line).await, printed);
    }
    let intern = w.admin.get_agent(msg! { "name": "intern" }).await.unwrap().agent.unwrap();
    assert_eq!((intern.role.as_str(), intern.capabilities), ("confined", vec!["ocr".to_owned()]));
    assert_eq!(intern.description.unwrap().required_scopes, ["hr"]);
}

#[tokio::test]
async fn replace_resets_what_is_not_named() {
    let w = World::new().await;
    w.cli().run(&["agent", "add", "intern", "--capability", "ocr"]).await.ok();
    let printed = w.cli().run(&["agent", "set", "intern", "--replace"]).await.ok();
    assert_eq!(printed, r#"capabilities: ["ocr"] -> (default)"#);
    w.cli().run(&["agent", "set", "intren", "--replace"]).await.fails_with("did you mean intern");
}

#[tokio::test]
async fn the_operators_token_goes_only_to_its_own_running_server() {
    let (mut w, other) = (World::new().await, World::new().await);
    Cli::new(w.folder.path(), &other.url).run(&["list"]).await.fails_with("no server of");
    Cli::new(w.folder.path(), &w.url.replace("127.0.0.1", "localhost")).run(&["list"]).await.ok();
    w.stop().await;
    w.cli().run(&["list"]).await.fails_with("no server of");
}
