//! Files on the command line, under `baton work`, and for a model.

use std::fs;

use super::MIB;
use crate::support::*;

async fn work_once(w: &World, flags: &[&str], script: &str) -> Ran {
    w.cli()
        .run(
            &[&["work", "--as", "analyst", "--once"], flags, &["--", "sh", "-ec", script]].concat(),
        )
        .await
}

async fn send_file(w: &World, path: &str) -> String {
    w.cli().run(&["send", "--to", "analyst", "--goal", "Read it", "--file", path]).await.ok()
}

/// Saves a result's files in `out`, and gives all that is under the folder around it.
async fn save(w: &World, id: &str) -> Vec<(String, String)> {
    let around = w.folder.path().join("around");
    w.cli().run(&["wait", id, "--save", around.join("out").to_str().unwrap()]).await.ok();
    let entry = |path: std::path::PathBuf| {
        (
            path.strip_prefix(&around).unwrap().display().to_string(),
            fs::read_to_string(&path).unwrap(),
        )
    };
    files_under(&around).into_iter().map(entry).collect()
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Vec<(String, String)> {
    pairs.map(|(name, text)| (name.into(), text.into())).into()
}

async fn completed_with(w: &World, files: &[(&str, &str)]) -> String {
    let (held, mut artifacts) = (w.begin(json!({})).await, Vec::new());
    for (name, text) in files {
        let file = File { name: (*name).into(), ..held.lease.put("a", text).await.unwrap() };
        artifacts.push(json!({ "parts": [file_part(&file)] }));
    }
    held.give(json!({ "artifacts": artifacts })).await;
    held.id
}

#[tokio::test]
async fn a_command_exchanges_files_through_its_folders() {
    let w = World::new().await;
    let id = send_file(&w, &w.file("a scan.pdf", noise(5 * MIB))).await;
    let script = r#"cd "$BATON_OUTPUTS"; mkdir charts; cmp "$BATON_INPUTS/a scan.pdf" "$HOME/a scan.pdf"
        printf 1 > charts/a.txt; : > empty; echo "$BATON_INPUTS""#;
    work_once(&w, &[], script).await.ok();
    assert_eq!(save(&w, &id).await, pairs([("out/charts/a.txt", "1"), ("out/empty", "")]));
    assert!(!fs::exists(output(&w.ready(&id).await).trim()).unwrap());
}

#[tokio::test]
async fn a_link_in_the_outputs_is_not_followed() {
    let w = World::new().await;
    for script in [
        r#"ln -s "$HOME/admin.token" "$BATON_OUTPUTS/a""#,
        r#"rmdir "$BATON_OUTPUTS"; ln -s "$HOME" "$BATON_OUTPUTS""#,
    ] {
        let id = w.send(json!({})).await;
        work_once(&w, &[], &format!("{script}; echo done")).await;
        assert!(w.ready(&id).await.failures[0].message.contains("is a link"));
    }
    w.until_no_files().await;
}

#[tokio::test]
async fn the_packet_names_each_file_as_it_lies_in_the_inputs() {
    let w = World::new().await;
    let (old, new) = (
        w.supervisor.put("r.txt", "old").await.unwrap(),
        w.supervisor.put("r.txt", "new").await.unwrap(),
    );
    let id = w.send(and(with_files(&[&old]), json!({ "payloadJson": referring_to(&new) }))).await;
    work_once(&w, &[], r#"cat > "$HOME/packet"; cat "$BATON_INPUTS/r (2).txt""#).await.ok();
    let packet: Value =
        serde_json::from_slice(&fs::read(w.folder.path().join("packet")).unwrap()).unwrap();
    assert_eq!(
        (output(&w.ready(&id).await), &packet["payload"]["scans"][0]["name"]),
        ("new", &json!("r (2).txt"))
    );
}

#[tokio::test]
async fn a_run_that_was_refused_leaves_no_file_in_the_result() {
    let w = World::new().await;
    let id = w.send(with_schema()).await;
    let script = r#"cd "$BATON_OUTPUTS"
        if mkdir "$HOME/ran"; then printf 1 > refused; echo no; else printf 2 > good; echo '{"n":1}'; fi"#;
    work_once(&w, &[], script).await.ok();
    assert_eq!(save(&w, &id).await, pairs([("out/good", "2")]));
}

#[tokio::test]
async fn a_worker_takes_no_more_files_than_it_has_room_for() {
    let w = World::new().await;
    let id = send_file(&w, &w.file("a", "12345")).await;
    work_once(&w, &["--max-input-bytes", "4"], "echo done").await;
    assert!(w.ready(&id).await.failures[0].message.contains("--max-input-bytes"));
}

#[tokio::test]
async fn no_name_leads_out_of_the_inputs() {
    let w = World::new().await;
    let file = File { name: "../../x".into(), ..w.supervisor.put("a", "text").await.unwrap() };
    let id = w.send(json!({ "payloadJson": referring_to(&file) })).await;
    work_once(&w, &[], r#"cd "$BATON_INPUTS/.."; find . -type f"#).await.ok();
    assert_eq!(output(&w.ready(&id).await).trim(), "./inputs/x");
}

#[tokio::test]
async fn no_name_leads_out_of_the_folder_that_is_saved_to() {
    let w = World::new().await;
    let around = w.folder.path().join("around");
    fs::create_dir_all(around.join("out")).unwrap();
    std::os::unix::fs::symlink(&around, around.join("out/up")).unwrap();
    let id = completed_with(&w, &[("../x", "1"), ("up/y", "2")]).await;
    assert_eq!(save(&w, &id).await, pairs([("out/up (2)/y", "2"), ("out/x", "1")]));
}

#[tokio::test]
async fn saving_gives_each_file_one_name_of_its_own() {
    let w = World::new().await;
    let id = completed_with(&w, &[("a.txt", "1"), ("a.txt", "2")]).await;
    for _ in 0..2 {
        assert_eq!(save(&w, &id).await, pairs([("out/a (2).txt", "2"), ("out/a.txt", "1")]));
    }
}

#[tokio::test]
async fn a_checkpoints_file_lies_in_the_next_attempts_inputs() {
    let w = World::new().await;
    let id = w.send(json!({})).await;
    work_once(
        &w,
        &[],
        r#"cd "$HOME"; echo half > state; baton upload state | baton checkpoint; exit 1"#,
    )
    .await;
    work_once(&w, &[], r#"cat "$BATON_INPUTS/state""#).await.ok();
    assert_eq!(output(&w.ready(&id).await).trim(), "half");
}

#[tokio::test]
async fn a_prompt_says_where_each_file_lies() {
    let w = World::new().await;
    let id = send_file(&w, &w.file("a.txt", "text")).await;
    work_once(&w, &["--prompt"], r#"grep -c "file://$BATON_INPUTS/a.txt""#).await.ok();
    assert_eq!(output(&w.ready(&id).await).trim(), "1");
}

#[tokio::test]
async fn a_path_that_is_no_file_is_named() {
    let w = World::new().await;
    for (path, cause) in [("missing.pdf", "cannot read missing.pdf"), ("src", "is a folder")] {
        w.cli()
            .run(&["send", "--to", "analyst", "--goal", "Read it", "--file", path])
            .await
            .fails_with(cause);
    }
}

async fn model_works_on(w: &World, files: &[&File]) -> (Handoff, Vec<Value>) {
    let (endpoint, id) =
        (ChatServer::start(|_, _| reply("Two")).await, w.send(with_files(files)).await);
    w.cli()
        .run(&[
            "work",
            "--as",
            "analyst",
            "--once",
            "--model",
            "tiny",
            "--model-url",
            &endpoint.url,
        ])
        .await;
    (w.ready(&id).await, endpoint.requests())
}

#[tokio::test]
async fn a_model_gets_each_file_in_the_form_for_its_type() {
    let w = World::new().await;
    let (text, image) = (
        w.supervisor.put("log.csv", b"\xff\xfea\0,\0b\0").await.unwrap(),
        w.supervisor.put("a.png", b"\x89PNG").await.unwrap(),
    );
    let (_, requests) = model_works_on(&w, &[&text, &image]).await;
    let content = &requests[0]["messages"][0]["content"];
    assert_eq!(content[0]["image_url"]["url"], "data:image/png;base64,iVBORw==");
    let prompt = content[1]["text"].as_str().unwrap();
    assert!(
        prompt.contains("log.csv")
            && prompt.contains("```text\na,b\n```")
            && !prompt.contains(&text.sha256),
        "{prompt}"
    );
}

#[tokio::test]
async fn a_model_is_not_asked_about_a_file_that_it_cannot_read() {
    let w = World::new().await;
    let (handoff, requests) =
        model_works_on(&w, &[&w.supervisor.put("a.pdf", "%PDF-1.7").await.unwrap()]).await;
    assert_eq!((handoff.state(), requests.len()), (HandoffState::Failed, 0));
    assert!(handoff.failures[0].message.contains("cannot read it"));
}
