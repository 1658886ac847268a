//! `baton work`, with real commands.

use EventReason::*;
use nix::sys::signal::SIGTERM;

use crate::support::*;

async fn work_once(w: &World, flags: &[&str], script: &str) -> Ran {
    w.cli()
        .run(&[&["work", "--as", "analyst", "--once"], flags, &["--", "sh", "-c", script]].concat())
        .await
}

/// Asserts that a worker exited with 1, and said that its work failed for this cause.
#[track_caller]
fn fails_its_attempt(ran: Ran, cause: &str) {
    let says_why = ran.err.lines().any(|line| line.contains("work failed") && line.contains(cause));
    assert!(ran.code == Some(1) && says_why, "{ran:?} lacks {cause:?}");
}

fn worker(w: &World, flags: &[&str], script: &str) -> Running {
    w.cli().spawn(&[&["work", "--as", "analyst"], flags, &["--", "sh", "-c", script]].concat())
}

#[tokio::test]
async fn a_command_gets_its_task_with_the_schema() {
    let w = World::new().await;
    let id = w
        .send(json!({ "payloadJson": "[1.10]", "returnContract": { "outputSchemaJson": SCHEMA } }))
        .await;
    let script = r#"cat > "$HOME/packet"; cp "$BATON_SCHEMA_FILE" "$HOME/schema"; echo '{"n": 1}'"#;
    work_once(&w, &[], script).await.ok();
    let read = |name: &str| std::fs::read_to_string(w.folder.path().join(name)).unwrap();
    let packet: Value = serde_json::from_str(&read("packet")).unwrap();
    assert_eq!(
        (&packet["task"]["goal"], &packet["attempt"]["number"]),
        (&json!("Count the errors"), &json!(1))
    );
    assert!(read("packet").contains("1.10") && !read("packet").contains("bl_"));
    assert_eq!(read("schema"), SCHEMA);
    assert_eq!(output(&w.ready(&id).await), r#"{"n":1}"#);
}

#[tokio::test]
async fn a_commands_token_is_hidden_in_its_progress() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work_once(&w, &[], r#"echo "40% token $BATON_TOKEN" >&2; echo done"#).await.ok();
    let progress = w.admin.event_after(&id, 0, Progress).await.content.unwrap();
    assert_eq!((progress.fraction, progress.note.as_str()), (Some(0.4), "token [secret]"));
}

#[tokio::test]
async fn a_command_lacks_its_workers_rights() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work_once(&w, &[], "! baton agent add intruder 2>&1").await.ok();
    let done = w.ready(&id).await;
    assert!(output(&done).contains("administrator"), "{done:?}");
}

#[tokio::test]
async fn a_result_that_does_not_fit_is_repaired_in_the_way_that_was_asked_for() {
    let w = World::new().await;
    let script = r#"if grep -q 'at /n'; then echo '{"n": 2}'; else echo '{"n": "two"}'; fi"#;
    for (flags, expected) in
        [(&[][..], r#"{"n":2}"#), (&["--repair-command", r#"echo '{"n": 3}'"#], r#"{"n":3}"#)]
    {
        let id = w.send(with_schema()).await;
        work_once(&w, flags, script).await.ok();
        let done = w.ready(&id).await;
        assert_eq!((output(&done), done.attempt), (expected, 1));
    }
    let id = w.send(with_schema()).await;
    fails_its_attempt(work_once(&w, &["--no-repair"], script).await, "at /n");
    assert_eq!(w.status(&id).await.failures[0].code, "schema");
}

#[tokio::test]
async fn a_failed_command_is_retried_from_its_checkpoint() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let script = r#"grep '"row":40' && exit; baton checkpoint '{"row": 40}'; echo 'disk on fire' >&2; exit 3"#;
    let _worker = worker(&w, &[], script);
    let done = w.ready(&id).await;
    assert_eq!((done.state(), done.attempt), (HandoffState::Completed, 2));
    assert_eq!(done.failures[0].message, "the command ended with exit status: 3\ndisk on fire");
}

#[tokio::test]
async fn a_command_resumes_its_attempt_after_it_asks_or_releases() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work_once(&w, &[], "baton ask 'Which day?'").await.ok();
    assert!(w.cli().run(&["status", &id]).await.ok().contains("Which day?"));
    w.cli().run(&["answer", &id, "Tuesday"]).await.ok();
    work_once(&w, &[], "baton release --checkpoint 7").await.ok();
    work_once(&w, &[], "grep -o -e Tuesday -e '\"checkpoint\":7'").await.ok();
    let done = w.ready(&id).await;
    assert_eq!((output(&done), done.attempt), ("\"checkpoint\":7\nTuesday\n", 1));
}

#[tokio::test]
async fn a_holders_command_is_refused_outside_a_worker() {
    let w = World::new().await;
    w.cli()
        .run(&["checkpoint", "1"])
        .await
        .fails_with("this is for a command that `baton work` runs");
}

#[tokio::test]
async fn a_cancel_stops_the_command_with_what_it_started() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let mut worker = worker(
        &w,
        &["--once"],
        "(trap 'sleep 1.5; echo child stopped >&2; exit' TERM; echo up >&2; while :; do sleep 1; done) & wait",
    );
    w.admin.event_after(&id, 0, Progress).await;
    w.supervisor.cancel(&id).await.unwrap();
    worker.says("child stopped").await;
    worker.says(&format!("{id} canceled")).await;
    assert_eq!(worker.exit_code().await, Some(1));
}

#[tokio::test]
async fn a_stopping_worker_gives_its_work_back_for_good() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    let script = "trap 'baton checkpoint 5; exit' TERM; echo up >&2; while :; do sleep 0.05; done 2>/dev/null";
    let mut worker = worker(&w, &["--concurrency", "3"], script);
    w.admin.event_after(&id, 0, Progress).await;
    assert_eq!(worker.end(SIGTERM).await, Some(0));
    let handoff = w.status(&id).await;
    assert_eq!(
        (handoff.state(), handoff.reason(), handoff.checkpoint_json.as_str()),
        (HandoffState::Queued, Released, "5")
    );
    assert_eq!(w.analyst.take().await.handoff.attempt, 1);
}

#[tokio::test]
async fn a_silent_command_keeps_its_lease_across_a_restart() {
    let mut w = World::new().await;
    let id = w.send(json!({})).await;
    let _worker =
        worker(&w, &["--lease", "3s"], r#"mkfifo "$HOME/go"; echo up >&2; cat "$HOME/go""#);
    w.admin.event_after(&id, 0, Progress).await;
    w.stop().await;
    w.start_again().await;
    // A lease that is taken later, and not renewed, shows when a whole period has passed.
    let unrenewed = w.send(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
    w.analyst.receive(json!({ "accept": true, "leasePeriod": "4s" })).await.unwrap();
    assert_eq!(w.ready(&unrenewed).await.reason(), LeaseLost);
    tokio::fs::write(w.folder.path().join("go"), "done").await.unwrap();
    let done = w.ready(&id).await;
    assert_eq!((output(&done), done.attempt), ("done", 1));
}

#[tokio::test]
async fn output_that_can_never_be_taken_is_not_tried_again() {
    let w = World::new().await;
    for (script, cause) in [
        ("head -c 2000000 /dev/zero", "max_result_bytes"),
        ("yes", "max_result_bytes"),
        (r"printf '\351t\351'", "UTF-8"),
    ] {
        let id = w.send(json!({ "payloadJson": format!("\"{}\"", "x".repeat(500_000)) })).await;
        fails_its_attempt(work_once(&w, &[], script).await, cause);
        let failed = w.ready(&id).await;
        assert!(failed.attempt == 1 && failed.failures[0].message.contains(cause), "{failed:?}");
    }
    w.cli()
        .run(&["work", "--as", "analyst", "--", "./no-such-program"])
        .await
        .fails_with("no such executable");
}

#[tokio::test]
async fn output_is_whole_even_if_it_outlasts_the_command() {
    let w = World::new().await;
    for (flags, script) in [
        (&["--grace", "60s"], "(echo a; sleep 1.5; echo b) &"),
        (&["--grace", "1s"], "echo a; echo b; sleep 600 &"),
    ] {
        let id = w.send(json!({})).await;
        work_once(&w, flags, script).await.ok();
        assert_eq!(output(&w.ready(&id).await), "a\nb\n");
    }
}

#[tokio::test]
async fn output_that_holds_the_lease_token_is_not_submitted() {
    let w = World::new().await;
    let id = w.send(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
    fails_its_attempt(work_once(&w, &[], "env").await, "holds its lease token");
    let history = format!("{:?}", w.admin.history(&id).await);
    assert!(history.contains("holds its lease token") && !history.contains("bl_"));
}

#[tokio::test]
async fn a_bar_that_redraws_counts_as_one_line_of_progress() {
    let w = World::new().await;
    let id = w.send(json!({ "delivery": { "retry": { "maxAttempts": 1 } } })).await;
    let script = r#"echo starting >&2; for n in $(seq 0 95); do printf '\rUpload: %3d%%|%400s|' $n >&2; done
        echo 'the disk is full' >&2; exit 1"#;
    work_once(&w, &[], script).await;
    let failed = w.ready(&id).await;
    let lines: Vec<_> = failed.failures[0].message.lines().collect();
    assert!(
        lines.len() == 3 && lines[1] == "starting" && lines[2].ends_with("the disk is full"),
        "{lines:?}"
    );
    assert_eq!(failed.fraction, Some(0.95));
}

#[tokio::test]
async fn a_token_that_lies_across_a_cut_is_redacted() {
    let w = World::new().await;
    let user_token = format!("user-{}-secret", "z".repeat(6000));
    let request = msg! { "envelope": envelope(json!({})), "userToken": user_token };
    let id = w.supervisor.send_handoff(request).await.unwrap().handoff.unwrap().id;
    let script = r#"for token in "$BATON_TOKEN" "$BATON_USER_TOKEN"; do printf '%4090s%s.\n' . "$token" >&2; done"#;
    let ran = work_once(&w, &[], script).await;
    let seen = format!("{:?} {}", w.admin.history(&id).await, ran.err);
    assert_eq!(seen.matches("[secret]").count(), 4, "{seen}");
    assert!(!seen.contains("bl_") && !seen.contains("zzz"));
}

#[tokio::test]
async fn a_background_process_that_keeps_printing_does_not_keep_the_handoff_open() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work_once(&w, &["--grace", "1s"], "echo built; while :; do echo watching; sleep 0.1; done &")
        .await
        .ok();
    assert!(output(&w.ready(&id).await).starts_with("built\n"));
    assert!(format!("{:?}", w.admin.history(&id).await).contains("its output ends here"));
}

#[tokio::test]
async fn a_worker_that_is_short_of_files_fails_no_work() {
    // The first limit can be raised, and the second cannot.
    for (limit, was_short) in [("-Sn 40", false), ("-n 40", true)] {
        let (w, mut ids) = (World::new().await, Vec::new());
        for _ in 0..20 {
            ids.push(w.send(json!({ "delivery": { "retry": { "atMostOnce": true } } })).await);
        }
        let script =
            format!("ulimit {limit}; exec baton work --as analyst --concurrency 20 -- sleep 1");
        let worker = Running::start(w.cli().program("sh").args(["-c", &script]));
        for id in ids {
            assert_eq!(w.ready(&id).await.state(), HandoffState::Completed);
        }
        assert!(was_short || !worker.log().contains("cannot run"), "{}", worker.log());
    }
}

#[tokio::test]
async fn two_workers_that_send_each_other_a_child_both_complete() {
    let w = World::new().await;
    finish(w.cli().program("mkfifo").arg(w.folder.path().join("both")), b"").await.ok();
    let (mut workers, mut ids) = (Vec::new(), Vec::new());
    // Neither sends its child before the other holds its own root.
    for (own, other, meet) in [("analyst", "supervisor", ">"), ("supervisor", "analyst", "<")] {
        let script = format!(
            r#"grep -q parent_id && exec echo leaf; : {meet} "$HOME/both"; baton send --to {other} --goal Leaf --output"#
        );
        workers.push(w.cli().spawn(&["work", "--as", own, "--", "sh", "-c", &script]));
        ids.push(w.send(json!({ "route": { "agent": own } })).await);
    }
    for id in ids {
        assert_eq!(output(&w.ready(&id).await), "leaf\n");
    }
}

#[tokio::test]
async fn nothing_below_a_worker_or_a_gateway_becomes_the_operator() {
    let w = World::new().await;
    let bare = r#"env -i BATON_DATA="$BATON_DATA" BATON_ADDR="$BATON_ADDR" "$(command -v baton)" agent add intruder"#;
    w.send(json!({})).await;
    let under_worker = work_once(&w, &[], &format!("({bare} &)")).await;
    let under_gateway = w.cli().run(&["gateway", "--", "sh", "-c", bare]).await;
    for ran in [under_worker, under_gateway] {
        assert!(ran.err.contains("under a worker or a gateway"), "{ran:?}");
    }
    finish(w.cli().program("sh").args(["-c", bare]), b"").await.ok();
}

#[tokio::test]
async fn mcp_is_not_the_operator_by_default() {
    World::new().await.cli().run(&["mcp"]).await.fails_with("--as AGENT");
}

#[tokio::test]
async fn a_gateway_passes_the_end_users_token_on_only_when_told_to() {
    let w = World::new().await;
    for (flags, expected) in [(&[][..], "[]\n"), (&["--pass-user-token"], "[of-ana]\n")] {
        let server = ["--", "sh", "-c", r#"echo "[$BATON_USER_TOKEN]" >&2"#];
        let mut gateway = w.cli().command(&[&["gateway"], flags, &server].concat());
        assert_eq!(finish(gateway.env("BATON_USER_TOKEN", "of-ana"), b"").await.err, expected);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_finds_no_secret_of_its_worker_or_the_server() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let (w, folder) = (World::new().await, tempfile::tempdir().unwrap());
    let (id, token) = (w.send(json!({})).await, w.token_of("analyst").await);
    let binary = folder.path().join("baton");
    finish(w.cli().program("cp").arg(env!("CARGO_BIN_EXE_baton")).arg(&binary), b"").await.ok();
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let mut worker = w.cli().program(binary.to_str().unwrap());
    // Root can read any process.
    if binary.metadata().unwrap().uid() == 0 {
        worker.uid(65534).current_dir("/");
    }
    let script = "cat /proc/$PPID/cmdline /proc/$PPID/environ; env | grep -v bl_";
    worker.args(["work", "--once", "--token", &token, "--", "sh", "-c", script]);
    finish(
        worker.env("BATON_DATABASE", "postgres://a:hunter2@db").env("BATON_MODEL_KEY", "hunter2"),
        b"",
    )
    .await
    .ok();
    let seen = w.ready(&id).await;
    assert!(
        output(&seen).contains("--once")
            && !output(&seen).contains(&token)
            && !output(&seen).contains("hunter2"),
        "{seen:?}"
    );
}

#[tokio::test]
async fn lines_that_end_in_crlf_are_all_reported() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work_once(&w, &[], r"printf 'line %s\r\n' 1 2 3 4 >&2; echo done").await.ok();
    let history = format!("{:?}", w.admin.history(&id).await);
    assert!((1..=4).all(|number| history.contains(&format!("line {number}"))), "{history}");
}
